"""Parse a JSON cell with all of an image's objects, from Label Studio, Hugging Face or Create ML."""

import json
import re
from typing import Any

from wsod.data.annotations.boxes import (
    NORMALIZED_FRAME,
    Corners,
    are_normalized,
    cxcywh_to_xyxy,
    enclose_ellipse,
    enclose_points,
    enclose_rotated_box,
    is_model_score,
    make_normalized_frame,
    parse_coordinate_frame,
    parse_number,
    xywh_to_xyxy,
)
from wsod.data.annotations.records import ImageAnnotation, make_box_annotation
from wsod.data.files import wrap_read_errors

REGION_LIST_PATTERN = re.compile(r'\[\s*\{.*"(\w*labels|coordinates)"\s*:', re.DOTALL)
SHAPE_LIST_PATTERN = re.compile(r'\[\s*\{.*"original_width"\s*:', re.DOTALL)
HUGGING_FACE_PATTERN = re.compile(r'\{.*"bbox(es)?"\s*:', re.DOTALL)
CLASS_KEYS = ("labels", "label", "categories", "category", "category_id", "classes")

Record = dict[str, Any]


def contains_regions(cell: str) -> bool:
    """Return whether `cell` holds labeled objects in one of these formats."""
    return bool(REGION_LIST_PATTERN.match(cell) or HUGGING_FACE_PATTERN.match(cell))


def contains_unlabeled_regions(cell: str) -> bool:
    """Return whether `cell` has Label Studio shapes without labels, as a plain `Rectangle` gives."""
    return bool(SHAPE_LIST_PATTERN.match(cell)) and not contains_regions(cell)


def add_regions(annotation: ImageAnnotation, cell: str) -> None:
    """Add the objects in the JSON `cell` to `annotation`."""
    with wrap_read_errors(f"'{cell[:40]}'", "a list of objects"):
        content = json.loads(cell or "[]")
        if isinstance(content, dict):
            _add_hugging_face_objects(annotation, content)
        else:
            for region in content:
                if "coordinates" in region:
                    _add_create_ml_region(annotation, region)
                else:
                    _add_label_studio_region(annotation, region)
    max_coordinates = [value for box in annotation.boxes for value in (box.x2, box.y2)]
    if annotation.coordinate_frame is None and are_normalized(max_coordinates):
        annotation.coordinate_frame = NORMALIZED_FRAME


def _add_create_ml_region(annotation: ImageAnnotation, region: Record) -> None:
    values = (parse_number(key, region["coordinates"][key]) for key in ("x", "y", "width", "height"))
    annotation.add_box(make_box_annotation(region.get("label"), cxcywh_to_xyxy(*values)))
    annotation.is_prediction |= is_model_score(region.get("confidence"))


def _add_hugging_face_objects(annotation: ImageAnnotation, objects: Record) -> None:
    class_key = next((key for key in CLASS_KEYS if key in objects), "categories")
    box_key = "bbox" if "bbox" in objects else "bboxes"
    for label, box in zip(objects[class_key], objects[box_key], strict=True):
        corners = xywh_to_xyxy(*(parse_number("bbox", value) for value in box))
        annotation.add_box(make_box_annotation(label, corners))
    scores = objects.get("score") or objects.get("scores") or ()
    annotation.is_prediction |= any(map(is_model_score, scores))


def _add_label_studio_region(annotation: ImageAnnotation, region: Record) -> None:
    corners = _parse_normalized_corners(region)
    labels = [label for key, values in region.items() if key.endswith("labels") for label in values]
    stated_size = parse_coordinate_frame(region.get("original_width"), region.get("original_height"))
    if not labels:
        annotation.add_unlabeled_object()
    for label in labels:
        if corners:
            annotation.add_box(make_box_annotation(label, corners))
            annotation.coordinate_frame = make_normalized_frame(stated_size)
        else:  # a point or a brush stroke
            annotation.add_tag(label)


def _parse_normalized_corners(region: Record) -> Corners | None:
    """Convert `region` from percentages to xyxy in 0..1, or return None for a shape without an area."""
    # Rotation applies in pixels, so convert to pixels first.
    x_scale = parse_number("original_width", region.get("original_width") or 100) / 100
    y_scale = parse_number("original_height", region.get("original_height") or 100) / 100
    scales = (x_scale, y_scale) * 2

    def read_pixels(*keys: str) -> list[float]:
        return [parse_number(key, region[key]) * scale for key, scale in zip(keys, scales, strict=True)]

    rotation = parse_number("rotation", region.get("rotation") or 0)
    if "points" in region:
        corners = enclose_points([value for x, y in region["points"] for value in (x * x_scale, y * y_scale)])
    elif "radiusX" in region:
        x, y, x_radius, y_radius = read_pixels("x", "y", "radiusX", "radiusY")
        corners = enclose_ellipse(x, y, x_radius, y_radius, rotation)
    elif "height" in region:
        box = read_pixels("x", "y", "width", "height")
        corners = enclose_rotated_box(xywh_to_xyxy(*box), rotation, pivot=box[:2])
    else:
        return None
    return [value / (100 * scale) for value, scale in zip(corners, scales, strict=True)]
