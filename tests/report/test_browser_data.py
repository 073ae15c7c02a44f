"""The data of the report's image browser: outcomes, masks, class maps and size limits."""

import base64
import io

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.report.synthetic_run import (
    BACKGROUND,
    LEFT,
    OBJECTS,
    parse_browser_data,
    write_masks,
    write_run,
)
from wsod import Run
from wsod.report.images import ImageLoader, embed_images
from wsod.report.page import render_report
from wsod.stages.localization.class_maps.model import load_classifier


def read_table(data, name):
    table = pd.DataFrame(data["tables"][name])
    table["image"] = [data["images"]["image_id"][index] for index in table["image"]]
    table["label"] = [data["classes"][index] if index >= 0 else "" for index in table["label"]]
    return table


def render_data(run):
    return parse_browser_data(render_report(run))


def decode_data_uri(data_uri):
    return Image.open(io.BytesIO(base64.b64decode(data_uri.partition(",")[2])))


def test_browser_data_has_the_outcome_of_each_detection_in_every_split(tmp_path):
    detections = read_table(render_data(write_run(tmp_path)), "detections")
    assert detections[["image", "score", "outcome", "is_untagged", "is_detected"]].values.tolist() == [
        ["test0", 0.95, "true positive", 0, 1],
        ["test4", 0.9, "classification error", 1, 1],
        ["test0", 0.85, "duplicate", 0, 1],
        ["test1", 0.8, "true positive", 0, 1],
        ["test4", 0.75, "true positive", 0, 1],
        ["test5", 0.7, "background", 1, 1],
        ["test2", 0.6, "localization error", 0, 1],
        ["test5", 0.2, "true positive", 0, 0],
        ["train0", 0.9, "true positive", 0, 1],
        ["train1", 0.8, "true positive", 0, 1],
        ["train2", 0.1, "background", 0, 0],
        ["train3", 0.7, "true positive", 0, 1],
    ]


def test_browser_data_does_not_evaluate_unchecked_classes_or_unannotated_images(tmp_path):
    run = write_run(tmp_path, annotated=("test0", "test4"), unchecked=[("test4", "cat")])
    detections = read_table(render_data(run), "detections")
    evaluated = detections[detections["outcome"] != ""]
    assert evaluated[["image", "label"]].values.tolist() == [["test0", "cat"]] * 2 + [["test4", "dog"]]
    assert list(detections.query("is_untagged == 1")["image"]) == ["test5"]


def test_browser_data_applies_each_class_threshold(tmp_path):
    run = write_run(tmp_path)
    run.class_thresholds = {"cat": 0.85, "dog": 0.2}
    data = render_data(run)
    assert list(read_table(data, "detections").query("is_detected == 1")["score"]) == [
        0.95,
        0.9,
        0.85,
        0.75,
        0.2,
        0.9,
        0.7,
    ]
    assert [counts["predictions"][-1] for counts in data["evaluations"][0]["classes"]] == [3, 2]


def test_browser_data_omits_the_lowest_scores_beyond_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("wsod.report.outcomes.MAX_LOW_SCORE_DETECTIONS", 1)
    data = render_data(write_run(tmp_path))
    assert data["thresholds"][data["min_level"]] == 0.11
    assert min(data["tables"]["detections"]["score"]) == 0.2


@pytest.mark.parametrize("limit, value", [("MAX_IMAGE_COUNT", 2), ("MAX_ROW_COUNT", 10)])
def test_report_states_how_many_images_exceed_the_size_limits(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(f"wsod.report.browser.{limit}", value)
    page = render_report(write_run(tmp_path))
    assert parse_browser_data(page)["images"]["image_id"] == ["test0", "test1"]
    assert "to bound the page's size: 8 images" in page


def test_embed_images_keeps_incompressible_images_within_the_total_size(tmp_path, monkeypatch):
    monkeypatch.setattr("wsod.report.images.MAX_TOTAL_CHARACTERS", 20_000)
    run = write_run(tmp_path)
    noise = np.random.default_rng(0).integers(0, 2, (30, 40, 3), np.uint8) * 255
    for path in run.images["path"]:
        Image.fromarray(noise).resize((400, 300), Image.Resampling.NEAREST).save(path)
    data_uris = embed_images(ImageLoader(run), run.images.index, detailed_ids={"test0"})
    assert data_uris.keys() == OBJECTS.keys()
    assert len(data_uris.pop("test0")) > 2000 >= max(map(len, data_uris.values()))


def test_browser_data_has_the_masks_of_every_table_and_no_private_ones(tmp_path):
    run = write_run(tmp_path, private=["train1"])
    write_masks(
        run, "instances", [("train0", "cat", BACKGROUND), ("train0", "cat", None), ("train1", "cat", LEFT)]
    )
    write_masks(run, "segments", [("test0", None, BACKGROUND)])
    outline = "M75 67 75 82 87 82 87 67Z"
    assert read_table(render_data(run), "masks")[["image", "label", "table", "outline"]].values.tolist() == [
        ["train0", "cat", "instances", outline],
        ["train0", "cat", "instances", ""],
        ["test0", "", "segments", outline],
    ]


def test_browser_data_limits_masks_to_whole_images(tmp_path, monkeypatch):
    monkeypatch.setattr("wsod.report.masks.MAX_TOTAL_CHARACTERS", 250)
    run = write_run(tmp_path)
    write_masks(
        run, "instances", [(image_id, "cat", LEFT) for image_id in ("train0", "train1") for _ in range(2)]
    )
    assert list(read_table(render_data(run), "masks")["image"]) == ["train0"] * 2


def test_pipeline_report_has_the_class_maps_that_training_used(finished_project):
    run = Run(finished_project.run_dir)
    class_maps = read_table(parse_browser_data((run.directory / "report.html").read_text()), "class_maps")
    tags = run.table("tags")
    training_tags = tags[tags["image_id"].map(run.images["split"]) == "train"]
    assert sorted(class_maps[["image", "label"]].values.tolist()) == sorted(
        training_tags[["image_id", "label"]].values.tolist()
    )

    classifier = load_classifier(run.directory / "class_maps", "cpu")
    for image_id, rows in class_maps.groupby("image"):
        class_ids = np.searchsorted(run.classes, rows["label"])
        expected_maps = classifier.predict_masks(run.features(image_id)[0], class_ids).transpose(2, 0, 1)
        for data_uri, expected_map in zip(rows["data_uri"], expected_maps, strict=True):
            colors = cv2.applyColorMap((255 * expected_map).astype(np.uint8), cv2.COLORMAP_INFERNO)
            luminance = np.asarray(decode_data_uri(data_uri).convert("L"), float)
            np.testing.assert_allclose(luminance, cv2.cvtColor(colors, cv2.COLOR_BGR2GRAY), atol=60)
