"""Loading a dataset gives the same images and tags in every layout."""

import json
import os
import sys

import numpy as np
import pytest

from tests.data import layouts
from tests.data.layouts import get_tags, scan_directory, write_images
from tests.harness import ROOT, write_annotation
from wsod.errors import WsodError

MICROCONTROLLER = ROOT.parent / "shared" / "data" / "microcontroller"


@pytest.fixture(scope="module", params=["synthetic", "microcontroller"])
def boxes_by_path(request, tmp_path_factory):
    """Each image's boxes in VOC coordinates."""
    if request.param == "microcontroller":
        if not MICROCONTROLLER.exists():
            pytest.skip(f"{MICROCONTROLLER} is absent")
        return {
            example.path: [(box.label, box.x1 + 1, box.y1 + 1, box.x2, box.y2) for box in example.boxes]
            for example in scan_directory(MICROCONTROLLER).annotations
        }
    names = ["007.JPG", "café au lait.v2.png", "b.JPEG", "c.webp", "nothing.tif"]
    labels = [["NA"], ["no", "traffic light"], ["NA", "NA", "no"], ["traffic light"], []]
    boxes = [
        [(label, 2 + index, 3, 20 + index, 15) for index, label in enumerate(image_labels)]
        for image_labels in labels
    ]
    return dict(zip(write_images(tmp_path_factory.mktemp("images"), *names), boxes, strict=True))


@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_every_layout_gives_the_same_tags_and_boxes(boxes_by_path, layout, tmp_path):
    layout(boxes_by_path, tmp_path)
    before = sorted(tmp_path.rglob("*"))
    examples = {example.path.name: example for example in scan_directory(tmp_path).annotations}
    assert {name: set(example.tags) for name, example in examples.items()} == {
        path.name: set(layouts.get_labels(boxes)) for path, boxes in boxes_by_path.items()
    }
    for path, boxes in boxes_by_path.items() if layout in layouts.WITH_BOXES else ():
        assert examples[path.name].tags == layouts.get_labels(boxes)
        for box, (_, *corners) in zip(examples[path.name].boxes, boxes, strict=True):
            assert box[1:5] == pytest.approx(np.subtract(corners, [1, 1, 0, 0]), abs=1e-3)
    assert sorted(tmp_path.rglob("*")) == before


def test_class_directories_below_splits_ignore_archiver_files(tmp_path):
    write_images(tmp_path, "train/cat/a.jpg", "train/dog/a.jpg", "valid/cat/b.jpg", "__MACOSX/cat/a.jpg")
    (tmp_path / "train/cat/._a.jpg").touch()
    (tmp_path / "train/Thumbs.db").touch()
    assert [
        (example.image_id, example.split, *example.tags) for example in scan_directory(tmp_path).annotations
    ] == [
        ("train/cat/a.jpg", "train", "cat"),
        ("train/dog/a.jpg", "train", "dog"),
        ("valid/cat/b.jpg", "test", "cat"),
    ]


def test_holdout_is_stable_when_images_are_added(tmp_path):
    def get_splits():
        return {example.image_id: example.split for example in scan_directory(tmp_path).annotations}

    names = [f"{label}/{index}.png" for index in range(14) for label in ("cat", "dog")]
    write_images(tmp_path, *names[:20])
    before = get_splits()
    write_images(tmp_path, *names)
    assert set(before.values()) == {"train", "test"}
    assert before.items() < get_splits().items()


def test_voc_reader_accepts_irregular_xml(tmp_path):
    write_images(tmp_path, "a.jpg")
    (tmp_path / "a.xml").write_text(
        """<annotation><filename>other.png</filename><size><width>0</width></size>
        <object><name> person </name><part><name>hand</name></part>
          <bndbox><ymax>3</ymax><xmax>20.5</xmax><ymin>15</ymin><xmin>2</xmin></bndbox></object>
        <object><name>dog</name><difficult>1</difficult>
          <bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></object></annotation>"""
    )
    scan = scan_directory(tmp_path, "holdout=0")
    assert scan.annotations[0].tags == {"person": 1} and scan.images[0].width == 40
    assert scan.annotations[0].boxes == [("person", 1, 2, 20.5, 15, False), ("dog", 0, 0, 5, 5, True)]


