"""Exports of a run with special characters in its names load in third-party readers."""

import csv
import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import supervision
from PIL import Image
from pycocotools.coco import COCO
from torchvision.datasets import VOCDetection

from tests.data.layouts import scan_directory
from wsod.errors import WsodError
from wsod.export.run_export import export_run
from wsod.review.run_labels import collect_labeled_images

CLASSES = ["<script>alert(1)</script>", "=a&b", "no"]
NAMES = ["a/1.jpg", "b/1.jpg", "1.png", "<i> é.jpg", "turned.jpg", *(f"{index}.jpg" for index in range(2, 9))]


@pytest.fixture(scope="module")
def run(finished_project, tmp_path_factory):
    project = replace(finished_project, directory=tmp_path_factory.mktemp("exports"))
    for index, (name, source) in enumerate(
        zip(NAMES, sorted(finished_project.data.glob("JPEGImages/*")), strict=False)
    ):
        (project.data / name).parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[0x0112] = 6 if name == "turned.jpg" else 1
        Image.open(source).crop((0, 0, 200 + index, 150)).save(project.data / name, exif=exif)
    rows = [
        (name, [*CLASSES, ""][index % 4], "test" if index > 8 else "train")
        for index, name in enumerate(NAMES)
    ]
    with (project.data / "tags.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("image", "label", "split"), *((f"./{name}", *rest) for name, *rest in rows)]
        )
    return project.run_in_process()


@pytest.fixture
def export_as(run, tmp_path):
    def write_export(format_name):
        export_run(run, format_name, tmp_path / format_name, keep_failed=True)
        return tmp_path / format_name

    return write_export


def assert_same_boxes(run, exported_boxes, tolerance=0.02):
    """Compare `exported_boxes`, (label, corners) pairs by image name, with `run` within `tolerance`."""
    expected = {image.name: image.boxes for image in collect_labeled_images(run)}
    assert (
        exported_boxes.keys() == expected.keys()
        and len(exported_boxes) == len(NAMES)
        and [] in exported_boxes.values()
    )
    for name, boxes in expected.items():
        assert [label for label, _ in exported_boxes[name]] == [label for label, *_ in boxes]
        np.testing.assert_allclose(
            [box for _, box in exported_boxes[name]], [box for _, box, _ in boxes], atol=tolerance
        )


def test_training_images_are_exported_with_their_pseudo_labels(run):
    boxes = [
        box for image in collect_labeled_images(run) if image.split == "train" for _, box, _ in image.boxes
    ]
    assert boxes
    np.testing.assert_allclose(boxes, run.table("pseudo_labels")[["x1", "y1", "x2", "y2"]], atol=0.01)


def test_coco_export_loads_in_pycocotools(run, export_as):
    directory = export_as("coco")
    coco = COCO(directory / "annotations.json")
    exported_boxes = {}
    for index, image in coco.imgs.items():
        assert Image.open(directory / "images" / image["file_name"]).size == (image["width"], image["height"])
        exported_boxes[image["file_name"].removesuffix(".jpg")] = [
            (
                coco.cats[annotation["category_id"]]["name"],
                np.reshape(annotation["bbox"], (2, 2)).cumsum(axis=0).ravel(),
            )
            for annotation in coco.imgToAnns[index]
        ]
    assert min(coco.anns) == 1
    assert_same_boxes(run, exported_boxes)


def test_coco_export_keeps_the_split(run, export_as):
    directory = export_as("coco")
    splits = [image["split"] for image in COCO(directory / "annotations.json").imgs.values()]
    assert splits == list(run.images.split.replace("test", "val"))
    assert [len(COCO(directory / f"{split}.json").imgs) for split in ("train", "val")] == [9, 3]


def test_cvat_export_has_the_run_boxes(run, export_as):
    exported_boxes = {
        image.get("name").removesuffix(".jpg"): [
            (box.get("label"), [float(box.get(side)) for side in ("xtl", "ytl", "xbr", "ybr")])
            for box in image
        ]
        for image in ElementTree.parse(export_as("cvat") / "annotations.xml").iter("image")
    }
    assert_same_boxes(run, exported_boxes)


def test_yolo_export_loads_in_supervision(run, export_as):
    directory = export_as("yolo")
    exported_boxes = {}
    for split in ("train", "val"):
        paths = (f"images/{split}", f"labels/{split}", "data.yaml")
        dataset = supervision.DetectionDataset.from_yolo(*(str(directory / path) for path in paths))
        for path, boxes in dataset.annotations.items():
            labels = [dataset.classes[index] for index in boxes.class_id]
            exported_boxes[path.rpartition("/")[2].removesuffix(".jpg")] = list(
                zip(labels, boxes.xyxy, strict=True)
            )
    assert_same_boxes(run, exported_boxes)


def test_voc_export_loads_in_torchvision(run, export_as, tmp_path):
    shutil.move(export_as("voc"), tmp_path / "VOCdevkit" / "VOC2012")
    exported_boxes = {}
    for _, target in VOCDetection(tmp_path, image_set="trainval"):
        exported_boxes[target["annotation"]["filename"].removesuffix(".jpg")] = [
            (element["name"], np.array(list(element["bndbox"].values()), int) - [1, 1, 0, 0])
            for element in target["annotation"]["object"]
        ]
    assert_same_boxes(run, exported_boxes, tolerance=0.51)


def test_label_studio_tasks_match_their_config(run, export_as):
    directory = export_as("label-studio")
    exported_boxes = {}
    assert [
        label.get("value") for label in ElementTree.parse(directory / "labelling_config.xml").iter("Label")
    ] == CLASSES
    tasks = json.loads((directory / "tasks.json").read_text())
    for image, task in zip(collect_labeled_images(run), tasks, strict=True):
        values = [region["value"] for region in task["predictions"][0]["result"]]
        scale = np.array([image.width, image.height] * 2) / 100
        exported_boxes[image.name] = [
            (
                value["rectanglelabels"][0],
                scale * [value["x"], value["y"], value["x"] + value["width"], value["y"] + value["height"]],
            )
            for value in values
        ]
    assert_same_boxes(run, exported_boxes)


@pytest.mark.parametrize("format_name", ["coco", "yolo", "voc"])
def test_export_reads_back_with_the_same_tags(run, export_as, format_name):
    tags = [label for example in scan_directory(export_as(format_name)).annotations for label in example.tags]
    assert sorted(tags) == sorted(run.table("tags").label)


def test_voc_results_export_has_one_based_boxes_per_class(run, export_as):
    directory = export_as("voc-results")
    best = run.table("detections").query("label == 'no'").iloc[0]
    image_id, *numbers = (directory / "comp4_det_test_no.txt").read_text().splitlines()[0].split()
    assert image_id == best.image_id and len(list(directory.glob("*.txt"))) == len(CLASSES)
    assert list(map(float, numbers)) == pytest.approx(
        [best.score, best.x1 + 1, best.y1 + 1, best.x2, best.y2], abs=0.06
    )


def test_export_rejects_an_existing_directory(export_as):
    export_as("coco")
    with pytest.raises(WsodError, match="already exists"):
        export_as("coco")


def test_report_escapes_names_and_has_no_map_without_boxes(run):
    page = (run.directory / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "<script>" not in page and "<i>" not in page
    assert "is not scored" in page and "http" not in page.replace("http-equiv", "").split("base64")[0]
    assert run.metrics["map"] is None and run.metrics["tag_map"] > 0
