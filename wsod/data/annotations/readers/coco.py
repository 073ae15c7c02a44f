"""Read COCO JSON, in one file or one file per split."""

import json
from pathlib import Path
from typing import Any

from wsod.config.schema import Config
from wsod.data.annotations.boxes import (
    Corners,
    cxcywh_to_xyxy,
    enclose_points,
    enclose_rotated_box,
    is_model_score,
    make_normalized_frame,
    parse_coordinate_frame,
    parse_number,
    try_parse_number,
    xywh_to_xyxy,
)
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.records import (
    UNTAGGED,
    Dataset,
    ImageAnnotation,
    make_box_annotation,
    parse_boolean,
)
from wsod.data.dataset.splits import infer_split_from_file, normalize_split_name
from wsod.data.files import read_file_prefix, wrap_read_errors
from wsod.data.output_markers import COCO_DESCRIPTION
from wsod.errors import WsodError

TITLE = "COCO JSON"
OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
TOP_LEVEL_KEYS = (b'"images"', b'"annotations"', b'"categories"')
BOX_MODES = ("XYXY_ABS", "XYWH_ABS", "XYXY_REL", "XYWH_REL", "XYWHA_ABS")  # Detectron2's, by value

Record = dict[str, Any]


def read_datasets(catalog: FileCatalog, _config: Config) -> list[Dataset]:
    """Read each unclaimed COCO file in `catalog`. `_config` is unused."""
    is_explicit = len(catalog.label_files) == 1
    sources = []
    for path in catalog.find_unclaimed_files(".json"):
        if (is_explicit or not path.name.startswith(OTHER_TASK_PREFIXES)) and _is_coco(
            read_file_prefix(path, -1)
        ):
            source = catalog.create_source(TITLE, [path])
            with source.collect_errors(path), wrap_read_errors(path, TITLE):
                _read_file(path, json.loads(path.read_bytes()), catalog, source)
            sources.append(source)
    return sources


def _is_coco(content: bytes) -> bool:
    """Return whether `content` has two of COCO's keys, so that a truncated file is reported too."""
    return (
        content.startswith(b"{") and sum(key in content for key in TOP_LEVEL_KEYS) > 1 and b'"id"' in content
    )


def _read_file(path: Path, content: Record, catalog: FileCatalog, source: Dataset) -> None:
    names = _read_categories(content["categories"])
    annotations_by_id = _read_images(path, content["images"], catalog, source)
    records = content.get("annotations", [])
    is_wsod_export = COCO_DESCRIPTION in str(content.get("info"))
    is_normalized = all(
        parse_number("bbox", value) <= 1 for record in records for value in _get_bbox(record)[:4]
    )
    human_annotated_ids = set()
    for position, record in enumerate(records, 1):
        location = f"{path}, annotation {position}"
        with source.collect_errors(location), wrap_read_errors(location, "an annotation"):
            image_id = str(record["image_id"])
            category_id = record.get("category_id")
            if image_id not in annotations_by_id or (
                category_id is not None and str(category_id) not in names
            ):
                raise WsodError(f"its image_id {image_id} or its category_id {category_id} is not listed.")
            annotation = annotations_by_id[image_id]
            if annotation is None:
                continue
            _add_object(annotation, names.get(str(category_id)), record)
            if is_normalized and _get_bbox(record):
                annotation.coordinate_frame = make_normalized_frame(annotation.coordinate_frame)
            if not _is_prediction(record, is_wsod_export):
                human_annotated_ids.add(annotation.image_id)
    # COCO Camera Traps annotates each empty image as such, so an image without an annotation is not reviewed.
    marks_empty_images = any(
        "empty" in annotation.tags and not annotation.boxes for annotation in source.annotations.values()
    )
    for annotation in source.annotations.values():
        has_labels = bool(annotation.tags or annotation.boxes)
        annotation.is_prediction = (
            is_wsod_export or has_labels
        ) and annotation.image_id not in human_annotated_ids
        if "annotations" not in content or (marks_empty_images and not has_labels):
            annotation.split = UNTAGGED


