"""Convert the shapes that annotation tools write to axis-aligned boxes in image pixels."""

import math
import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from wsod.errors import WsodError
from wsod.geometry import Size

NORMALIZED_FRAME = (1, 1)  # the frame of coordinates that run from 0 to 1
MAX_OVERSHOOT = 0.1  # fraction of the image's side by which a box may extend beyond it
ASPECT_TOLERANCE = 0.02
# Excludes values such as 1,024, where the comma may be a thousands separator.
DECIMAL_COMMA_PATTERN = re.compile(r"(?![1-9]\d?,\d{3}$)-?\d+,\d+([eE]-?\d\d?)?")

Corners = list[float]  # x1, y1, x2, y2
CoordinateFrame = tuple[float, float]  # the image's width and height in the units of its boxes


class RotatedFrameError(WsodError):
    """The boxes were drawn on the image rotated by 90 degrees."""


class NormalizedFrame(tuple[float, float]):
    """Equal to `NORMALIZED_FRAME`, and also records the pixel size that the labels state for the image."""

    stated_size: CoordinateFrame


class FrameRelation(Enum):
    """How the image size that the labels state relates to the size of the upright image."""

    SAME = auto()  # or not stated, or disproved by the boxes
    RESIZED = auto()
    ROTATED = auto()
    MISMATCHED = auto()  # another aspect ratio: a wrong statement, or a cropped or stretched image


class BoxAnnotation(NamedTuple):
    """A labeled xyxy box. Evaluation ignores a `difficult` one."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False

    @property
    def corners(self) -> Corners:
        return [self.x1, self.y1, self.x2, self.y2]

    def format_corners(self) -> str:
        return ", ".join(f"{value:g}" for value in self.corners)


def try_parse_number(value: object) -> float | None:
    """Parse `value` as a finite number, with a decimal point or comma. Return None on failure."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except (ValueError, TypeError):
        if isinstance(value, str) and DECIMAL_COMMA_PATTERN.fullmatch(value):
            return float(value.replace(",", "."))
        return None
    return number if math.isfinite(number) else None


def parse_number(name: str, value: object) -> float:
    """Parse `value` as a finite number, or raise an error that names the field `name`."""
    number = try_parse_number(value)
    if number is None:
        raise WsodError(f"{name} is {value!r}, which is not a number like 12 or 12.5.")
    return number


def xywh_to_xyxy(x: float, y: float, width: float, height: float) -> Corners:
    """Convert the top-left corner (`x`, `y`), `width` and `height` to xyxy."""
    return [x, y, x + width, y + height]


