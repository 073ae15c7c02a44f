"""Read PASCAL VOC: JPEGImages/, Annotations/ and, optionally, the image lists in ImageSets/Main/."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from wsod.config.schema import Config
from wsod.data.annotations.boxes import (
    BoxAnnotation,
    CoordinateFrame,
    are_normalized,
    cxcywh_to_xyxy,
    enclose_points,
    enclose_rotated_box,
    is_model_score,
    make_normalized_frame,
    parse_coordinate_frame,
    parse_number,
)
from wsod.data.annotations.catalog import CachedParser, FileCatalog
from wsod.data.annotations.records import Dataset, ImageAnnotation, make_box_annotation, parse_boolean
from wsod.data.dataset.splits import normalize_split_name, select_splits
from wsod.data.files import read_lines, read_xml, wrap_read_errors
from wsod.errors import WsodError

TITLE = "PASCAL VOC"
SCORE_PATHS = ("score", "confidence", "attributes/attribute[name='score']/value")


class VocAnnotation(NamedTuple):
    boxes: list[BoxAnnotation]
    frame: CoordinateFrame | None
    is_normalized: bool
    is_prediction: bool


def read_datasets(catalog: FileCatalog, config: Config) -> list[Dataset]:
    """Read the splits that `config` selects from the VOC directory in `catalog`, if there is one."""
    root = None if catalog.is_for_run else _find_root(catalog)
    if root is None:
        return []
    xml_directory = root / "Annotations"
    image_directory = root / "JPEGImages"
    prefixes = (f"{xml_directory.as_posix()}/", f"{root.as_posix()}/ImageSets/")
    files = [
        path for path in catalog.find_unclaimed_files(".xml", ".txt") if path.as_posix().startswith(prefixes)
    ]
    dataset = Dataset(TITLE, files, catalog.get_relative_path(xml_directory))
    lists = _find_image_lists(root, config)
    images: Iterable[tuple[str, str | None]]
    if lists:
        images = iter_split_images(lists, read_lines, config, dataset)
    else:
        images = [
            (path.stem, None) for path in catalog.find_unclaimed_files(".xml") if path.parent == xml_directory
        ]
    for image_id, split in images:
        xml_path = xml_directory / f"{image_id}.xml"
        with dataset.collect_errors(xml_path):
            annotation = dataset.get_or_add_image(
                image_id, catalog.resolve_image(image_id, image_directory), split
            )
            annotation.label_file = xml_path
            if split != "test" or config.reader.test_labels:
                add_annotation(annotation, xml_path, catalog.parse_cached)
    return [dataset]


def _find_root(catalog: FileCatalog) -> Path | None:
    directories = map(
        Path, {path.as_posix().rpartition("/")[0] for path in catalog.find_unclaimed_files(".xml")}
    )
    roots = sorted(
        directory.parent
        for directory in directories
        if directory.name == "Annotations" and (directory.parent / "JPEGImages").is_dir()
    )
    if len(roots) > 1:
        raise WsodError(
            f"data: {catalog.root} holds several VOC sets. Name one: {', '.join(map(str, roots))}."
        )
    return roots[0] if roots else None


def _find_image_lists(root: Path, config: Config) -> dict[str, Path]:
    lists = {normalize_split_name(path.stem): path for path in root.glob("ImageSets/Main/[!.]*.txt")}
    # Per-class lists, such as cat_train.txt, are splits only on request.
    requested_names = f"{config.train_split}+{config.test_split}".split("+")
    lists = {name: path for name, path in lists.items() if "_" not in name or name in requested_names}
    return {} if lists.keys() == {"default"} else lists  # CVAT's name for no split


def iter_split_images(
    lists: Mapping[str, Path], read_ids: Callable[[Path], list[str]], config: Config, dataset: Dataset
) -> Iterator[tuple[str, str]]:
    """Yield the id of each image in the selected lists, with "train" or "test".

    Args:
        lists: The image lists by split name. They may overlap, so only the selected ones are read.
        read_ids: Reads the image ids of one list.
        config: Selects the lists, with `train_split` and `test_split`.
        dataset: Records that the splits are assigned.
    """
    train_names, test_names = select_splits(lists, config)
    train_ids = dict.fromkeys(image_id for name in train_names for image_id in read_ids(lists[name]))
    test_ids = dict.fromkeys(image_id for name in test_names for image_id in read_ids(lists[name]))
    train_split = "+".join(train_names)
    test_split = "+".join(test_names)
    shared_ids = sorted(train_ids.keys() & test_ids.keys())
    if shared_ids:
        raise WsodError(
            f"train_split={train_split} and test_split={test_split} share {len(shared_ids)} images, "
            f"such as {shared_ids[0]}. Choose splits that do not overlap."
        )
    dataset.splits_chosen = True
    dataset.notes.append(f"Training on {train_split}" + (f", testing on {test_split}." if test_ids else "."))
    yield from ((image_id, "train") for image_id in train_ids)
    yield from ((image_id, "test") for image_id in test_ids)


def read_annotation(path: Path) -> list[BoxAnnotation]:
    """Read the boxes of the VOC XML file at `path`, in the pixels of its stated size."""
    with wrap_read_errors(path, "a VOC annotation"):
        return _parse_annotation(path).boxes


def add_annotation(annotation: ImageAnnotation, path: Path, parse_cached: CachedParser) -> None:
    """Add the VOC XML file at `path` to `annotation`. `parse_cached` caches the parsed file as JSON."""
    with wrap_read_errors(path, "a VOC annotation"):
        boxes, frame, is_normalized, is_prediction = parse_cached(path, _parse_annotation)
    stated_size = (frame[0], frame[1]) if frame else None
    annotation.coordinate_frame = make_normalized_frame(stated_size) if is_normalized else stated_size
    annotation.is_prediction = is_prediction
    for box in boxes:
        annotation.add_box(BoxAnnotation._make(box))


def _parse_annotation(path: Path) -> VocAnnotation:
    root = read_xml(path)
    if root.tag != "annotation":
        raise WsodError(f"{path} is not a VOC annotation: its root is <{root.tag}>.")
    # `deleted`, `imagesize` and `polygon` are from the XML of the LabelMe web tool.
    objects = [
        element for element in root.findall("object") if not parse_boolean(element.findtext("deleted"))
    ]
    frame = _read_size(root.find("size"), "width", "height")
    frame = frame or _read_size(root.find("imagesize"), "ncols", "nrows")
    is_prediction = bool(objects) and all(map(_has_model_score, objects))
    boxes = [_read_object(element, one_based=True) for element in objects]
    is_normalized = are_normalized([value for box in boxes for value in (box.x2, box.y2)])
    if is_normalized:
        boxes = [_read_object(element, one_based=False) for element in objects]
    return VocAnnotation(boxes, frame, is_normalized, is_prediction)


def _read_size(element: Element | None, width_tag: str, height_tag: str) -> CoordinateFrame | None:
    if element is None:
        return None
    return parse_coordinate_frame(element.findtext(width_tag), element.findtext(height_tag))


def _has_model_score(element: Element) -> bool:
    return any(is_model_score(element.findtext(path)) for path in SCORE_PATHS)


def _read_object(element: Element, one_based: bool) -> BoxAnnotation:
    label = element.findtext("name", "")
    difficult = parse_boolean(element.findtext("difficult"))
    rotated_box = element.find("robndbox")  # roLabelImg's, in radians
    if rotated_box is not None:
        *cxcywh, angle = _parse_numbers(rotated_box, "cx", "cy", "w", "h", "angle")
        corners = enclose_rotated_box(cxcywh_to_xyxy(*cxcywh), math.degrees(angle))
        return make_box_annotation(label, corners, difficult)
    box_element = element.find("bndbox")
    if box_element is None:
        points = [
            value for point in element.findall("polygon/pt") for value in _parse_numbers(point, "x", "y")
        ]
        if not points:
            raise WsodError(f"the {label.strip()} has no <bndbox>.")
        return make_box_annotation(label, enclose_points(points), difficult)
    corners = _parse_numbers(box_element, "xmin", "ymin", "xmax", "ymax")
    box = make_box_annotation(label, corners, difficult, one_based)
    if element.find("attributes") is None:
        return box
    rotation = element.findtext("attributes/attribute[name='rotation']/value") or 0  # CVAT's, in degrees
    corners = enclose_rotated_box(box.corners, parse_number("rotation", rotation))
    return make_box_annotation(label, corners, difficult)


def _parse_numbers(element: Element, *names: str) -> list[float]:
    return [parse_number(name, element.findtext(name)) for name in names]