def _read_categories(categories: list[Record]) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in categories:
        name = names.setdefault(str(category["id"]), category["name"])
        if name != category["name"]:
            raise WsodError(
                f"the categories '{name}' and '{category['name']}' both have id {category['id']}."
            )
    return names


def _is_prediction(record: Record, is_wsod_export: bool) -> bool:
    score = record.get("score", record.get("confidence", _get_attribute(record, "score")))
    return is_model_score(score) or (is_wsod_export and score is not None)


def _get_attribute(record: Record, name: str) -> object:
    """Return the entry `name` of the `attributes` that CVAT and Datumaro write in `record`."""
    attributes = record.get("attributes")
    return attributes.get(name) if isinstance(attributes, dict) else None


def _get_bbox(record: Record) -> list[object]:
    return record.get("bbox") or record.get("bbox_relative") or []


def _read_images(
    path: Path, images: list[Record], catalog: FileCatalog, source: Dataset
) -> dict[str, ImageAnnotation | None]:
    """Add the `images` of `path` to `source`. Return them by COCO id, with None if not in `catalog`."""
    names = [image.get("file_name") or image["coco_url"] for image in images]
    candidates = catalog.match_names(names, path.parent)
    file_split = infer_split_from_file(source.name)
    annotations_by_id: dict[str, ImageAnnotation | None] = {}
    for image, name in zip(images, names, strict=True):
        coco_id = str(image["id"])
        if coco_id in annotations_by_id:
            raise WsodError(f"two images have the id {coco_id}.")
        annotations_by_id[coco_id] = None
        with source.collect_errors(f"{path}, image {coco_id}"):
            split = normalize_split_name(str(image["split"])) if image.get("split") else file_split
            image_path = catalog.require_single_image(candidates[name], name, split)
            annotation = catalog.get_or_add_image(source, image_path, split)
            annotation.coordinate_frame = parse_coordinate_frame(image.get("width"), image.get("height"))
            annotations_by_id[coco_id] = annotation
    return annotations_by_id


def _add_object(annotation: ImageAnnotation, label: str | None, record: Record) -> None:
    if not label:
        annotation.add_unlabeled_object()
        return
    is_crowd = parse_boolean(record.get("iscrowd"))
    flags = (record.get("ignore"), record.get("difficult"), _get_attribute(record, "difficult"))
    is_difficult = is_crowd or any(map(parse_boolean, flags))
    corners = _read_corners(record)
    if corners:
        annotation.add_box(make_box_annotation(label, corners, is_difficult))
    if is_crowd or not corners:
        # COCO Camera Traps may give a count, which for a whole sequence does not apply to this image.
        is_counted = not is_crowd and not parse_boolean(record.get("sequence_level_annotation"))
        count = try_parse_number(record.get("count")) if is_counted else None
        annotation.add_tag(label, int(count) if count and count >= 1 else None)


def _read_box_mode(record: Record) -> str:
    value = record.get("bbox_mode", 1)
    for index, mode in enumerate(BOX_MODES):
        if str(value).removeprefix("BoxMode.") in (str(index), mode):
            return mode
    raise WsodError(f"its bbox_mode is {value!r}, and must be one of {', '.join(BOX_MODES)}.")


def _read_corners(record: Record) -> Corners | None:
    box = [parse_number("bbox", value) for value in _get_bbox(record)]
    mode = _read_box_mode(record) if "bbox_mode" in record else "XYWH_ABS"
    if mode == "XYWHA_ABS" and len(box) == 5:
        return enclose_rotated_box(cxcywh_to_xyxy(*box[:4]), -box[4])  # counterclockwise degrees
    if len(box) not in (0, 4):
        raise WsodError(f"its bbox has {len(box)} numbers, and must be x, y, width and height.")
    if any(box[2:]):
        corners = box if mode.startswith("XYXY") else xywh_to_xyxy(*box)
        degrees = parse_number("rotation", _get_attribute(record, "rotation") or 0)
        return enclose_rotated_box(corners, degrees)
    polygons = record.get("segmentation")
    points = [value for polygon in polygons for value in polygon] if isinstance(polygons, list) else []
    return enclose_points([parse_number("a point", value) for value in points]) if points else None
