"""Sentences about scores and their intervals. They need no array library, so a summary prints at once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wsod.runtime.text import format_truncated_list, pluralize

METRIC_NAMES = {"map": "mAP", "precision": "precision", "recall": "recall"}
MIN_CLASS_OBJECTS = 5  # with fewer, a class's AP tends to be too high
MAX_ESTIMATES_SHOWN = 3

Json = Mapping[str, Any]


def format_estimate(estimate: Json | None, signed: bool = False) -> str:
    """Format `estimate` as `69.2 (58.1 to 79.0)`, with a sign on each number if `signed`."""
    if estimate is None:
        return "undefined"
    value, low, high = (
        format(estimate[key], "+.1f" if signed else ".1f") for key in ("value", "low", "high")
    )
    return f"{value} ({low} to {high})"


def describe_scores(scores: Json, coverage: str) -> str:
    """State the overall `scores`, which were measured on what `coverage` names."""
    return (
        f"Box mAP {format_estimate(scores['map'])} at IoU 0.5, on {coverage}, with "
        f"{pluralize(scores['objects'], 'object')}. "
        f"Precision {format_estimate(scores['precision'])}, recall {format_estimate(scores['recall'])}."
    )


def describe_narrowing(scores: Json, test_image_count: int, classes: Sequence[str]) -> Iterator[str]:
    """Say what would narrow the intervals.

    Args:
        scores: The scores on test images.
        test_image_count: The number of test images, annotated or not.
        classes: The model's classes.
    """
    scored_count = scores["images"]
    # The width falls with the square root of the number of images.
    target_count = min(4 * scored_count, test_image_count)
    if scores["map"] and target_count > scored_count:
        width = scores["map"]["high"] - scores["map"]["low"]
        new_width = width * (scored_count / target_count) ** 0.5
        advice = (
            f"Boxes for {pluralize(target_count - scored_count, 'more test image')} would narrow that of "
            f"mAP from {width:.0f} to about {new_width:.0f} points."
        )
    else:
        advice = f"Halving their width would take about {4 * scored_count:,} test images with boxes."
    yield f"Parentheses hold 95% intervals. {advice}"
    object_counts = {label: scores["classes"].get(label, {}).get("objects", 0) for label in classes}
    if absent := [label for label, count in object_counts.items() if not count]:
        names = format_truncated_list(absent)
        yield f"mAP omits {pluralize(len(absent), 'class')} with no object there: {names}."
    if rare := [label for label, count in object_counts.items() if 0 < count < MIN_CLASS_OBJECTS]:
        yield (
            f"AP tends to be too high with fewer than {MIN_CLASS_OBJECTS} objects, as for "
            f"{format_truncated_list(rare)}. Quote the interval."
        )


def describe_estimates(estimates: Sequence[Json]) -> Iterator[str]:
    """State the latest before-training `estimates`, and why they are no test result."""
    for scores in estimates[-MAX_ESTIMATES_SHOWN:]:
        model = "this model" if scores["model"] == "model" else f"the earlier model {scores['model']}"
        coverage = f"{pluralize(scores['images'], 'annotated training image')} whose boxes it had not seen"
        yield f"Before-training estimate for {model}: {describe_scores(scores, coverage)}"
    if estimates:
        yield (
            "A before-training estimate is not a test result: the review queue is not a random sample, the "
            "model knew those images' tags, and corrections start from its boxes."
        )


def describe_change(change: Json, baseline: str) -> Iterator[str]:
    """State the paired `change` of each metric against the model that `baseline` names."""
    yield (
        f"Against {baseline}, on the same {pluralize(change['images'], 'test image')} with "
        f"{pluralize(change['objects'], 'object')} ({change['ground_truth']}):"
    )
    for key, name in METRIC_NAMES.items():
        before, after = (
            f"{estimate['value']:.1f}" if estimate else "undefined"
            for estimate in (change[key]["before"], change[key]["after"])
        )
        difference = change[key]["difference"]
        conclusion = (
            f", {format_estimate(difference, signed=True)}: {_classify_difference(difference)}"
            if difference
            else ""
        )
        yield f"  {name} {before} to {after}{conclusion}"
    if change["omitted_classes"]:
        names = format_truncated_list(change["omitted_classes"])
        yield f"  Not compared, since only one model has them: {names}."


def _classify_difference(difference: Json) -> str:
    if difference["low"] > 0:
        return "better"
    return "worse" if difference["high"] < 0 else "no clear change"
