"""Several runs side by side, in tables laid out as the papers' are."""

from collections.abc import Mapping

import pandas as pd

from wsod.graph.finished_run import Run
from wsod.report.charts import build_recall_charts
from wsod.report.page import render_template

RECALL_COLUMNS = [(count, iou) for count in ("300", "2000") for iou in ("0.5", "0.7")]
CLASS_TABLES = {
    "ap": "Box AP at IoU 0.5 on the test images",
    "corloc": "CorLoc on the training images",
    "tag_ap": "Tag AP on the test images (image classification)",
}


def build_summary_table(runs: Mapping[str, Run]) -> pd.DataFrame:
    """Build one row for each of `runs`, keyed by variant name. A metric that was not measured is NaN."""
    table = pd.DataFrame(
        {
            "variant": name,
            "supervision": run.metrics["supervision"],
            **{
                f"recall of {count} at {iou}": _get_proposal_recall(run).get(count, {}).get(iou)
                for count, iou in RECALL_COLUMNS
            },
            **_get_map_columns(run),
            "CorLoc": run.metrics["corloc"],
            "tag mAP": run.metrics["tag_map"],
            "minutes": round(sum(run.seconds.values()) / 60, 1),
        }
        for name, run in runs.items()
    )
    return table.astype(dict.fromkeys(table.columns.drop(["variant", "supervision"]), float))


def render_comparison(runs: Mapping[str, Run], data: str) -> str:
    """Render comparison.html for `runs`, keyed by variant name, which were trained on the data set `data`."""
    tables = {"Summary": build_summary_table(runs)}
    for metric, title in CLASS_TABLES.items():
        table = _build_class_table(runs, metric)
        if table.iloc[:, 1:].notna().any(axis=None):
            tables[title] = table
    recall: dict[str, dict] = {}
    for name, run in runs.items():
        if _get_proposal_recall(run) not in recall.values():  # variants with equal proposals share a line
            recall[name] = _get_proposal_recall(run)
    return render_template("comparison", data=data, tables=tables, recall_charts=build_recall_charts(recall))


def _get_map_columns(run: Run) -> dict[str, float | None]:
    """Return the mAP of `run` on the data's boxes, or else on the test annotations, with its interval."""
    scores = run.metrics.get("box_metrics") or run.metrics.get("test_annotations") or {}
    estimate = scores.get("map") or {}
    return {
        "mAP": estimate.get("value", run.metrics["map"]),
        "mAP low": estimate.get("low"),
        "mAP high": estimate.get("high"),
    }


def _build_class_table(runs: Mapping[str, Run], metric: str) -> pd.DataFrame:
    rows = {
        name: {label: class_metrics[metric] for label, class_metrics in run.metrics["classes"].items()}
        for name, run in runs.items()
    }
    table = pd.DataFrame(rows, dtype=float).T
    table.insert(table.shape[1], "mean", table.mean(axis=1), allow_duplicates=True)
    return table.reset_index(names="variant", allow_duplicates=True)


def _get_proposal_recall(run: Run) -> dict[str, dict[str, float]]:
    """Return the recall of the detector's input proposals in `run`. Empty for a proposal-free head."""
    proposal_node = run.config["nodes"]["detections"]["inputs"].get("proposals")
    return run.metrics["recall"].get(proposal_node, {})
