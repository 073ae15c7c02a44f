"""A run's detections, evaluated against tags and, where it has them, against boxes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from wsod.artifacts.directories import BOX_TABLE_FILE
from wsod.artifacts.tables import iter_class_batches
from wsod.errors import WsodError
from wsod.evaluation.ground_truth import GroundTruth, read_dataset_truth, read_unchecked, select_ground_truth
from wsod.graph.finished_run import Run
from wsod.metrics.average_precision import match_detections, match_tags
from wsod.metrics.summary import drop_unchecked
from wsod.report.charts import Chart, build_precision_recall_chart
from wsod.report.errors import DetectionErrors, analyze_box_errors, analyze_tag_errors
from wsod.report.thresholds import count_at_thresholds, list_thresholds, reaches_default_threshold
from wsod.runtime.text import pluralize


class ThresholdCounts(NamedTuple):
    """One class's counts at each of `list_thresholds`, and last at its default threshold."""

    predictions: np.ndarray
    true_positives: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    """Its `unit` is "box" or "tag". A tag evaluation measures image classification, never box quality."""

    unit: str
    split: str
    source: str  # of the ground truth
    image_ids: pd.Index
    targets: pd.DataFrame  # the ground-truth boxes or tags of those images
    target_counts: pd.Series  # ground-truth objects or tags, by class
    matches: pd.DataFrame  # the predictions that reach the default threshold, with `true_positive`
    errors: DetectionErrors
    curves: dict[str, Chart]
    threshold_counts: dict[str, ThresholdCounts]
    unchecked: pd.DataFrame  # the classes that were not checked in an image

    def describe_images(self) -> str:
        """Return the number and split of the evaluated images, such as "6 test images"."""
        return pluralize(len(self.image_ids), "test image" if self.split == "test" else "training image")

    @cached_property
    def unchecked_counts(self) -> pd.Series:
        """By class, the number of images in which it was not checked."""
        return self.unchecked["label"].value_counts()

    def compute_precision(self, label: str | None = None) -> float | None:
        """Return the precision in percent of class `label`, or of all classes. None where it is undefined."""
        true_positives = self._select_true_positives(label)
        if true_positives.empty or not self._count_targets(label):
            return None
        if label is not None and self.is_always_tagged(label):
            return None
        return 100 * true_positives.mean()

    def compute_recall(self, label: str | None = None) -> float | None:
        """Return the recall in percent of class `label`, or of all classes. None without a target."""
        target_count = self._count_targets(label)
        return 100 * self._select_true_positives(label).sum() / target_count if target_count else None

    def is_always_tagged(self, label: str) -> bool:
        """Whether tag `label` is on every checked image, which makes its tag precision 100 for any model."""
        checked_count = len(self.image_ids) - self.unchecked_counts.get(label, 0)
        return self.unit == "tag" and self._count_targets(label) == checked_count

    def _select_true_positives(self, label: str | None) -> pd.Series:
        true_positives = self.matches["true_positive"]
        return true_positives if label is None else true_positives[self.matches["label"] == label]

    def _count_targets(self, label: str | None) -> int:
        return self.target_counts.sum() if label is None else self.target_counts.get(label, 0)


def evaluate_tags(run: Run) -> Evaluation:
    """Evaluate the tags that `run` predicts for its test images, or else for its training images."""
    split = "test" if (run.images["split"] == "test").any() else "train"
    image_ids = list(run.images.index[run.images["split"] == split])
    tags = GroundTruth("tags", image_ids, run.table("tags"), read_unchecked(run))
    return _evaluate_split(run, "tag", split, tags, match_tags, analyze_tag_errors)


def evaluate_boxes(run: Run) -> Evaluation | None:
    """Evaluate `run` on its data's test boxes or on its test annotations. None if it has neither."""
    try:
        ground_truth = select_ground_truth(run)
    except WsodError:  # The annotation file is invalid, which the metrics' `annotation_warnings` state.
        ground_truth = read_dataset_truth(run)
    if ground_truth is None:
        return None
    return _evaluate_split(run, "box", "test", ground_truth, match_detections, analyze_box_errors)


def _evaluate_split(
    run: Run,
    unit: str,
    split: str,
    ground_truth: GroundTruth,
    match: Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame],
    analyze_errors: Callable[[pd.DataFrame, pd.DataFrame], DetectionErrors],
) -> Evaluation:
    image_ids = pd.Index(ground_truth.image_ids)
    targets = ground_truth.truth[ground_truth.truth["image_id"].isin(image_ids)]
    counted_targets = targets[~targets["difficult"]] if unit == "box" else targets
    target_counts = counted_targets["label"].value_counts()
    unchecked = ground_truth.unchecked[ground_truth.unchecked["image_id"].isin(image_ids)]
    thresholds = list_thresholds(run.threshold)
    threshold_counts = {}
    match_parts = []
    curves = {}
    # In groups of classes, because only the curves need the many detections below the threshold.
    for group in iter_class_batches(
        run.directory / ("detections" if split == "test" else "candidates") / BOX_TABLE_FILE
    ):
        detections = group.to_pandas()
        detections = drop_unchecked(detections[detections["image_id"].isin(image_ids)], unchecked)
        matches = match(detections, targets)
        matches["is_detected"] = reaches_default_threshold(run, matches)
        for label, rows in matches.groupby("label"):
            true_positives = rows["true_positive"].to_numpy()
            threshold_counts[label] = ThresholdCounts(
                _count_matches(rows, thresholds), _count_matches(rows[true_positives], thresholds)
            )
            if label in target_counts:
                curves[label] = build_precision_recall_chart(unit, true_positives, target_counts[label])
        match_parts.append(matches[matches["is_detected"]])
    matches = pd.concat(match_parts, ignore_index=True)
    errors = analyze_errors(matches, targets)
    return Evaluation(
        unit,
        split,
        ground_truth.source,
        image_ids,
        targets,
        target_counts,
        matches,
        errors,
        curves,
        threshold_counts,
        unchecked,
    )


def _count_matches(matches: pd.DataFrame, thresholds: np.ndarray) -> np.ndarray:
    return np.append(count_at_thresholds(matches["score"], thresholds), matches["is_detected"].sum())
