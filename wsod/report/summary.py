"""The closing summary of `wsod run`. It reads only JSON, so an up-to-date run returns quickly."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from wsod.artifacts.directories import read_json
from wsod.evaluation import DEFAULT_SAMPLE_SIZE
from wsod.evaluation.descriptions import (
    describe_change,
    describe_estimates,
    describe_narrowing,
    describe_scores,
    format_estimate,
)
from wsod.runtime.shell import format_command
from wsod.runtime.text import pluralize

MAX_WARNINGS = 5


def format_run_summary(display_path: Path, run_directory: Path) -> str:
    """Format the verdict, the metrics, the warnings and the next commands.

    Args:
        display_path: The run directory as the user would type it.
        run_directory: The directory that holds metrics.json.
    """
    metrics = read_json(run_directory / "metrics.json")
    training_images = pluralize(metrics["images"]["train"], "image")
    lines = [
        "",
        f"Verdict: {metrics['verdict']}. {metrics['verdict_reason']} {metrics['verdict_advice']}".rstrip(),
        metrics["verdict_scope"],
        f"Trained on {training_images}. Supervision: {metrics['supervision']}.",
        *_describe_other_metrics(metrics),
        *describe_measurements(metrics),
        *(f"Warning: {warning}" for warning in metrics["warnings"][:MAX_WARNINGS]),
    ]
    omitted_count = len(metrics["warnings"]) - MAX_WARNINGS
    if omitted_count > 0:
        lines.append(f"The report has {pluralize(omitted_count, 'more warning')}.")
    lines.append(f"Report: {display_path / 'report.html'}")
    for purpose, command in suggest_commands(
        display_path, metrics["verdict"], needs_test_annotations(metrics)
    ).items():
        lines.append(f"Next, to {purpose}: {command}")
    return "\n".join(lines)


def _describe_other_metrics(metrics: Mapping[str, Any]) -> Iterator[str]:
    if metrics["corloc"] is not None:
        baseline = metrics["corloc_baselines"]["central_box"]
        coverage = describe_coverage(metrics, "corloc")
        yield f"CorLoc {metrics['corloc']:.1f} on {coverage}. Center-box baseline: {baseline:.1f}."
    if metrics["map"] is None and metrics["tag_map"] is not None:
        scores = metrics.get("tag_metrics")
        tag_map = format_estimate(scores["map"]) if scores else f"{metrics['tag_map']:.1f}"
        coverage = describe_coverage(metrics, "tag_ap")
        yield f"Tag mAP {tag_map} on {coverage}. It measures image classification only."
        if scores and not metrics.get("test_annotations"):
            yield "Parentheses hold 95% intervals."


def describe_measurements(metrics: Mapping[str, Any]) -> list[str]:
    """Return sentences on the box metrics in `metrics`, the contents of metrics.json, with their caveats."""
    lines = []
    test_scores = metrics.get("test_annotations")
    dataset_scores = metrics.get("box_metrics")
    if dataset_scores:
        lines.append(describe_scores(dataset_scores, describe_coverage(metrics, "ap")))
    elif metrics.get("map") is not None:
        lines.append(
            f"Box mAP {metrics['map']:.1f} at IoU 0.5, on the data's boxes. Run again for an interval."
        )
    elif not test_scores:
        lines.append("Box precision, recall and mAP were not measured: they need ground-truth test boxes.")
    if test_scores:
        coverage = (
            f"the test annotations of {test_scores['images']:,} of {test_scores['test_images']:,} test images"
        )
        lines.append(describe_scores(test_scores, coverage))
    if scored := list(filter(None, (dataset_scores, test_scores))):
        largest = max(scored, key=lambda scores: scores["objects"])
        lines += describe_narrowing(largest, metrics["images"]["test"], list(metrics["classes"]))
    lines += describe_estimates(metrics.get("before_training", []))
    if change := metrics.get("previous_model"):
        if "map" in change:
            lines += describe_change(change, f"the previous model ({change['model']})")
        else:
            lines.append(
                f"No annotated test image can compare this model with the previous one ({change['model']})."
            )
    return [*lines, *(f"Warning: {warning}" for warning in metrics.get("annotation_warnings", []))]


def needs_test_annotations(metrics: Mapping[str, Any]) -> bool:
    """Return whether `metrics` has test images, and boxes for few of them."""
    scores = filter(None, (metrics.get("box_metrics"), metrics.get("test_annotations")))
    scored_count = max((entry["images"] for entry in scores), default=0)
    return scored_count < min(metrics["images"].get("test", 0), DEFAULT_SAMPLE_SIZE)


def describe_coverage(metrics: Mapping[str, Any], metric: str) -> str:
    """Name what a metric was measured on, such as "6 of 30 test images and 2 of 3 classes".

    Args:
        metrics: The contents of metrics.json.
        metric: The per-class key: "ap", "corloc" or "tag_ap".
    """
    split = "train" if metric == "corloc" else "test"
    image_count = metrics["images"].get(split, 0)
    scored_count = image_count if metric == "tag_ap" else metrics["scored_images"][split]
    coverage = pluralize(image_count, "training image" if split == "train" else "test image")
    if scored_count < image_count:
        coverage = f"{scored_count:,} of {coverage}"
    values = [class_metrics[metric] for class_metrics in metrics["classes"].values()]
    if None in values:
        coverage += f" and {len(values) - values.count(None):,} of {len(values):,} classes"
    return coverage


def suggest_commands(run_directory: Path, verdict: str, needs_measuring: bool = False) -> dict[str, str]:
    """Return the next commands by purpose, best first.

    Args:
        run_directory: The run directory as the user would type it.
        verdict: The run's verdict.
        needs_measuring: Whether to suggest annotating test images.
    """
    review = {"correct boxes": format_command(["wsod", "review", str(run_directory)])}
    if needs_measuring:
        review["measure box accuracy"] = format_command(["wsod", "review", str(run_directory), "--test"])
    predict_arguments = ["wsod", "predict", str(run_directory / "model"), "NEW_IMAGES", "--to", "boxes.csv"]
    predict = {"detect": format_command(predict_arguments)}
    if verdict == "failed":
        return review
    return predict | review if verdict == "good" else review | predict
