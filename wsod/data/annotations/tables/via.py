"""VGG Image Annotator (VIA) 1 and 2. Its JSON is converted to the rows of its CSV, one for each region."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from wsod.data.annotations.boxes import Corners, enclose_ellipse, enclose_points, parse_number, xywh_to_xyxy
from wsod.data.annotations.records import ImageAnnotation, make_box_annotation
from wsod.data.annotations.tables.row_parser import RowParser, choose_class_field, find_field
from wsod.data.annotations.tables.sheets import Sheet
from wsod.data.files import wrap_read_errors
from wsod.errors import WsodError, suggest_closest

JSON_KEY_PATTERN = re.compile(rb'"(_via_settings|_via_img_metadata|shape_attributes|file_attributes)"\s*:')
HEADINGS = ("regionshapeattributes", "regionattributes")

Record = dict[str, Any]


def convert_json(content: Record) -> Iterator[Record]:
    """Yield the CSV rows that are equivalent to `content`, an annotation export or a saved project."""
    for image in content.get("_via_img_metadata", content).values():
        regions = image.get("regions") or [{}]
        for region in regions.values() if isinstance(regions, dict) else regions:  # a dict in VIA 1
            yield {
                "filename": image["filename"],
                "file_attributes": image.get("file_attributes"),
                "region_shape_attributes": region.get("shape_attributes"),
                "region_attributes": region.get("region_attributes"),
            }


def make_row_parser(sheet: Sheet, tag_column: str | None) -> RowParser:
    """Return the parser for VIA's `sheet`. `tag_column` names the region or file attribute of the class."""
    shape_column, region_column = sheet.find_columns(*HEADINGS)
    columns = [region_column, *sheet.find_columns("fileattributes")]
    class_column, field = _choose_attribute(sheet, columns, tag_column)

    def add_row(annotation: ImageAnnotation, cells: list[str]) -> None:
        labels = _parse_attributes(cells[class_column]).get(field, [])
        with wrap_read_errors(f"'{cells[shape_column][:40]}'", "a VIA shape"):
            shape = json.loads(cells[shape_column] or "{}")
            corners = _read_corners(shape)
        if shape and not labels:
            annotation.add_unlabeled_object()
        # A file attribute with several values does not say which of them a region shows.
        is_region_class = class_column == region_column or len(labels) == 1
        for label in labels:
            if corners and is_region_class:
                annotation.add_box(make_box_annotation(label, corners))
            else:
                annotation.add_tag(label)

    return RowParser(
        add_row, f"VIA regions, with the class in the attribute '{field}'", [shape_column, *columns]
    )


def _choose_attribute(sheet: Sheet, columns: list[int], tag_column: str | None) -> tuple[int, str]:
    """Return the first of `columns` in `sheet` with the class attribute, which `tag_column` may name."""
    fields: list[str] = []
    for column in columns:
        values_by_field = defaultdict(set)
        for cell in dict.fromkeys(sheet.get_column_values(column)):
            for name, values in _parse_attributes(cell).items():
                values_by_field[name].update(values)
        fields += values_by_field
        if tag_column:
            field = find_field(values_by_field, tag_column)
        else:
            field = choose_class_field(values_by_field, "attribute")
        if field:
            return column, field
    if tag_column:
        raise WsodError(
            f"reader.tag_column: it has no attribute '{tag_column}'. {suggest_closest(tag_column, fields)}"
        )
    raise WsodError("its regions have no class label. In VIA, add a region attribute such as `label`.")


def _parse_attributes(cell: str) -> dict[str, list[str]]:
    """Return the values of each attribute that is set in `cell`. A checkbox is an object of booleans."""
    with wrap_read_errors(f"'{cell[:40]}'", "VIA attributes"):
        attributes = json.loads(cell or "{}").items()
    values_by_field = {}
    for name, value in attributes:
        options = [key for key, is_set in value.items() if is_set] if isinstance(value, dict) else [value]
        texts = (str(option).strip() for option in options if option is not None)
        values = list(filter(None, texts))
        if values:
            values_by_field[name] = values
    return values_by_field


def _read_corners(shape: Record) -> Corners | None:
    def read_numbers(*keys: str) -> list[float]:
        return [parse_number(key, shape[key]) for key in keys]

    match shape.get("name"):
        case "rect":
            return xywh_to_xyxy(*read_numbers("x", "y", "width", "height"))
        case "circle":
            x, y, radius = read_numbers("cx", "cy", "r")
            return enclose_ellipse(x, y, radius, radius, 0)
        case "ellipse":
            x, y, x_radius, y_radius = read_numbers("cx", "cy", "rx", "ry")
            degrees = math.degrees(parse_number("theta", shape.get("theta", 0)))
            return enclose_ellipse(x, y, x_radius, y_radius, degrees)
        case "polygon":
            points = zip(shape["all_points_x"], shape["all_points_y"], strict=True)
            return enclose_points([parse_number("a point", value) for point in points for value in point])
    return None
