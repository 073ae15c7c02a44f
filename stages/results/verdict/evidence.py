"""Statistics of a class's pseudo-labels that need no ground-truth box."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wsod.geometry import Size, area, intersection, iou, rescale
from wsod.kernels.float16 import convert_float16_to_float32
from wsod.stages.pseudo_labels import select_pseudo_labels, select_top_box_per_class
from wsod.stages.results.verdict.instances import find_merged_boxes
from wsod.values import Boxes

MAX_IMAGES_PER_CLASS = 30
CORE_SCALE = 0.6  # of a box's sides
RING_SCALE = 1.5
MIN_RING_WIDTH = 1.5  # in feature-map locations
SCORE_OFFSET = 0.02  # keeps the logarithm finite
SCORE_DEPENDENT_MEASURES = ("score", "nesting", "merged", "count_coverage")
Evidence = dict[str, float]


class TrainingImage(NamedTuple):
    detections: Boxes
    size: Size
    features: np.ndarray | None  # (H, W, C)


def collect_evidence(
    load_image: Callable[[int], TrainingImage], classes: Sequence[str], counts: np.ndarray, threshold: float
) -> dict[str, Evidence]:
    """Measure each class on up to `MAX_IMAGES_PER_CLASS` of its training images.

    Args:
        load_image: Returns the training image with the given index.
        classes: The K class names.
        counts: (N, K) instances of each class in each image, or -1 for a tag without a count.
        threshold: The score from which a detection becomes a pseudo-label.

    Returns:
        The measures by class. They are empty for a class with no detection.
    """
    class_names = np.array(classes)
    is_sampled = np.zeros(counts.shape, bool)
    for class_id, class_counts in enumerate(counts.T):
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(class_counts))
        is_sampled[shuffled[:MAX_IMAGES_PER_CLASS], class_id] = True
    measurements = defaultdict(list)
    for image_index in np.flatnonzero(is_sampled.any(axis=1)).tolist():
        image = load_image(image_index)
        labels = select_pseudo_labels(image.detections, class_names[counts[image_index] != 0], threshold)
        has_box = np.isin(class_names, np.asarray(labels.labels))
        for class_id in np.flatnonzero(is_sampled[image_index] & has_box).tolist():
            measures = _measure_image(image, labels, classes[class_id])
            measurements[classes[class_id]].append(measures | {"tag_count": counts[image_index, class_id]})
    return {name: _aggregate_measures(measurements[name]) if measurements[name] else {} for name in classes}


def drop_score_measures(evidence: Evidence) -> Evidence:
    """Remove from `evidence` the measures that depend on calibrated scores."""
    return {name: value for name, value in evidence.items() if name not in SCORE_DEPENDENT_MEASURES}


def _aggregate_measures(measurements: Sequence[Evidence]) -> Evidence:
    columns = {name: np.array([measures[name] for measures in measurements]) for name in measurements[0]}
    tag_counts = columns.pop("tag_count")
    box_counts = columns.pop("box_count")
    evidence = {name: float(values.mean()) for name, values in columns.items()}
    evidence["score"] = float(np.log(np.quantile(columns["score"], 0.25) + SCORE_OFFSET))
    has_count = tag_counts > 0
    if has_count.any():
        covered_count = np.minimum(box_counts, tag_counts)[has_count].sum()
        evidence["count_coverage"] = float(covered_count / tag_counts[has_count].sum())
    return evidence


def _measure_image(image: TrainingImage, labels: Boxes, class_name: str) -> Evidence:
    is_class = np.equal(np.asarray(labels.labels), class_name)
    class_labels = labels[is_class]
    other_top_boxes = select_top_box_per_class(labels[~is_class])
    candidates = image.detections[np.equal(np.asarray(image.detections.labels), class_name)]
    top_box = class_labels.xyxy[0]
    other_boxes = class_labels.xyxy[1:]
    nesting = intersection(top_box, other_boxes) / np.minimum(area(top_box), area(other_boxes)).clip(1e-6)
    measures = {
        "score": class_labels.scores[0],
        "nesting": nesting.max(initial=0),
        "sharing": iou(top_box[None], other_top_boxes.xyxy).max(initial=0),
        "merged": find_merged_boxes(class_labels, candidates).any(),
        "box_count": len(class_labels),
    }
    if image.features is not None:
        height, width, _ = image.features.shape
        measures["contrast"] = _compute_contrast(
            image.features, rescale(top_box, image.size, (width, height))
        )
    return measures


def _compute_contrast(features: np.ndarray, box: np.ndarray) -> float:
    """Return the cosine distance in `features` between the core of `box` (in locations) and its ring."""
    center = (box[:2] + box[2:]) / 2
    half_size = (box[2:] - box[:2]) / 2
    outer_half_size = np.maximum(half_size * RING_SCALE, half_size + MIN_RING_WIDTH)
    core, inside, outer = (
        _rasterize_box(features.shape, center, radii)
        for radii in (half_size * CORE_SCALE, half_size, outer_half_size)
    )
    ring = outer - inside
    if ring.sum() < 0.5:  # the box is the whole image
        return 0
    tokens = convert_float16_to_float32(features).reshape(len(ring), -1)
    means = _normalize_rows(np.stack([core, ring]) @ _normalize_rows(tokens))
    return 1 - float(means[0] @ means[1])


def _rasterize_box(shape: tuple[int, ...], center: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return the row-major fraction of each location of `shape` that is within `radii` of `center`."""
    x_coverage, y_coverage = (
        np.diff(np.arange(length + 1).clip(middle - radius, middle + radius))
        for length, middle, radius in zip(shape[1::-1], center, radii, strict=True)
    )
    return np.outer(y_coverage, x_coverage).ravel().astype(np.float32)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
