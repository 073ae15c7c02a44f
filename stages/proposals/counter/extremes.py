"""Critical points from a `LocalCounter`: each lies midway between the steps at which opposite scans fire.

A row-major scan starts to emit at an object's top, a column-major one at its left, and their reverses at its
bottom and right. Proposals are symmetric about their point, so the four onsets are merged into a center.

Shapes: S scan orders, K labels, and T = G × G cells of a grid of side G.
"""

from collections.abc import Iterator

import numpy as np

from wsod.geometry import Size, rescale
from wsod.kernels.suppression import nms
from wsod.values import CriticalPoints

MAX_LABELS = 5
MIN_EXPECTED_COUNT = 0.05
MAX_GROUPS = 6
KMEANS_ITERATIONS = 6
# Fractions of a scan's strongest emission on an object at which it has reached the object. Each is a point.
ONSET_THRESHOLDS = (0.25, 0.45, 0.12)
DUPLICATE_IOU = 0.85
EPSILON = 1e-12


def decode_extreme_points(onsets: np.ndarray, size: Size) -> CriticalPoints:
    """Decode the points of the labels with the highest expected counts.

    Args:
        onsets: (S, K, G, G) output of `LocalCounter.predict_onsets`.
        size: The image's (width, height) in pixels.

    Returns:
        At least one point, in image pixels. Each merges all scans, so its scan index is 0.
    """
    expected_counts = onsets.sum(axis=(2, 3)).mean(axis=0)
    top_labels = np.argsort(-expected_counts)[:MAX_LABELS]
    label_count = max(1, np.count_nonzero(expected_counts >= MIN_EXPECTED_COUNT))
    boxes = []
    scores = []
    for label in top_labels[:label_count]:
        label_onsets = onsets[:, label] + EPSILON
        for mask, score in _iter_objects(label_onsets.mean(axis=0)):
            boxes.append(_find_extents(label_onsets * mask))
            scores += [score] * len(ONSET_THRESHOLDS)
    extents = rescale(np.concatenate(boxes), onsets.shape[2:], size)
    point_scores = np.array(scores, np.float32)
    keep_indices = nms(extents, point_scores, DUPLICATE_IOU)
    centers = (extents[keep_indices, :2] + extents[keep_indices, 2:]) / 2
    scan_indices = np.zeros(len(centers), int)
    return CriticalPoints(centers, point_scores[keep_indices], scan_indices, float(expected_counts.sum()))


def _iter_objects(onsets: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the (G, G) mask and the score of each candidate object in one label's (G, G) `onsets`.

    The count is uncertain, so the emissions are split into every number of groups up to one more than it.
    """
    expected_count = float(onsets.sum())
    max_groups = min(round(expected_count) + 1, MAX_GROUPS) if expected_count > 0.5 else 1
    for group_count in range(1, max_groups + 1):
        masks = _cluster_cells(onsets, group_count)
        masses = (masks * onsets).sum(axis=(1, 2))
        count_ratio = group_count / max(expected_count, 1)
        count_score = min(expected_count, 1) * min(count_ratio, 1 / count_ratio)
        yield from zip(masks, count_score * masses / masses.max(), strict=True)


def _cluster_cells(weights: np.ndarray, group_count: int) -> np.ndarray:
    """Return up to `group_count` (G, G) masks, by k-means on the cells' positions with (G, G) `weights`."""
    positions = np.indices(weights.shape).reshape(2, -1).T
    cell_weights = weights.flatten()
    centers = positions[[cell_weights.argmax()]]

    def compute_distances() -> np.ndarray:
        return np.square(centers[:, None] - positions).sum(axis=2)

    for _ in range(group_count - 1):
        farthest_index = (cell_weights * compute_distances().min(axis=0)).argmax()
        centers = np.vstack([centers, positions[farthest_index]])
    for _ in range(KMEANS_ITERATIONS):
        assignments = compute_distances().argmin(axis=0)
        masks = assignments == np.unique(assignments)[:, None]
        member_weights = masks * cell_weights
        centers = member_weights @ positions / member_weights.sum(axis=1, keepdims=True)
    return masks.reshape(-1, *weights.shape)


def _find_extents(onsets: np.ndarray) -> np.ndarray:
    """Return an xyxy box in cells for each of `ONSET_THRESHOLDS`, from an object's (S, G, G) `onsets`.

    With fewer than four scans, the remaining sides are where the emissions of the other scans end.
    """
    grid_side = onsets.shape[1]
    from_top, from_left, from_bottom, from_right = np.resize(onsets, (4, grid_side, grid_side))
    top = _find_crossings(from_top.max(axis=1))
    left = _find_crossings(from_left.max(axis=0))
    bottom = grid_side - _find_crossings(from_bottom.max(axis=1)[::-1])
    right = grid_side - _find_crossings(from_right.max(axis=0)[::-1])
    centers = np.column_stack([left + right, top + bottom]) / 2
    half_sizes = np.column_stack([right - left, bottom - top]).clip(1) / 2
    return np.hstack([centers - half_sizes, centers + half_sizes])


def _find_crossings(profile: np.ndarray) -> np.ndarray:
    """Interpolate the position at which the (G,) `profile` first reaches each of `ONSET_THRESHOLDS`."""
    log_profile = np.log(profile / profile.max() + 1e-6)
    log_thresholds = np.log(ONSET_THRESHOLDS)
    indices = (log_profile >= log_thresholds[:, None]).argmax(axis=1)
    rises = np.diff(log_profile, prepend=-np.inf)[indices]
    return np.where(indices > 0, indices + 0.5 - (log_profile[indices] - log_thresholds) / rises, 0)
