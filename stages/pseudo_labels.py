"""Select pseudo-labels from detections, using only the image tags."""

from collections.abc import Iterable, Sequence

import numpy as np

from wsod.values import Boxes

THRESHOLD_STEPS = 10_000  # candidate thresholds are evenly spaced from 0 to 1
MIN_RELATIVE_F1 = 0.97
# An image's additional instances often score only this fraction of the median top box.
ADDITIONAL_INSTANCE_SCORE_RATIO = 1 / 3


def _mark_top_boxes(boxes: Boxes) -> np.ndarray:
    _, first_indices = np.unique(np.asarray(boxes.labels), return_index=True)
    is_top = np.zeros(len(boxes), bool)
    is_top[first_indices] = True
    return is_top


def select_top_box_per_class(boxes: Boxes) -> Boxes:
    """Select the first box of each class from `boxes`, which are sorted by descending score."""
    return boxes[_mark_top_boxes(boxes)]


def compute_best_scores(detections: Sequence[Boxes], classes: Sequence[str]) -> np.ndarray:
    """Return the (N, K) top score of each of the sorted `classes` in N images' `detections`, or 0."""
    best_scores = np.zeros((len(detections), len(classes)), np.float32)
    for index, boxes in enumerate(detections):
        np.maximum.at(best_scores[index], boxes.get_class_ids(classes), boxes.scores)
    return best_scores


def compute_typical_scores(best_scores: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """Return each class's median of the nonzero (N, K) `best_scores` where `tags` is true, or 1."""
    return np.ma.median(np.ma.masked_equal(best_scores * tags, 0), axis=0).filled(1)


def select_pseudo_labels(
    boxes: Boxes, tags: np.ndarray, threshold: float | np.ndarray, unchecked: np.ndarray | None = None
) -> Boxes:
    """Select the top box of each tagged class, and every other box of such a class that is confident.

    Args:
        boxes: One image's detections, sorted by descending score.
        tags: The names of its tagged classes.
        threshold: The minimum score of a confident box, or one for each of `boxes`.
        unchecked: The names of classes whose absence was not verified. Their confident boxes are selected.
    """
    labels = np.asarray(boxes.labels)
    is_confident = boxes.scores >= threshold
    is_selected = (_mark_top_boxes(boxes) | is_confident) & np.isin(labels, tags)
    if unchecked is not None:
        is_selected |= is_confident & np.isin(labels, unchecked)
    return boxes[is_selected]


def select_score_threshold(top_boxes: Iterable[Boxes], tags: Sequence[np.ndarray]) -> float:
    """Select a score threshold at which the top boxes predict the tags with nearly the maximum F1.

    Args:
        top_boxes: For each image, the top box of each class.
        tags: For each image, the names of its tagged classes.

    Returns:
        A threshold in [0, 1], rounded to four decimals.
    """
    # Score histograms of false positives in row 0 and true positives in row 1.
    histograms = np.zeros((2, THRESHOLD_STEPS + 1))
    for boxes, image_tags in zip(top_boxes, tags, strict=True):
        bins = (boxes.scores.clip(0, 1) * THRESHOLD_STEPS).astype(int)
        is_tagged = np.isin(np.asarray(boxes.labels), image_tags)
        np.add.at(histograms, (is_tagged.astype(int), bins), 1)
    false_positives, true_positives = histograms[:, ::-1].cumsum(axis=1)[:, ::-1]
    tag_count = sum(len(image_tags) for image_tags in tags)
    f1_scores = 2 * true_positives / (false_positives + true_positives + tag_count)

    # A model has few false positives on its training images, so the threshold of maximum F1 is too low.
    acceptable_bins = np.flatnonzero(f1_scores >= MIN_RELATIVE_F1 * f1_scores.max())
    median_bin = np.flatnonzero(true_positives >= true_positives[0] / 2)[-1]
    selected_bin = np.clip(
        ADDITIONAL_INSTANCE_SCORE_RATIO * median_bin, acceptable_bins[0], acceptable_bins[-1]
    )
    return round(float(selected_bin) / THRESHOLD_STEPS, 4)
