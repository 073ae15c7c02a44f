"""Read LabelMe and X-AnyLabeling: a JSON file for each image."""

import json
import math
import re
from collections import defaultdict
from typing import Any

from wsod.config.schema import Config
from wsod.data.annotations.boxes import (
    cxcywh_to_xyxy,
    enclose_points,
    is_model_score,
    parse_coordinate_frame,
    parse_number,
)
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.label_files import pair_label_files, split_label_sets
from wsod.data.annotations.records import Dataset, ImageAnnotation, make_box_annotation, parse_boolean
from wsod.data.files import read_file_prefix, wrap_read_errors

TITLE = "LabelMe"
# With sorted keys, the embedded image precedes `shapes`.
FILE_PREFIX_PATTERN = re.compile(rb'"shapes"|"imageData"\s*:\s*"[^"]{1000}')
SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
RESERVED_LABELS = ("__ignore__", "_background_")

Record = dict[str, Any]


def read_datasets(catalog: FileCatalog, _config: Config) -> list[Dataset]:
    """Read each set of unclaimed LabelMe files in `catalog`. `_config` is unused."""
    paths = [
        path
        for path in catalog.find_unclaimed_files(".json")
        if FILE_PREFIX_PATTERN.search(read_file_prefix(path, 4096))
    ]
    sources = []
    for label_set in split_label_sets(pair_label_files(catalog, paths)):
        source = catalog.create_source(TITLE, list(label_set))
        sources.append(source)
        for path, images in label_set.items():
            with source.collect_errors(path), wrap_read_errors(path, TITLE):
                _add_file(catalog.add_paired_image(source, path, images), json.loads(path.read_bytes()))
    return sources


def _add_file(annotation: ImageAnnotation, content: Record) -> None:
    shapes = [shape for shape in content["shapes"] if shape.get("label") not in RESERVED_LABELS]
    annotation.coordinate_frame = parse_coordinate_frame(
        content.get("imageWidth"), content.get("imageHeight")
    )
    all_scored = bool(shapes) and all(is_model_score(shape.get("score")) for shape in shapes)
    annotation.is_prediction = all_scored and not parse_boolean(content.get("checked"))
    regions = [shape for shape in shapes if shape.get("shape_type") not in SHAPES_WITHOUT_AREA]
    for parts in _group_shapes(regions):
        points = [value for part in parts for value in _read_points(part)]
        is_difficult = any(map(_is_difficult, parts))
        annotation.add_box(make_box_annotation(parts[0].get("label"), enclose_points(points), is_difficult))
    # A point in the group of a region is a keypoint of that object, and its label is no class.
    region_groups = {shape.get("group_id") for shape in regions} - {None}
    for shape in shapes:
        if shape.get("shape_type") not in SHAPES_WITHOUT_AREA or shape.get("group_id") in region_groups:
            continue
        if shape.get("label"):
            annotation.ensure_tag(shape["label"])
        else:
            annotation.add_unlabeled_object()
    for flag, is_set in (content.get("flags") or {}).items():
        if parse_boolean(is_set) and flag not in RESERVED_LABELS:
            annotation.ensure_tag(flag)


def _group_shapes(shapes: list[Record]) -> list[list[Record]]:
    """Group `shapes` by object: those with the same label and `group_id` are parts of one."""
    groups = defaultdict(list)
    for index, shape in enumerate(shapes):
        group_id = shape.get("group_id")
        groups[shape.get("label"), group_id, index if group_id is None else 0].append(shape)
    return list(groups.values())


def _read_points(shape: Record) -> list[float]:
    points = [parse_number("a point", value) for point in shape["points"] for value in point]
    if shape.get("shape_type") != "circle":
        return points
    diameter = 2 * math.dist(points[:2], points[2:])
    return cxcywh_to_xyxy(points[0], points[1], diameter, diameter)


def _is_difficult(shape: Record) -> bool:
    return parse_boolean(shape.get("difficult")) or parse_boolean((shape.get("flags") or {}).get("difficult"))
