"""Read CVAT's annotations.xml."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from wsod.config.schema import Config
from wsod.data.annotations.boxes import (
    Corners,
    enclose_ellipse,
    enclose_points,
    enclose_rotated_box,
    parse_coordinate_frame,
    parse_number,
    xywh_to_xyxy,
)
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.records import UNTAGGED, Dataset, ImageAnnotation, make_box_annotation
from wsod.data.dataset.splits import infer_split_from_directory
from wsod.data.files import read_file_prefix, read_xml, wrap_read_errors
from wsod.errors import WsodError

TITLE = "CVAT XML"
ROOT_TAG_PATTERN = re.compile(rb"<(\w+:)?annotations[\s>]")
REVIEWED_TAG = "wsod_reviewed"  # an image tag: its boxes are confirmed, even if there are none
PREDICTION_ATTRIBUTE = "wsod_prediction"  # on a predicted box: the checksum of its image's predictions


def read_datasets(catalog: FileCatalog, _config: Config) -> list[Dataset]:
    """Read each unclaimed CVAT export in `catalog`. `_config` is unused."""
    paths = [
        path for path in catalog.find_unclaimed_files(".xml") if not catalog.find_images_by_name(path.stem)
    ]
    return [
        _read_file(path, catalog) for path in paths if ROOT_TAG_PATTERN.search(read_file_prefix(path, 4096))
    ]


def compute_checksum(boxes: Iterable[tuple[str, Sequence[float]]]) -> str:
    """Hash the label and xyxy corners of each of `boxes`, at the two decimals that CVAT writes."""
    lines = sorted(f"{label} {' '.join(f'{value + 0:.2f}' for value in corners)}" for label, corners in boxes)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]


def _read_file(path: Path, catalog: FileCatalog) -> Dataset:
    source = catalog.create_source(TITLE, [path])
    with source.collect_errors(path), wrap_read_errors(path, TITLE):
        root = read_xml(path)
        images = root.findall("image")
        if not images:
            raise WsodError(f"{path} has no <image>. Export the task as 'CVAT for images'.")
        candidates = catalog.match_names((image.attrib["name"] for image in images), path.parent)
        for image in images:
            location = f"{path}, image {image.get('id')}"
            with source.collect_errors(location), wrap_read_errors(location, TITLE):
                name = image.attrib["name"]
                split = infer_split_from_directory(image.get("subset", ""))
                image_path = catalog.require_single_image(candidates[name], name, split)
                annotation = catalog.get_or_add_image(source, image_path, split)
                annotation.coordinate_frame = parse_coordinate_frame(image.get("width"), image.get("height"))
                _add_image(annotation, image, is_correction=catalog.is_for_run)
        if not catalog.is_for_run:
            is_wsod_task = any(name.text == REVIEWED_TAG for name in root.iterfind("meta//label/name"))
            _mark_unseen_images(list(source.annotations.values()), is_wsod_task)
    return source


def _add_image(annotation: ImageAnnotation, image: Element, is_correction: bool) -> None:
    shapes = [shape for shape in image if "label" in shape.attrib and shape.get("outside") != "1"]
    annotation.is_reviewed = any(shape.get("label") == REVIEWED_TAG for shape in shapes)
    shapes = [shape for shape in shapes if shape.get("label") != REVIEWED_TAG]
    _add_shapes(annotation, shapes)
    # CVAT marks a model's shapes `auto` and uploaded ones `file`, until someone changes them.
    sources = {shape.get("source") for shape in shapes}
    checksums = {shape.findtext(f"attribute[@name='{PREDICTION_ATTRIBUTE}']") for shape in shapes}
    checksums -= {None, ""}
    if checksums:  # wsod exported these boxes, so a deletion is detectable too
        checksum = compute_checksum((box.label, box.corners) for box in annotation.boxes)
        annotation.is_reviewed |= checksum not in checksums or not sources <= {"auto", "file"}
        annotation.is_prediction = not annotation.is_reviewed
    elif shapes and not annotation.is_reviewed:
        annotation.is_prediction = sources <= ({"auto", "file"} if is_correction else {"auto"})


def _mark_unseen_images(annotations: list[ImageAnnotation], is_wsod_task: bool) -> None:
    """Flag the `annotations` that nobody may have opened: CVAT lists every frame of a task.

    In an export of wsod (`is_wsod_task`), an empty image needs the tag `REVIEWED_TAG`.
    """
    if is_wsod_task:
        for annotation in annotations:
            if not annotation.tags and not annotation.is_reviewed:
                annotation.split = UNTAGGED
    elif any(annotation.is_prediction for annotation in annotations):
        # An image is known to have been viewed only if a later one was corrected.
        for annotation in reversed(annotations):
            if annotation.tags and not annotation.is_prediction:
                break
            annotation.is_prediction = True


def _add_shapes(annotation: ImageAnnotation, shapes: list[Element]) -> None:
    for shape in shapes:
        if corners := _parse_corners(shape):
            annotation.add_box(make_box_annotation(shape.attrib["label"], corners))
    for shape in shapes:  # a tag, or a shape with no area
        annotation.ensure_tag(shape.attrib["label"])


def _parse_corners(shape: Element) -> Corners | None:
    def read_numbers(*names: str) -> list[float]:
        return [parse_number(name, shape.get(name)) for name in names]

    rotation = parse_number("rotation", shape.get("rotation", 0))
    match shape.tag:
        case "box":
            return enclose_rotated_box(read_numbers("xtl", "ytl", "xbr", "ybr"), rotation)
        case "ellipse":
            x, y, x_radius, y_radius = read_numbers("cx", "cy", "rx", "ry")
            return enclose_ellipse(x, y, x_radius, y_radius, rotation)
        case "polygon":
            return enclose_points(
                [parse_number("a point", value) for value in re.split("[,;]", shape.attrib["points"])]
            )
        case "mask":
            return xywh_to_xyxy(*read_numbers("left", "top", "width", "height"))
    return None
