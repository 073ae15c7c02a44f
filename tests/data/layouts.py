"""Write images and boxes in each label format as its tools do, and scan the result."""

import csv
import json
import shutil
import zlib
from collections import Counter
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np
import openpyxl
import yaml
from PIL import Image

from tests.harness import write_annotation
from wsod.api.checking import scan_uncached
from wsod.errors import raise_if_problems
from wsod.graph.presets import load_config, parse_assignments


def scan_directory(data, *assignments):
    scan = scan_uncached(load_config(parse_assignments([f"data={data}", *assignments]))[0])
    raise_if_problems(scan.problems)
    return scan


def get_tags(data, *assignments):
    return {
        annotation.image_id: annotation.tags for annotation in scan_directory(data, *assignments).annotations
    }


def get_tagged_images(data, *assignments):
    """Return the sorted tags of each image in `data` under `assignments`, or None if it is untagged."""
    annotations = scan_directory(data, *assignments).annotations
    return {
        annotation.image_id: None if annotation.split == "untagged" else sorted(annotation.tags)
        for annotation in annotations
    }


def get_boxes(data, *assignments):
    boxes = (box for annotation in scan_directory(data, *assignments).annotations for box in annotation.boxes)
    return [(box.label, *(round(value, 2) for value in box[1:5])) for box in boxes]


def get_notes(data, *assignments):
    scan = scan_directory(data, *assignments)
    return "\n".join([*scan.notes, *scan.warnings])


