"""The setting `boxes`: what reaches training, what stays cached, and what the run says."""

import json

import pandas as pd
import pytest

from wsod import Run
from wsod.errors import WsodError
from wsod.graph.presets import load_config

ANNOTATED_IDS = {"trainval0000", "trainval0001", "trainval0002"}
BOX_COLUMNS = ["image_id", "label", "x1", "y1", "x2", "y2"]


def use_box_rows(project, rows, directory):
    rows.to_csv(directory / "boxes.csv", index=False)
    return project.with_overrides(boxes=str(directory / "boxes.csv"))


def test_boxes_retrain_only_the_nodes_that_read_them(tags_only_project):
    pending = set(tags_only_project.with_overrides(boxes="all").count_pending_artifacts())
    assert "student" in pending
    assert not pending & {"features", "detector", "from_tags"}


def test_moved_box_retrains_and_row_order_does_not(box_supervised_project, tmp_path):
    rows = pd.read_csv(box_supervised_project.settings["boxes"])
    assert (
        "student" not in use_box_rows(box_supervised_project, rows[::-1], tmp_path).count_pending_artifacts()
    )
    assert (
        "student"
        in use_box_rows(
            box_supervised_project, rows.assign(x1=rows["x1"] + 1), tmp_path
        ).count_pending_artifacts()
    )


def test_boxes_of_a_test_image_are_excluded(box_supervised_project):
    assert set(box_supervised_project.read_table("given_boxes.parquet")["image_id"]) == ANNOTATED_IDS


def test_boxes_all_selects_exactly_the_training_images(tags_only_project, tmp_path):
    project = tags_only_project.copy_to(tmp_path / "all").with_overrides(boxes="all")
    planner = project.create_planner()
    planner.save_plan()
    annotations = pd.read_parquet(project.out / planner.plan.tables["given_boxes"])
    assert set(annotations["image_id"]) == {f"trainval{number:04d}" for number in range(10)}


def test_run_without_boxes_has_no_given_boxes_table(tags_only_project):
    assert not (tags_only_project.run_dir / "given_boxes.parquet").exists()
    assert Run(tags_only_project.run_dir).metrics["supervision"] == "tags"


def test_metrics_model_and_report_state_the_supervision(box_supervised_project):
    supervision = "tags and the boxes of 3 images"
    assert Run(box_supervised_project.run_dir).metrics["supervision"] == supervision
    assert (
        json.loads((box_supervised_project.run_dir / "model/model.json").read_text())["supervision"]
        == supervision
    )
    assert supervision in (box_supervised_project.run_dir / "report.html").read_text()


def test_annotations_replace_pseudo_labels(box_supervised_project):
    labels = box_supervised_project.read_table("pseudo_labels")
    annotations = box_supervised_project.read_table("given_boxes.parquet").dropna()
    assert (
        labels.loc[labels["image_id"].isin(ANNOTATED_IDS), BOX_COLUMNS].values.tolist()
        == annotations[BOX_COLUMNS].values.tolist()
    )


def test_corloc_excludes_annotated_images(tags_only_project, tmp_path):
    assert (
        tags_only_project.copy_to(tmp_path / "all")
        .with_overrides(boxes="all")
        .run_in_process()
        .metrics["corloc"]
        is None
    )


def test_annotated_images_are_last_in_the_queue(box_supervised_project):
    assert set(box_supervised_project.read_table("review.parquet")["image_id"][-3:]) == ANNOTATED_IDS


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "trainval9999"}, "trainval9999"),
        ({"label": "flowr"}, "flower"),
        ({"x1": 5000, "x2": 5100}, "outside"),
        ({"image": "test0001", "x1": 1, "y1": 1, "x2": 9, "y2": 9}, "no box of a training image"),
    ],
)
def test_invalid_box_file_is_refused(tags_only_project, ground_truth_rows, tmp_path, change, message):
    rows = ground_truth_rows[ground_truth_rows["image"] == "trainval0000"].assign(**change)
    with pytest.raises(WsodError, match=message):
        use_box_rows(tags_only_project, rows, tmp_path).count_pending_artifacts()


def test_preset_without_box_support_lists_those_with_it():
    with pytest.raises(WsodError, match="Choose one of best, .*fast"):
        load_config({"preset": "wsrpn", "boxes": "all"})