def cxcywh_to_xyxy(x: float, y: float, width: float, height: float) -> Corners:
    """Convert the center (`x`, `y`), `width` and `height` to xyxy."""
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def enclose_points(points: Sequence[float]) -> Corners:
    """Return the bounding box of `points`, a flat sequence x1, y1, x2, y2, and so on."""
    xs = points[::2]
    ys = points[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def enclose_rotated_box(corners: Corners, degrees: float, pivot: Sequence[float] | None = None) -> Corners:
    """Return the bounding box of `corners` rotated `degrees` clockwise about `pivot`, or its center."""
    if not degrees % 360:
        return corners
    x1, y1, x2, y2 = corners
    pivot_x, pivot_y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    points = []
    for x, y in ((x1, y1), (x2, y1), (x2, y2), (x1, y2)):
        dx = x - pivot_x
        dy = y - pivot_y
        points += [pivot_x + dx * cos - dy * sin, pivot_y + dx * sin + dy * cos]
    return [round(value, 6) for value in enclose_points(points)]


def enclose_ellipse(x: float, y: float, x_radius: float, y_radius: float, degrees: float) -> Corners:
    """Return the bounding box of an ellipse at (`x`, `y`) with `x_radius`, `y_radius` and `degrees`."""
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    half_width = math.hypot(x_radius * cos, y_radius * sin)
    half_height = math.hypot(x_radius * sin, y_radius * cos)
    return cxcywh_to_xyxy(x, y, 2 * half_width, 2 * half_height)


def parse_coordinate_frame(width: object, height: object) -> CoordinateFrame | None:
    """Parse an image's stated `width` and `height`. Return None unless both exceed 1."""
    stated_width = try_parse_number(width) or 0
    stated_height = try_parse_number(height) or 0
    return (stated_width, stated_height) if min(stated_width, stated_height) > 1 else None


def make_normalized_frame(stated_size: CoordinateFrame | None) -> CoordinateFrame:
    """Return the frame of coordinates in 0..1, drawn on an image of `stated_size` (width, height), if any."""
    if stated_size is None or stated_size == NORMALIZED_FRAME:
        return stated_size or NORMALIZED_FRAME
    frame = NormalizedFrame(NORMALIZED_FRAME)
    frame.stated_size = stated_size
    return frame


def are_normalized(coordinates: Sequence[float]) -> bool:
    """Return whether an image's box `coordinates` are in 0..1, in a format that specifies pixels."""
    return all(value <= 1 for value in coordinates) and any(0 < value < 1 for value in coordinates)


def is_model_score(value: object) -> bool:
    """Return whether `value` is a model's confidence. Annotation tools write 1, or nothing, for a person."""
    return try_parse_number(value) not in (None, 1)


def compare_frame(boxes: Sequence[BoxAnnotation], frame: CoordinateFrame | None, size: Size) -> FrameRelation:
    """Compare the stated size of an image with its actual size. This is the rule for every format.

    Args:
        boxes: The image's boxes, in the units of `frame`.
        frame: The stated (width, height) in pixels, a normalized frame, or None.
        size: The (width, height) of the upright image.

    Returns:
        The relation. A stated size is disproved by a box that exceeds it while all boxes fit in `size`.
    """
    if not boxes or frame is None or frame == size:
        return FrameRelation.SAME
    if frame == NORMALIZED_FRAME:
        is_rotated = isinstance(frame, NormalizedFrame) and _is_rotated(frame.stated_size, size)
        return FrameRelation.ROTATED if is_rotated else FrameRelation.RESIZED
    if not _contains_boxes(frame, boxes) and _contains_boxes(size, boxes):
        return FrameRelation.SAME
    if _has_same_aspect(frame, size):
        return FrameRelation.RESIZED
    return FrameRelation.ROTATED if _is_rotated(frame, size) else FrameRelation.MISMATCHED


def _has_same_aspect(frame: CoordinateFrame, size: CoordinateFrame) -> bool:
    return abs(frame[0] * size[1] / (frame[1] * size[0]) - 1) <= ASPECT_TOLERANCE


def _is_rotated(frame: CoordinateFrame, size: Size) -> bool:
    return not _has_same_aspect(frame, size) and _has_same_aspect((frame[1], frame[0]), size)


def _contains_boxes(frame: CoordinateFrame, boxes: Sequence[BoxAnnotation]) -> bool:
    max_x = frame[0] * (1 + MAX_OVERSHOOT)
    max_y = frame[1] * (1 + MAX_OVERSHOOT)
    return all(box.x2 <= max_x and box.y2 <= max_y for box in boxes)


def convert_to_pixels(
    boxes: list[BoxAnnotation], frame: CoordinateFrame | None, size: Size
) -> list[BoxAnnotation]:
    """Convert boxes to the pixels of the upright image, and clip them to it.

    Args:
        boxes: The image's boxes, in the units of `frame`.
        frame: The stated (width, height) in pixels, a normalized frame, or None.
        size: The (width, height) of the upright image.

    Raises:
        RotatedFrameError: The boxes were drawn on the image rotated by 90 degrees.
        WsodError: A box lies mostly outside the image.
    """
    width, height = size
    relation = compare_frame(boxes, frame, size)
    if frame and relation is FrameRelation.ROTATED:
        stated_width, stated_height = frame.stated_size if isinstance(frame, NormalizedFrame) else frame
        raise RotatedFrameError(
            f"its labels are for {stated_width:g} x {stated_height:g} pixels, "
            f"and upright it is {width} x {height}."
        )
    if frame and relation is FrameRelation.RESIZED:
        x_scale = width / frame[0]
        y_scale = height / frame[1]
        boxes = [
            BoxAnnotation(label, x1 * x_scale, y1 * y_scale, x2 * x_scale, y2 * y_scale, difficult)
            for label, x1, y1, x2, y2, difficult in boxes
        ]
    return [
        box if box.x1 >= 0 and box.y1 >= 0 and box.x2 <= width and box.y2 <= height else _clip_box(box, size)
        for box in boxes
    ]


def _clip_box(box: BoxAnnotation, size: Size) -> BoxAnnotation:
    width, height = size
    x1, y1, x2, y2 = (min(max(value, 0), limit) for value, limit in zip(box.corners, size * 2, strict=True))
    box_size = (box.x2 - box.x1, box.y2 - box.y1)
    area = box_size[0] * box_size[1]
    clipped_area = (x2 - x1) * (y2 - y1)
    overshoot = max(-box.x1 / width, -box.y1 / height, box.x2 / width - 1, box.y2 / height - 1)
    if overshoot > MAX_OVERSHOOT and math.dist(box_size, size) < 0.5:
        raise WsodError(
            f"the '{box.label}' at {box.x1:g}, {box.y1:g} has the image's size, {width} x {height}. If the "
            "columns `width` and `height` are the image's, rename them `image_width` and `image_height`."
        )
    is_mostly_outside = overshoot > MAX_OVERSHOOT and 2 * clipped_area <= area
    if is_mostly_outside or (clipped_area == 0 and area > 0):
        raise WsodError(
            f"the '{box.label}' at {box.format_corners()} lies outside the image, "
            f"which is {width} x {height}. "
            "Was the image resized or rotated after it was annotated?"
        )
    return BoxAnnotation(box.label, x1, y1, x2, y2, box.difficult)
