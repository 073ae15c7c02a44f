"""Every label source is used or reported, and wsod's own output is never read as one."""

import json
import re

import pytest
from PIL import Image

from tests.data.layouts import (
    get_boxes,
    get_notes,
    get_tagged_images,
    get_tags,
    make_image,
    scan_directory,
    write_files,
)
from wsod.config.schema import Config
from wsod.data.dataset.loading import read_dataset
from wsod.data.output_markers import DRAWING_MARKER, write_export_marker
from wsod.errors import WsodError

TAGS = "image,tags\na.jpg,cat\nb.jpg,dog\n"
EXPECTED_TAGS = {"a.jpg": ["cat"], "b.jpg": ["dog"]}
PREDICTIONS = "image_id,label,x1,y1,x2,y2,score\na.jpg,dog,1,1,9,9,0.9\n"


def write_yolo_export(directory, name="a"):
    description = "train: images/train\nval: images/train\nnc: 1\nnames:\n- dog\n"
    files = {"data.yaml": description, f"labels/train/{name}.txt": "0 0.5 0.5 0.2 0.2\n"}
    return write_files(directory, f"images/train/{name}.jpg", files)


def test_merge_sources_reports_both_sources_that_disagree(tmp_path):
    write_files(tmp_path, "a.jpg b.jpg", {"tags.csv": TAGS, "tags_old.csv": TAGS.replace("dog", "fox")})
    with pytest.raises(WsodError, match=r"(?s)b.jpg.*dog.*labels=tags.csv.*fox.*labels=tags_old.csv"):
        scan_directory(tmp_path)
    assert get_tagged_images(tmp_path, "reader.labels=tags.csv") == EXPECTED_TAGS
    assert "tags_old.csv" in get_notes(tmp_path, "reader.labels=tags.csv")
    assert get_tagged_images(tmp_path, "reader.labels=[tags.csv,tags_old.csv]")["b.jpg"] == ["dog", "fox"]


def test_merge_sources_reports_label_directories_that_disagree(tmp_path):
    files = {"classes.txt": "cat", "labels/a.txt": "0 .5 .5 .2 .2", "labels_old/a.txt": "0 .3 .3 .2 .2"}
    with pytest.raises(WsodError, match="reader.labels=labels_old"):
        scan_directory(write_files(tmp_path, "images/a.jpg", files))
    assert get_boxes(tmp_path, "reader.labels=labels") == [("cat", 40, 32, 60, 48)]


def test_merge_sources_counts_each_box_once_when_sources_agree(tmp_path):
    boxes = "image,label,x1,y1,x2,y2\na.jpg,cat,1,1,9,9\n"
    write_files(tmp_path, "a.jpg b.jpg", {"tags.csv": TAGS, "boxes.csv": boxes, "boxes - Copy.csv": boxes})
    assert get_tags(tmp_path) == {"a.jpg": {"cat": 1}, "b.jpg": {"dog": None}}
    assert get_boxes(tmp_path) == [("cat", 1, 1, 9, 9)]


def test_scan_reports_an_unreadable_table_beside_a_valid_one(tmp_path):
    write_files(tmp_path, "a.jpg b.jpg c.jpg", {"train.csv": TAGS})
    (tmp_path / "val.csv").write_bytes("image,tags\nc.jpg,café".encode("cp1252"))
    with pytest.raises(WsodError, match="val.csv is not UTF-8"):
        scan_directory(tmp_path)


@pytest.mark.parametrize("test_table", ["image\nc.jpg", "image,tags\nc.jpg,", "image,width\nc.jpg,100"])
def test_merge_sources_leaves_test_images_with_withheld_tags_untagged(tmp_path, test_table):
    files = {"train.csv": TAGS, "test.csv": test_table, "sample_submission.csv": "image,tags\nc.jpg,cat"}
    assert get_tagged_images(write_files(tmp_path, "a.jpg b.jpg c.jpg", files)) == EXPECTED_TAGS | {
        "c.jpg": None
    }


def test_scan_skips_an_unreadable_untagged_image(tmp_path):
    write_files(tmp_path, "a.jpg b.jpg", {"tags.csv": TAGS, "c.jpg": "not an image"})
    assert "Skipped 1 untagged image" in get_notes(tmp_path)


def test_scan_does_not_read_a_detection_table_as_labels(tmp_path):
    write_files(tmp_path, "a.jpg b.jpg", {"boxes.csv": PREDICTIONS})
    for data in (tmp_path, tmp_path / "boxes.csv"):
        with pytest.raises(WsodError, match="it holds detections"):
            scan_directory(data)
    write_files(tmp_path, "", {"tags.csv": TAGS})
    assert get_tagged_images(tmp_path) == EXPECTED_TAGS and get_boxes(tmp_path) == []


def test_scan_ignores_an_export_inside_the_data_directory(tmp_path):
    write_yolo_export(write_files(tmp_path, "cat/a.jpg dog/b.jpg") / "yolo", "cat_a")
    write_export_marker(tmp_path / "yolo")
    assert get_tagged_images(tmp_path) == {"cat/a.jpg": ["cat"], "dog/b.jpg": ["dog"]}


def test_scan_of_an_export_keeps_tags_and_only_user_boxes(tmp_path):
    write_yolo_export(write_yolo_export(tmp_path), "b")
    write_files(
        tmp_path, "", {"sources.csv": "file,image_id,split,source\nimages/train/b.jpg,b.jpg,train,user"}
    )
    write_export_marker(tmp_path)
    assert get_tags(tmp_path) == {"images/train/a.jpg": {"dog": None}, "images/train/b.jpg": {"dog": 1}}
    assert len(get_boxes(tmp_path)) == 1


def test_scan_ignores_rendered_images_and_run_directories(tmp_path):
    files = {"out/fast/metrics.json": "{}", "out/fast/report.html": "", "boxes.json": json.dumps([])}
    write_files(tmp_path, "cat/a.jpg dog/b.jpg drawn/cat/a.jpg.boxes.jpg out/fast/sample.png", files)
    Image.open(make_image(tmp_path / "shown/a.jpg")).save(tmp_path / "shown/a.jpg", comment=DRAWING_MARKER)
    assert get_tagged_images(tmp_path) == {"cat/a.jpg": ["cat"], "dog/b.jpg": ["dog"]}


def test_select_trusted_sources_prefers_user_labels_to_predictions(tmp_path):
    write_files(tmp_path, "a.jpg b.jpg", {"tags.csv": TAGS, "runs/predict/labels/a.txt": "3 .5 .5 .2 .2 .87"})
    assert get_tagged_images(tmp_path) == EXPECTED_TAGS
    assert re.search(r"Not read \(.*model.*\): runs/predict/labels/a.txt", get_notes(tmp_path))


def test_read_dataset_excludes_the_boxes_file_from_ground_truth(tmp_path):
    write_files(tmp_path, "cat/a.jpg dog/b.jpg", {"few.csv": "image,label,x1,y1,x2,y2\na.jpg,cat,1,1,9,9"})
    annotations = read_dataset(tmp_path, Config(boxes=str(tmp_path / "few.csv"))).annotations
    assert [(*annotation.tags, *annotation.boxes) for annotation in annotations.values()] == [
        ("cat",),
        ("dog",),
    ]