def test_voc_reader_rejects_external_and_exponential_entities(tmp_path):
    write_images(tmp_path, "a.jpg", "b.jpg")
    (tmp_path / "secret.txt").write_text("secret")
    expansions = "".join(f'<!ENTITY e{index + 1} "{f"&e{index};" * 10}">' for index in range(10))
    entities = {"a": f'<!ENTITY e0 "x">{expansions}', "b": f'<!ENTITY e10 SYSTEM "{tmp_path}/secret.txt">'}
    for stem, declared in entities.items():
        path = tmp_path / f"{stem}.xml"
        write_annotation(path, ("&e10;", 1, 1, 5, 5))
        path.write_text(f"<!DOCTYPE annotation [{declared}]>{path.read_text()}")
    with pytest.raises(WsodError, match=r"(?s)a\.xml cannot be read.*b\.xml cannot be read"):
        scan_directory(tmp_path)


def test_coco_reader_gives_uncounted_tags_for_crowds_and_missing_boxes(tmp_path):
    write_images(tmp_path, "a.jpg", "b.jpg", "c.jpg")
    content = {
        "images": [{"id": index, "file_name": f"{stem}.jpg"} for index, stem in enumerate("abc")],
        "categories": [{"id": 0, "name": "empty"}, {"id": "x", "name": "deer"}],
        "annotations": [
            {"image_id": 0, "category_id": "x"},
            {"image_id": 1, "category_id": "x", "bbox": [0, 0, 9, 9], "iscrowd": 1},
            {"image_id": 2, "category_id": 0},
        ],
    }
    (tmp_path / "traps.json").write_text(json.dumps(content))
    assert get_tags(tmp_path) == {"a.jpg": {"deer": None}, "b.jpg": {"deer": None}, "c.jpg": {}}


def test_imagenet_trains_on_train_1k_and_val1(tmp_path):
    ids = ["train/n01/n01_1", "train/n01/n01_2", "val/v1", "val/v2"]
    write_images(tmp_path / "Data/DET", *(f"{image}.JPEG" for image in ids))
    for image in ids:
        path = tmp_path / f"Annotations/DET/{image}.xml"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_annotation(path, ("n01", 1, 1, 9, 9))
    lists = tmp_path / "ImageSets/DET"
    lists.mkdir(parents=True)
    for name, lines in {"train_1": "n01/n01_1 1\nn01/n01_2 -1", "val1": "v1 1", "val2": "v2 2"}.items():
        (lists / f"{name}.txt").write_text(lines)
    splits = {example.image_id: example.split for example in scan_directory(tmp_path).annotations}
    assert splits == {"n01/n01_1": "train", "v1": "train", "v2": "test"}


def test_voc_test_split_without_labels_requires_test_labels_false(tmp_path):
    write_images(tmp_path / "JPEGImages", "a.jpg", "b.jpg")
    for directory in ("Annotations", "ImageSets/Main"):
        (tmp_path / directory).mkdir(parents=True)
    write_annotation(tmp_path / "Annotations/a.xml", ("cat", 1, 1, 9, 9))
    for split, stem in (("trainval", "a"), ("test", "b")):
        (tmp_path / f"ImageSets/Main/{split}.txt").write_text(stem)
    with pytest.raises(WsodError, match="b.xml"):
        scan_directory(tmp_path)
    assert get_tags(tmp_path, "reader.test_labels=false") == {"a": {"cat": 1}, "b": {}}


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS allows no such name")
def test_scan_reports_a_file_name_that_is_not_utf8(tmp_path):
    write_images(tmp_path, os.fsdecode(b"cat/caf\xe9.jpg"), "dog/a.jpg")
    with pytest.raises(WsodError, match="caf.*is not UTF-8. Rename it"):
        scan_directory(tmp_path)
