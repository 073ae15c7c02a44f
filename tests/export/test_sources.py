"""The source (user or model) of exported boxes, and the protection of the user's files."""

import json
from xml.etree import ElementTree

import pandas as pd
import pytest
from PIL import Image

from tests.synthetic_run import QUEUE, write_synthetic_run
from wsod.commands.show import show_image
from wsod.data.annotations.dataframes import write_dataframe
from wsod.data.output_files import check_replaceable
from wsod.errors import WsodError
from wsod.export.run_export import export_run
from wsod.export.writers import DATASET_WRITERS

CORRECTIONS = "image,label,x1,y1,x2,y2\na.jpg,dog,1,2,31,42\n'=c.png,,,,,\n"


@pytest.fixture
def run(tmp_path):
    return write_synthetic_run(tmp_path)


def export_coco_boxes(run, output_path, **options):
    """Export `run` to `output_path` with `options`, and return (label, source, score) tuples by file."""
    export_run(run, "coco", output_path, **options)
    coco = json.loads((output_path / "annotations.json").read_text())
    return {
        image["file_name"]: [
            (run.classes[box["category_id"] - 1], box["source"], box.get("score"))
            for box in coco["annotations"]
            if box["image_id"] == image["id"]
        ]
        for image in coco["images"]
    }


def test_export_gives_an_untagged_image_its_predictions_above_the_threshold(run, tmp_path):
    assert export_coco_boxes(run, tmp_path / "e")["new.jpg"] == [("dog", "model", 0.7)]


def test_export_prefers_corrections_to_predictions(run, tmp_path):
    (run.directory / "corrections.csv").write_text(CORRECTIONS)
    boxes_by_file = export_coco_boxes(run, tmp_path / "e")
    assert (boxes_by_file["a.jpg"], boxes_by_file["_c.jpg"]) == ([("dog", "user", None)], [])


def test_export_prefers_training_annotations_to_predictions(tmp_path):
    run = write_synthetic_run(
        tmp_path, box_annotations=[("a.jpg", "dog", 1, 2, 31, 42), ("new.jpg", *[None] * 5)]
    )
    boxes_by_file = export_coco_boxes(run, tmp_path / "e", threshold=0.95)
    assert (boxes_by_file["a.jpg"], boxes_by_file["new.jpg"]) == ([("dog", "user", None)], [])


@pytest.mark.parametrize("format_name", DATASET_WRITERS)
def test_every_format_records_the_source_of_each_image(run, tmp_path, format_name):
    (run.directory / "corrections.csv").write_text(CORRECTIONS)
    export_run(run, format_name, tmp_path / "e")
    sources = pd.read_csv(tmp_path / "e" / "sources.csv")
    assert list(sources.query("source == 'user'").file) == ["a.jpg", "_c.jpg"] and len(sources) == 5


def test_annotation_tool_exports_mark_predictions_natively(run, tmp_path):
    (run.directory / "corrections.csv").write_text(CORRECTIONS)
    for format_name in ("cvat", "label-studio"):
        export_run(run, format_name, tmp_path / format_name)
    boxes = ElementTree.parse(tmp_path / "cvat" / "annotations.xml").iter("box")
    assert [box.get("source") for box in boxes] == ["manual", "auto", "auto", "auto"]
    tasks = json.loads((tmp_path / "label-studio" / "tasks.json").read_text())
    assert ["annotations" in task for task in tasks] == [True, False, True, False, False]


@pytest.mark.parametrize(
    ("threshold", "scores"),
    [
        (None, [0.9, 0.6, 0.4, 0.8, 0.7, 0.8]),
        (0.75, [0.9, 0.8, 0.8]),
        (0.1, [0.9, 0.6, 0.3, 0.4, 0.8, 0.7, 0.2, 0.8]),
    ],
)
def test_export_filters_predictions_by_threshold(run, tmp_path, threshold, scores):
    boxes_by_file = export_coco_boxes(run, tmp_path / "e", threshold=threshold)
    assert [score for boxes in boxes_by_file.values() for *_, score in boxes] == scores


def test_export_keeps_only_user_boxes_of_a_failed_class(tmp_path):
    run = write_synthetic_run(tmp_path, failed_classes=["dog"])
    (run.directory / "corrections.csv").write_text(CORRECTIONS)
    boxes_by_file = export_coco_boxes(run, tmp_path / "e")
    assert [box for boxes in boxes_by_file.values() for box in boxes if box[0] == "dog"] == [
        ("dog", "user", None)
    ]


def test_queue_export_sorts_by_priority_with_annotated_images_last(run, tmp_path):
    (run.directory / "corrections.csv").write_text("image,label,x1,y1,x2,y2\nnew.jpg,,,,,\n")
    export_run(run, "label-studio", tmp_path / "e", queue=2)
    tasks = [task["data"] for task in json.loads((tmp_path / "e" / "tasks.json").read_text())]
    assert [task["image_id"] for task in tasks] == [QUEUE[0], QUEUE[2], "new.jpg"]
    assert tasks == sorted(tasks, key=lambda task: task["image"])


def test_export_and_show_reject_a_resized_image(run, tmp_path):
    Image.new("RGB", (200, 150)).save(run.get_image_record("a.jpg").path)
    with pytest.raises(WsodError, match="was 400 × 300 pixels in the run, and is now 200 × 150"):
        export_run(run, "yolo", tmp_path / "e")
    with pytest.raises(WsodError, match="is now 200 × 150"):
        show_image(run.directory, "a.jpg", None)
    assert not (tmp_path / "e").exists()


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp"])
def test_show_marks_its_output_and_may_replace_it(run, tmp_path, suffix):
    output_path = tmp_path / f"shown{suffix}"
    for image_id in ("a.jpg", "new.jpg"):
        show_image(run.directory, image_id, output_path)
    info = Image.open(output_path).info
    assert info.get("comment", info.get("xmp")) in ("wsod", b"wsod")


def test_show_replaces_a_user_file_only_with_force(run, tmp_path):
    user_path = tmp_path / "mine.jpg"
    Image.new("RGB", (3, 3)).save(user_path)
    with pytest.raises(WsodError, match="wsod did not write it"):
        show_image(run.directory, "a.jpg", user_path)
    assert Image.open(user_path).size == (3, 3)
    show_image(run.directory, "a.jpg", user_path, force=True)
    assert Image.open(user_path).size != (3, 3)


def test_check_replaceable_rejects_an_edited_output(tmp_path):
    table = tmp_path / "boxes.csv"
    write_dataframe(pd.DataFrame({"label": ["cat"]}), table)
    check_replaceable([table])
    table.write_text(table.read_text().replace("cat", "dog"))
    with pytest.raises(WsodError, match="has been changed since"):
        check_replaceable([table])
