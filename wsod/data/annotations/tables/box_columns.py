"""Read the columns of a table that hold a box, its flags and its image's size."""

from collections.abc import Sequence

from wsod.data.annotations.boxes import (
    CoordinateFrame,
    Corners,
    enclose_rotated_box,
    make_normalized_frame,
    parse_coordinate_frame,
    parse_number,
    try_parse_number,
)
from wsod.data.annotations.records import ImageAnnotation, make_box_annotation, parse_boolean
from wsod.data.annotations.tables.headings import VOC_HEADINGS, BoxFormat, find_box_format
from wsod.data.annotations.tables.sheets import Sheet
from wsod.errors import WsodError

IMAGE_SIZE_HEADINGS = (
    ("imagewidth", "imageheight"),
    ("imgwidth", "imgheight"),
    ("originalwidth", "originalheight"),
    ("imagew", "imageh"),
    ("imgw", "imgh"),
    ("width", "height"),
)
MISSING_VALUES = ("", "na", "n/a", "nan", "none", "null", "-")
MAX_NORMALIZED_COORDINATE = 1.01


class BoxColumns:
    """Reads the box in each row of `sheet`, whose coordinates are in `box_format`."""

    def __init__(self, sheet: Sheet, box_format: BoxFormat) -> None:
        self._header = sheet.header
        self._to_corners = box_format.to_corners
        self._coordinates = sheet.find_columns(*box_format.headings)
        self._difficult = sheet.find_column("difficult", "isdifficult", "ignore")
        self._group = sheet.find_column("isgroupof", "iscrowd")
        self._rotation = sheet.find_column("rotation")
        self._angle = sheet.find_column("angle", "theta")
        other_names = set(sheet.normalized_header) - set(box_format.headings)
        size_headings = next(filter(other_names.issuperset, IMAGE_SIZE_HEADINGS), ())
        self._image_size = sheet.find_columns(*size_headings)
        values = (
            try_parse_number(cells[column]) or 0 for _, cells in sheet.rows for column in self._coordinates
        )
        self._is_normalized = all(value <= MAX_NORMALIZED_COORDINATE for value in values)
        if "originalwidth" in sheet.normalized_header and not self._is_normalized:
            self._reject_percentages(sheet)
        self._is_one_based = box_format.headings == VOC_HEADINGS and not self._is_normalized
        flags = [column for column in (self._difficult, self._group, self._rotation) if column is not None]
        self.columns = [*self._coordinates, *self._image_size, *flags]

    def _reject_percentages(self, sheet: Sheet) -> None:
        """Raise if `sheet` is ambiguous: beside `original_width`, only Label Studio writes percentages."""
        rows = (
            [try_parse_number(cells[column]) or 0 for column in self._coordinates] for _, cells in sheet.rows
        )
        if all(max(self._to_corners(*values)) <= 100 * MAX_NORMALIZED_COORDINATE for values in rows):
            raise WsodError(
                "its coordinates may be percentages or pixels. Divide percentages by 100. "
                "For pixels, name the size columns `image_width` and `image_height`."
            )

    @classmethod
    def from_sheet(cls, sheet: Sheet) -> "BoxColumns | None":
        """Return the box columns of `sheet`, or None if it has none."""
        box_format = find_box_format(sheet.normalized_header)
        return cls(sheet, box_format) if box_format else None

    def has_box(self, cells: Sequence[str]) -> bool:
        """Return whether the row `cells` has a box. Blanks, NaN, or 0 or -1 four times, are placeholders."""
        values = [cells[column].lower() for column in self._coordinates]
        if all(value in MISSING_VALUES for value in values):
            return False
        return len(set(values)) > 1 or try_parse_number(values[0]) not in (0, -1)

    def add_box(self, annotation: ImageAnnotation, label: str, cells: Sequence[str]) -> None:
        """Add the box in the row `cells` to `annotation`, with the class `label`."""
        values = [parse_number(self._header[column], cells[column]) for column in self._coordinates]
        stated_size = (
            parse_coordinate_frame(*(cells[column] for column in self._image_size))
            if self._image_size
            else None
        )
        corners = self._rotate_corners(self._to_corners(*values), cells, stated_size)
        is_group = self._group is not None and parse_boolean(cells[self._group])
        is_difficult = is_group or (self._difficult is not None and parse_boolean(cells[self._difficult]))
        annotation.add_box(make_box_annotation(label, corners, is_difficult, self._is_one_based))
        annotation.coordinate_frame = (
            make_normalized_frame(stated_size) if self._is_normalized else stated_size
        )
        if is_group:
            annotation.add_tag(label)

    def _rotate_corners(
        self, corners: Corners, cells: Sequence[str], stated_size: CoordinateFrame | None
    ) -> Corners:
        if self._rotation is None:
            if self._angle is not None and try_parse_number(cells[self._angle]):
                raise WsodError(
                    f"its '{self._header[self._angle]}' is {cells[self._angle]}, which may be in degrees or "
                    "radians. If it rotates the box, give clockwise degrees in a column `rotation`. "
                    "If not, rename the column."
                )
            return corners
        degrees = parse_number("rotation", cells[self._rotation] or 0)
        if not degrees or not self._is_normalized:
            return enclose_rotated_box(corners, degrees)
        if stated_size is None:
            raise WsodError("a rotated box in 0..1 needs the columns `image_width` and `image_height`.")
        scales = stated_size * 2
        pixels = enclose_rotated_box(
            [value * scale for value, scale in zip(corners, scales, strict=True)], degrees
        )
        return [value / scale for value, scale in zip(pixels, scales, strict=True)]
