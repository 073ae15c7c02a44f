"""The rows of a YOLO label file: boxes, polygons, oriented boxes and poses, with or without a score."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from wsod.data.annotations.boxes import Corners, cxcywh_to_xyxy, enclose_points
from wsod.errors import WsodError

BOX_LENGTH = 4
MAX_COORDINATE = 2  # normalized coordinates may exceed 1 slightly, and pixels exceed this
VISIBILITY_FLAGS = (0, 1, 2)
MIN_SAMPLE_ROWS = 10  # to infer keypoints from their positions alone
KEYPOINT_MARGIN = 0.1  # the fraction of a box's side by which a keypoint may lie outside it

Values = Sequence[float]  # the fields of a row after its class id


class RowFormat(NamedTuple):
    """What follows the box in each row. By default, a longer row is a polygon."""

    keypoint_length: int = 0  # the number of fields that hold keypoints
    is_tracked: bool = False  # a score and a track id, as `yolo track save_conf=True` writes


def infer_row_format(rows: Sequence[Values]) -> RowFormat:
    """Infer the format of a dataset that has no `kpt_shape` from a sample of its `rows`.

    Raises:
        WsodError: The rows may be either poses or polygons.
    """
    lengths = set(map(len, rows))
    extra_length = max(lengths, default=0) - BOX_LENGTH
    if len(lengths) != 1 or extra_length < 2:
        return RowFormat()
    if extra_length == 2 and all(0 < row[4] <= 1 <= row[5] and row[5].is_integer() for row in rows):
        return RowFormat(is_tracked=True)
    if extra_length % 3 == 0 and all(flag in VISIBILITY_FLAGS for row in rows for flag in row[6::3]):
        return RowFormat(keypoint_length=extra_length)
    if len(rows) < MIN_SAMPLE_ROWS:
        return RowFormat()
    for dimensions in (3, 2):
        count, remainder = divmod(extra_length, dimensions)
        if count > 1 and remainder <= 1 and _are_keypoints_plausible(rows, count, dimensions):
            raise WsodError(
                f"each row has {extra_length + BOX_LENGTH + 1} fields, which may be a polygon, or a box with "
                f"{count} keypoints. For keypoints, add `kpt_shape: [{count}, {dimensions}]` to data.yaml. "
                "For polygons, add `kpt_shape: [0, 0]`."
            )
    return RowFormat()


def _are_keypoints_plausible(rows: Sequence[Values], count: int, dimensions: int) -> bool:
    """Return whether the `count` points of `dimensions` values in `rows` lie in and span their boxes."""
    spanning_count = 0
    for row in rows:
        center_x, center_y, width, height = row[:BOX_LENGTH]
        starts = range(BOX_LENGTH, BOX_LENGTH + count * dimensions, dimensions)
        points = (row[start : start + 2] for start in starts)
        visible = [value for point in points if any(point) for value in point]
        if not visible:
            continue
        x1, y1, x2, y2 = enclose_points(visible)
        max_offset = 0.5 + KEYPOINT_MARGIN
        if max(center_x - x1, x2 - center_x) > max_offset * width:
            return False
        if max(center_y - y1, y2 - center_y) > max_offset * height:
            return False
        spanning_count += 2 * math.hypot(x2 - x1, y2 - y1) > math.hypot(width, height)
    return 2 * spanning_count > len(rows)


def parse_row(values: Values, row_format: RowFormat) -> tuple[Corners, bool]:
    """Parse the `values` after a row's class id, according to `row_format`.

    Returns:
        The normalized xyxy box, and whether the row is a model's prediction.
    """
    if len(values) < BOX_LENGTH:
        raise WsodError("expected a class number, then x, y, width and height, or a polygon.")
    if row_format.keypoint_length:
        coordinates = values[:BOX_LENGTH]
        extras = values[BOX_LENGTH + row_format.keypoint_length :]
    else:
        length = BOX_LENGTH if row_format.is_tracked else len(values) - len(values) % 2
        coordinates = values[:length]
        extras = values[length:]
    if max(coordinates) > MAX_COORDINATE:
        raise WsodError("coordinates must be fractions of the image's sides, from 0 to 1.")
    is_box = len(coordinates) == BOX_LENGTH
    if is_box and min(coordinates[2:]) < 0:
        raise WsodError("the width and height must not be negative.")
    # After a polygon or keypoints, an extra field cannot be an angle.
    if is_box and not row_format.keypoint_length and extras and not 0 <= extras[0] <= 1:
        raise WsodError(
            f"the sixth field, {extras[0]:g}, is not a score from 0 to 1. It may be a rotation angle or a "
            "track id. Write a rotated box as its four corners (class x1 y1 x2 y2 x3 y3 x4 y4), "
            "or remove a track id."
        )
    corners = cxcywh_to_xyxy(*coordinates) if is_box else enclose_points(coordinates)
    return corners, bool(extras) and 0 < extras[0] < 1