def make_image(path, size=(100, 80), **options):
    """Write to `path` a noise image of `size` that is seeded by the path. `options` go to Pillow."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-4:]).encode()))
    Image.fromarray(rng.integers(0, 255, (4, 5, 3), np.uint8)).resize(size).save(path, **options)
    return path


def write_files(directory, images, files=None):
    """Write into `directory` the space-separated 100 x 80 `images`, and `files` of text or JSON."""
    for name in images.split():
        make_image(directory / name)
    for name, content in (files or {}).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return directory


def write_images(directory, *names):
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40 + index, 20), (9 * index, 0, 0)).save(directory / name)
    return [directory / name for name in names]


def list_classes(images):
    return sorted({box[0] for boxes in images.values() for box in boxes})


def get_labels(boxes):
    return Counter(box[0] for box in boxes)


def copy_images(images, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for path in images:
        shutil.copyfile(path, directory / path.name)


def write_table(images, directory, *rows, name="tags.csv"):
    copy_images(images, directory / "images")
    with (directory / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t" if name.endswith(".tsv") else ",").writerows(rows)


def write_row_per_image(images, directory):
    write_table(
        images,
        directory,
        ["image", "tags"],
        *([path.name, ", ".join(get_labels(boxes))] for path, boxes in images.items()),
    )


def write_tsv_with_stems(images, directory):
    rows = ([path.stem, ";".join(get_labels(boxes))] for path, boxes in images.items())
    write_table(images, directory, ["image", "tags"], *rows, name="tags.tsv")


def write_workbook(images, directory):
    copy_images(images, directory)
    workbook = openpyxl.Workbook()
    for row in (
        ["My photos"],
        [],
        ["Image", "Tags"],
        *([path.name, ";".join(get_labels(boxes))] for path, boxes in images.items()),
    ):
        workbook.active.append(row)
    workbook.save(directory / "tags.xlsx")


def write_row_per_tag(images, directory):
    rows = (
        [path.name, *tag] for path, boxes in images.items() for tag in get_labels(boxes).items() or [("", "")]
    )
    write_table(images, directory, ["image", "label", "count"], *rows)


def write_row_per_box(images, directory):
    rows = ([path.name, 0, 0, *box] for path, boxes in images.items() for box in boxes or [[""] * 5])
    write_table(
        images, directory, ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"], *rows
    )


def write_open_images(images, directory):
    rows = (
        [path.stem, "verification", label, int(label in get_labels(boxes))]
        for path, boxes in images.items()
        for label in list_classes(images)
    )
    write_table(images, directory, ["ImageID", "Source", "LabelName", "Confidence"], *rows)


def write_roboflow(images, directory):
    classes = list_classes(images)
    for split, start in (("train", 0), ("valid", 1)):
        split_images = dict(list(images.items())[start::2])
        rows = (
            [path.name, *(f" {int(label in get_labels(boxes))}" for label in classes)]
            for path, boxes in split_images.items()
        )
        write_table(
            split_images,
            directory / split,
            ["filename", *(f" {label}" for label in classes)],
            *rows,
            name="_classes.csv",
        )


def write_label_studio(images, directory):
    def format_cell(labels):
        return json.dumps({"choices": labels}) if len(labels) > 1 else "".join(labels)

    rows = (
        [index, 1, format_cell(list(get_labels(boxes))), index, f"/data/upload/1/0a1b2c3d-{quote(path.name)}"]
        for index, (path, boxes) in enumerate(images.items())
    )
    write_table(images, directory, ["annotation_id", "annotator", "choice", "id", "image"], *rows)


def write_class_directories(images, directory):
    for path, boxes in images.items():
        for label in get_labels(boxes) or ["empty"]:
            copy_images([path], directory / label)


def write_voc_xml(images, directory, annotations=""):
    copy_images(images, directory / ("JPEGImages" if annotations else ""))
    (directory / annotations).mkdir(exist_ok=True)
    for path, boxes in images.items():
        write_annotation(directory / annotations / f"{path.stem}.xml", *boxes)


def write_voc(images, directory):
    write_voc_xml(images, directory / "VOCdevkit" / "VOC2007", "Annotations")


def write_coco(images, directory):
    copy_images(images, directory / "images")
    classes = list_classes(images)
    content = {
        "categories": [{"id": 7 * index, "name": name} for index, name in enumerate(classes)],
        "images": [{"id": f"id-{path.name}", "file_name": path.name} for path in images],
        "annotations": [
            {
                "image_id": f"id-{path.name}",
                "category_id": 7 * classes.index(label),
                "bbox": [x1 - 1, y1 - 1, x2 - x1 + 1, y2 - y1 + 1],
            }
            for path, boxes in images.items()
            for label, x1, y1, x2, y2 in boxes
        ],
    }
    (directory / "instances.json").write_text(json.dumps(content))


def write_yolo(images, directory):
    copy_images(images, directory / "images" / "train")
    (directory / "labels" / "train").mkdir(parents=True)
    classes = list_classes(images)
    (directory / "data.yaml").write_text(yaml.safe_dump({"train": "images/train", "names": classes}))
    for path, boxes in images.items():
        width, height = Image.open(path).size
        lines = []
        for label, x1, y1, x2, y2 in boxes:  # one-based and inclusive, as in VOC
            center = f"{(x1 - 1 + x2) / 2 / width} {(y1 - 1 + y2) / 2 / height}"
            size = f"{(x2 - x1 + 1) / width} {(y2 - y1 + 1) / height}"
            lines.append(f"{classes.index(label)} {center} {size}\n")
        (directory / "labels" / "train" / f"{path.stem}.txt").write_text("".join(lines))


def write_cvat(images, directory):
    copy_images(images, directory / "images")
    elements = "".join(
        f"<image id='{index}' name={quoteattr(path.name)}>"
        + "".join(f"<tag label={quoteattr(label)}/>" for label in get_labels(boxes))
        + "</image>"
        for index, (path, boxes) in enumerate(images.items())
    )
    (directory / "annotations.xml").write_text(f"<annotations>{elements}</annotations>", "utf-8")


WITH_BOXES = [write_row_per_box, write_voc_xml, write_voc, write_coco, write_yolo]
LAYOUTS = [
    *(
        write_row_per_image,
        write_tsv_with_stems,
        write_workbook,
        write_row_per_tag,
        write_open_images,
        write_roboflow,
        write_label_studio,
        write_class_directories,
        write_cvat,
    ),
    *WITH_BOXES,
]
