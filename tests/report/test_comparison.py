import pandas as pd
import pytest

from tests.report.synthetic_run import write_run
from wsod.graph.presets import load_config
from wsod.metrics.recall import IOU_THRESHOLDS, PROPOSAL_COUNTS
from wsod.report.comparison import build_summary_table, render_comparison


def write_preset_run(directory, annotated=None, **settings):
    """A synthetic run with the node graph that `settings` give, and a recall for the proposals `p2`."""
    run = write_run(directory) if annotated is None else write_run(directory, annotated)
    _, nodes = load_config({"data": str(directory), **settings})
    run.config["nodes"] = {name: node.model_dump(mode="json") for name, node in nodes.items()}
    recall_by_iou = dict.fromkeys(map(str, IOU_THRESHOLDS), 50.0)
    recall = dict.fromkeys(map(str, PROPOSAL_COUNTS), recall_by_iou)
    run.metrics["recall"] = {"p2": recall | {"300": recall_by_iou | {"0.5": 81.0}}}
    return run


@pytest.mark.parametrize("preset", ["fast", "best"])
@pytest.mark.parametrize("has_boxes", [False, True])
def test_comparison_handles_detectors_without_proposals(tmp_path, preset, has_boxes):
    (tmp_path / "boxes.csv").write_text("image,label,x1,y1,x2,y2\ntrain0.jpg,cat,1,1,9,9\n")
    settings = {"boxes": str(tmp_path / "boxes.csv")} if has_boxes else {}
    runs = {preset: write_preset_run(tmp_path, preset=preset, **settings)}
    row = build_summary_table(runs).iloc[0]
    assert row[["mAP", "CorLoc", "tag mAP"]].tolist() == [60.71, 83.33, 78.33]
    assert pd.isna(row["recall of 300 at 0.5"])
    page = render_comparison(runs, "data")
    assert "<td>60.7</td>" in page
    assert "None" not in page


def test_comparison_reports_the_recall_of_the_detectors_proposals(tmp_path):
    runs = {"wsrpn": write_preset_run(tmp_path, preset="wsrpn-cpu")}
    assert build_summary_table(runs)["recall of 300 at 0.5"].tolist() == [81]
    assert "<polyline" in render_comparison(runs, "data")


def test_comparison_without_ground_truth_has_tag_metrics_only(tmp_path):
    page = render_comparison({"fast": write_preset_run(tmp_path, annotated=(), preset="fast")}, "data")
    assert "<h2>Tag AP" in page
    assert "<h2>Box AP" not in page
    assert "<h2>CorLoc" not in page
