"""Write datasets in the formats of detectors and annotation tools. Each writer also copies the images."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
import yaml

from wsod.data.annotations.dataframes import escape_formulas
from wsod.data.annotations.labeled_images import LabeledBox, LabeledImage
from wsod.data.output_markers import COCO_DESCRIPTION, EXPORT_SOURCES_FILE
from wsod.export.annotation_tools import write_cvat, write_label_studio
from wsod.export.xml import make_element, write_xml
from wsod.runtime.progress import log

Images = Iterable[LabeledImage]
Json = dict[str, object]
SPLITS = ("train", "val")
TRAINING_FORMATS = ("coco", "yolo", "voc")  # in which an object without a box is background


def write_dataset(format_name: str, images: Images, classes: list[str], output_directory: Path) -> str:
    """Write a dataset, and a sources.csv that states whether the user or the model annotated each image.

    Args:
        format_name: A key of `DATASET_WRITERS`.
        images: The images with their boxes. They are iterated once.
        classes: The class names, in the order of their ids.
        output_directory: An existing, empty directory.

    Returns:
        A summary such as "12 images and 30 boxes".
    """
    rows = []
    box_counts = []

    def iter_and_record() -> Iterator[LabeledImage]:
        for image in images:
            rows.append((image.file_name, image.image_id, image.split, image.source))
            box_counts.append(len(image.boxes))
            yield image

    DATASET_WRITERS[format_name](iter_and_record(), classes, output_directory)
    sources = pd.DataFrame(rows, columns=["file", "image_id", "split", "source"])
    escape_formulas(sources).to_csv(output_directory / EXPORT_SOURCES_FILE, index=False)
    return f"{len(rows):,} images and {sum(box_counts):,} boxes"


def write_coco(images: Images, classes: list[str], output_directory: Path) -> None:
    """Write `images` and `classes` to `output_directory` as COCO JSON: all images, and each split."""
    image_entries: list[Json] = []
    annotations: list[Json] = []
    for coco_image_id, image in enumerate(images, 1):
        image.copy_to(output_directory / "images")
        size = {"width": image.width, "height": image.height}
        image_entries.append(
            {"id": coco_image_id, "file_name": image.file_name, **size, "split": image.split}
        )
        for box in image.boxes:
            ids = {
                "id": len(annotations) + 1,
                "image_id": coco_image_id,
                "category_id": classes.index(box.label) + 1,
            }
            score = {"score": box.score} if image.source == "model" else {}
            annotations.append({**ids, **_build_coco_geometry(box), "source": image.source, **score})
    categories = [
        {"id": category_id, "name": name, "supercategory": "object"}
        for category_id, name in enumerate(classes, 1)
    ]
    common = {
        "info": {"description": f"{COCO_DESCRIPTION}, except those whose source is the user"},
        "licenses": [],
        "categories": categories,
    }
    for name, splits in {"annotations": SPLITS, "train": ("train",), "val": ("val",)}.items():
        split_images = [entry for entry in image_entries if entry["split"] in splits]
        split_ids = {entry["id"] for entry in split_images}
        split_annotations = [entry for entry in annotations if entry["image_id"] in split_ids]
        content = {"images": split_images, "annotations": split_annotations}
        (output_directory / f"{name}.json").write_text(json.dumps(common | content), "utf-8")


def _build_coco_geometry(box: LabeledBox) -> Json:
    x1, y1, x2, y2 = box.corners
    width = round(x2 - x1, 2)
    height = round(y2 - y1, 2)
    return {
        "bbox": [x1, y1, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
        "segmentation": [],
    }


def write_yolo(images: Images, classes: list[str], output_directory: Path) -> None:
    """Write `images` and `classes` to `output_directory` as YOLO, with normalized cxcywh boxes."""
    for subdirectory in ("images/train", "images/val", "labels/train", "labels/val"):
        (output_directory / subdirectory).mkdir(parents=True)
    for image in images:
        image.copy_to(output_directory / "images" / image.split)
        lines = []
        for label, (x1, y1, x2, y2), _ in image.boxes:
            cxcywh = (
                (x1 + x2) / 2 / image.width,
                (y1 + y2) / 2 / image.height,
                (x2 - x1) / image.width,
                (y2 - y1) / image.height,
            )
            coordinates = " ".join(f"{value:.6f}" for value in cxcywh)
            lines.append(f"{classes.index(label)} {coordinates}\n")
        (output_directory / "labels" / image.split / f"{image.name}.txt").write_text("".join(lines), "utf-8")
    if not any((output_directory / "images" / "val").iterdir()):
        log.warning(
            "The export has no test image, so images/val is empty. Before training YOLO, move some images "
            "to images/val and their labels to labels/val."
        )
    description = {"train": "images/train", "val": "images/val", "nc": len(classes), "names": classes}
    (output_directory / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False), "utf-8")


def write_voc(images: Images, _classes: list[str], output_directory: Path) -> None:
    """Write `images` to `output_directory` as PASCAL VOC, in 1-based pixels. `_classes` is unused."""
    for subdirectory in ("Annotations", "ImageSets/Main"):
        (output_directory / subdirectory).mkdir(parents=True)
    image_sets: dict[str, list[str]] = {"train": [], "val": [], "trainval": []}
    for image in images:
        image.copy_to(output_directory / "JPEGImages")
        annotation = make_element("annotation", filename=image.file_name)
        annotation.append(make_element("size", width=image.width, height=image.height, depth=3))
        for label, corners, _ in image.boxes:
            x1, y1, x2, y2 = map(round, corners)
            xmin = min(x1 + 1, image.width)
            ymin = min(y1 + 1, image.height)
            element = make_element("object", name=label, pose="Unspecified", truncated=0, difficult=0)
            element.append(
                make_element("bndbox", xmin=xmin, ymin=ymin, xmax=max(x2, xmin), ymax=max(y2, ymin))
            )
            annotation.append(element)
        write_xml(annotation, output_directory / "Annotations" / f"{image.name}.xml")
        for split in (image.split, "trainval"):
            image_sets[split].append(f"{image.name}\n")
    for split, lines in image_sets.items():
        (output_directory / "ImageSets" / "Main" / f"{split}.txt").write_text("".join(lines), "utf-8")


DATASET_WRITERS = {
    "coco": write_coco,
    "yolo": write_yolo,
    "voc": write_voc,
    "label-studio": write_label_studio,
    "cvat": write_cvat,
}
