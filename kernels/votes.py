"""Accumulate weighted votes for boxes. A vote is itself a box, and counts by its IoU with the other."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wsod.kernels.checks import as_contiguous, check_finite_array, check_float
from wsod.kernels.compilation import cpu_kernel, portable_function

# A vote's agreement rises from 0 to 1 between these IoUs.
ZERO_AGREEMENT_IOU = 0.4
FULL_AGREEMENT_IOU = 0.8
# Only votes that overlap a box by more than this enter its mean.
VOTE_AVERAGING_IOU = 0.6
# A patch predicts nearby edges best, so its weight is (distance + offset) ** -power.
DISTANCE_OFFSET = 2
DISTANCE_POWER = 4

Corners = tuple[np.float32, np.float32, np.float32, np.float32]


class VoteTally(NamedTuple):
    support: np.ndarray  # (R,) the sum of weight × agreement
    mean_boxes: np.ndarray  # (R, 4) the weighted mean of each box's votes, or the box if it has none


def compute_agreement(overlaps: np.ndarray) -> np.ndarray:
    """Map the IoUs `overlaps` linearly to agreements from 0 to 1."""
    return ((overlaps - ZERO_AGREEMENT_IOU) / (FULL_AGREEMENT_IOU - ZERO_AGREEMENT_IOU)).clip(0, 1)


def tally_votes(boxes: ArrayLike, votes: ArrayLike, weights: ArrayLike) -> VoteTally:
    """Accumulate (V, 4) xyxy `votes` with (V,) `weights` for each of (R, 4) `boxes`."""
    boxes = check_finite_array("boxes", boxes, ("R", 4))
    votes = check_finite_array("votes", votes, ("V", 4))
    weights = check_finite_array("weights", weights, (len(votes),))
    return VoteTally(*_accumulate_votes(as_contiguous(boxes.T, np.float32), votes, weights))


@cpu_kernel
def _accumulate_votes(
    sides: np.ndarray, votes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    x1 = sides[0]
    y1 = sides[1]
    x2 = sides[2]
    y2 = sides[3]
    zero = np.float32(0)
    unit = np.float32(1)
    support = np.zeros_like(x1)
    total_weight = np.zeros_like(x1)
    averaging_weight = np.zeros_like(x1)
    sums = np.zeros_like(sides)
    for vote in range(len(votes)):
        vote_box = _unpack_box(votes[vote])
        weight = weights[vote]
        # The boxes are the inner loop, so that it vectorizes without reordering any sum.
        for box in range(len(x1)):
            overlap = _compute_iou((x1[box], y1[box], x2[box], y2[box]), vote_box)
            agreement = (overlap - np.float32(ZERO_AGREEMENT_IOU)) / np.float32(
                FULL_AGREEMENT_IOU - ZERO_AGREEMENT_IOU
            )
            support[box] += weight * min(max(agreement, zero), unit)
            averaging_weight[box] = weight if overlap > np.float32(VOTE_AVERAGING_IOU) else zero
        total_weight += averaging_weight
        for side in range(4):
            total = sums[side]
            corner = votes[vote, side]
            for box in range(len(x1)):
                total[box] += averaging_weight[box] * corner
    mean_boxes = sides.T.copy()
    for box in range(len(x1)):
        if total_weight[box] > 0:
            for side in range(4):
                mean_boxes[box, side] = sums[side, box] / total_weight[box]
    return support, mean_boxes


def refine_box_edges(
    boxes: ArrayLike, votes: ArrayLike, positions: ArrayLike, weights: ArrayLike, quantile: float
) -> np.ndarray:
    """Move each edge of each box to a weighted quantile of the votes for that edge.

    Args:
        boxes: (R, 4) xyxy boxes.
        votes: (V, 4) xyxy boxes. Each counts only for the box that it overlaps most.
        positions: (V, 2) the x and y from which each vote is cast.
        weights: (V,) vote weights.
        quantile: In (0, 1), counted from the inside of the box.

    Returns:
        (R, 4) refined boxes.
    """
    boxes = check_finite_array("boxes", boxes, ("R", 4))
    votes = check_finite_array("votes", votes, ("V", 4))
    positions = check_finite_array("places", positions, (len(votes), 2))
    weights = check_finite_array("weights", weights, (len(votes),))
    return _move_edges(
        boxes, votes, positions, weights, check_float("quantile", quantile, 0, 1, exclusive=True)
    )


settle_sides = refine_box_edges  # its released name


@cpu_kernel
def _move_edges(
    boxes: np.ndarray, votes: np.ndarray, positions: np.ndarray, weights: np.ndarray, quantile: float
) -> np.ndarray:
    assigned_boxes = np.full(len(votes), -1)
    for vote in range(len(votes)):
        best_iou = np.float32(ZERO_AGREEMENT_IOU)
        for box in range(len(boxes)):
            overlap = _compute_iou(_unpack_box(boxes[box]), _unpack_box(votes[vote]))
            if overlap > best_iou:
                assigned_boxes[vote] = box
                best_iou = overlap
    refined = boxes.copy()
    for box in range(len(boxes)):
        box_votes = np.flatnonzero((assigned_boxes == box) & (weights > 0))
        if not len(box_votes):
            continue
        for side in range(4):
            direction = -1 if side < 2 else 1
            ranked = box_votes[np.argsort(direction * votes[box_votes, side])]
            distances = np.maximum(direction * (boxes[box, side] - positions[ranked, side % 2]), 0)
            cumulative_weights = np.cumsum(weights[ranked] / (distances + DISTANCE_OFFSET) ** DISTANCE_POWER)
            refined[box, side] = votes[
                ranked[np.searchsorted(cumulative_weights, quantile * cumulative_weights[-1])], side
            ]
        if refined[box, 2] <= refined[box, 0] or refined[box, 3] <= refined[box, 1]:
            refined[box] = boxes[box]
    return refined


@portable_function
def _unpack_box(box: np.ndarray) -> Corners:
    return box[0], box[1], box[2], box[3]


@portable_function
def _compute_iou(box: Corners, vote: Corners) -> np.float32:
    (x1, y1, x2, y2) = box
    (left, top, right, bottom) = vote
    zero = np.float32(0)
    intersection = max(min(x2, right) - max(x1, left), zero) * max(min(y2, bottom) - max(y1, top), zero)
    return intersection / (
        (x2 - x1) * (y2 - y1) + ((right - left) * (bottom - top) + np.float32(1e-9)) - intersection
    )
