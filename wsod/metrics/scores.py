"""AP, precision and recall with their counts and intervals, for one model or as the change between two."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from wsod.metrics.average_precision import match_detections
from wsod.metrics.bootstrap import Bootstrap
from wsod.metrics.intervals import Statistic, estimate_difference, estimate_proportion

HALF_BIAS_IMAGES = 5  # a class in this many images is assumed to be biased by half of its pooling gap

Json = dict[str, Any]


def bootstrap_boxes(
    detections: pd.DataFrame,
    truth: pd.DataFrame,
    image_ids: Sequence[str],
    thresholds: Mapping[str, float],
    ap_form: str,
) -> Bootstrap:
    """Match detections to ground-truth boxes, and resample the images.

    Args:
        detections: Rows of `image_id`, `label`, corners and `score`. Other images' rows are ignored.
        truth: Rows of `image_id`, `label`, corners and `difficult`. Other images' rows are ignored.
        image_ids: The scored images.
        thresholds: The minimum score of each class, for precision and recall.
        ap_form: "11-point" or "area".
    """
    truth = truth[truth["image_id"].isin(image_ids)]
    bootstrap = Bootstrap(image_ids, truth[~truth["difficult"]], thresholds, ap_form)
    bootstrap.add_matches(match_detections(detections[detections["image_id"].isin(image_ids)], truth))
    return bootstrap


def summarize_scores(bootstrap: Bootstrap, excluded_classes: Collection[str] = ()) -> Json:
    """Return the overall and per-class estimates of `bootstrap`, without `excluded_classes`."""
    labels = sorted(bootstrap.classes.keys() - set(excluded_classes))
    classes = {}
    for label in labels:
        statistics = _compute_counting_statistics(bootstrap, [label])
        replicates = bootstrap.classes[label]
        ap = Statistic(replicates.ap, replicates.targets[0], len(bootstrap.image_ids))
        classes[label] = _count_units(bootstrap, [label]) | _estimate_all({"ap": ap, **statistics})
    return {
        "images": len(bootstrap.image_ids),
        **_count_units(bootstrap, labels),
        **_estimate_all(_compute_overall_statistics(bootstrap, labels)),
        "classes": classes,
    }


def summarize_change(before: Bootstrap, after: Bootstrap) -> Json:
    """Return the overall estimates of `before` and `after`, on the same images, and their differences."""
    old_statistics = _compute_overall_statistics(before, sorted(before.classes))
    new_statistics = _compute_overall_statistics(after, sorted(after.classes))
    changes = {}
    for name, old_statistic in old_statistics.items():
        changes[name] = {
            "before": estimate_proportion(old_statistic),
            "after": estimate_proportion(new_statistics[name]),
            "difference": estimate_difference(old_statistic, new_statistics[name]),
        }
    object_count = _count_units(after, sorted(after.classes))["objects"]
    return {"images": len(after.image_ids), "objects": object_count, **changes}


def _estimate_all(statistics: Mapping[str, Statistic]) -> Json:
    return {name: estimate_proportion(statistic) for name, statistic in statistics.items()}


def _count_units(bootstrap: Bootstrap, labels: Sequence[str]) -> Json:
    return {
        "objects": int(bootstrap.sum_classes("targets", labels)[0]),
        "detections": int(bootstrap.sum_classes("detections", labels)[0]),
    }


def _compute_overall_statistics(bootstrap: Bootstrap, labels: Sequence[str]) -> dict[str, Statistic]:
    return {"map": _compute_mean_ap(bootstrap, labels), **_compute_counting_statistics(bootstrap, labels)}


def _compute_counting_statistics(bootstrap: Bootstrap, labels: Sequence[str]) -> dict[str, Statistic]:
    true_positives = bootstrap.sum_classes("true_positives", labels)
    statistics = {}
    for name, denominator in {"precision": "detections", "recall": "targets"}.items():
        counts = bootstrap.sum_classes(denominator, labels)
        statistics[name] = Statistic(_divide(true_positives, counts), counts[0], len(bootstrap.image_ids))
    return statistics


def _compute_mean_ap(bootstrap: Bootstrap, labels: Sequence[str]) -> Statistic:
    """Average over the classes that have a target. Each replicate omits those that it did not draw."""
    targets = bootstrap.sum_classes("targets", labels)
    labels = [label for label in labels if label in bootstrap.target_image_counts]
    if not labels:
        return Statistic(_divide(targets, targets), 0, len(bootstrap.image_ids))
    aps = np.array([bootstrap.classes[label].ap for label in labels])
    mean_aps = _divide(np.nansum(aps, axis=0), (~np.isnan(aps)).sum(axis=0))
    # Resampling cannot vary a class that is in one image, so it understates both variance and bias.
    image_counts = np.array([bootstrap.target_image_counts[label] for label in labels])
    bias_weights = HALF_BIAS_IMAGES / (HALF_BIAS_IMAGES + image_counts)
    return Statistic(
        mean_aps,
        unit_count=targets[0],
        image_count=len(bootstrap.image_ids),
        variance_factor=1 + float(np.mean(1 / image_counts)),
        hidden_bias=max(0, float(np.mean(bias_weights * bootstrap.compute_pooling_gaps(labels)))),
        min_step=float(np.average((len(labels) * image_counts) ** -2.0, weights=image_counts)) ** 0.5,
    )


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return numerators / np.where(denominators, denominators, np.nan)
