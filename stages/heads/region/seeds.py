"""Select seeds (pseudo-ground-truth boxes), match proposals to them, and encode box regression targets.

Shapes: R proposals, K classes, S seeds, T tagged classes. Boxes are xyxy, in any one coordinate system.
"""

from typing import NamedTuple

import numpy as np

from wsod.geometry import iou

MIST_TOP_FRACTION = 0.15
MIST_IOU_THRESHOLD = 0.2
# Fast R-CNN's weights, which give (dx, dy, dw, dh) similar variances.
BOX_DELTA_WEIGHTS = np.array([10, 10, 5, 5], np.float32)
MAX_LOG_SCALE = 4


class Seeds(NamedTuple):
    """The pseudo-ground-truth boxes that supervise a refinement stream.

    Attributes:
        boxes: (S, 4).
        labels: (S,) class IDs.
        weights: (S,) loss weights.
    """

    boxes: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def concatenate_with(self, others: "Seeds") -> "Seeds":
        """Return these seeds followed by `others`."""
        return Seeds(*map(np.concatenate, zip(self, others, strict=True)))


class ProposalTargets(NamedTuple):
    """The training targets of each proposal.

    Attributes:
        labels: (R,) class IDs, with K for the background.
        weights: (R,) loss weights, with 0 for an ignored proposal.
        boxes: (R, 4) the matched seed's box.
        clusters: (R,) the matched seed's index, or -1 for the background.
    """

    labels: np.ndarray
    weights: np.ndarray
    boxes: np.ndarray
    clusters: np.ndarray


def select_top_seeds(scores: np.ndarray, boxes: np.ndarray, tagged_class_ids: np.ndarray) -> Seeds:
    """Select OICR's seeds: the top proposal of each tagged class, greedily, so that no two classes share one.

    Args:
        scores: (R, K) non-negative scores, which become the seeds' weights.
        boxes: (R, 4) proposals.
        tagged_class_ids: (T,).
    """
    remaining_scores = scores[:, tagged_class_ids]  # a copy
    seed_count = min(remaining_scores.shape)
    proposal_indices = np.zeros(seed_count, int)
    class_ids = np.zeros(seed_count, int)
    for seed_index in range(seed_count):
        row, column = divmod(remaining_scores.argmax(), len(tagged_class_ids))
        proposal_indices[seed_index] = row
        class_ids[seed_index] = tagged_class_ids[column]
        remaining_scores[row] = -1
        remaining_scores[:, column] = -1
    return Seeds(boxes[proposal_indices], class_ids, scores[proposal_indices, class_ids])


def select_mist_seeds(scores: np.ndarray, boxes: np.ndarray, tagged_class_ids: np.ndarray) -> Seeds:
    """Select MIST's seeds: each tagged class's top proposals that overlap no higher-scoring one.

    Unlike in NMS, a suppressed proposal still suppresses others.

    Args:
        scores: (R, K) scores, which become the seeds' weights.
        boxes: (R, 4) proposals.
        tagged_class_ids: (T,).
    """
    candidate_count = max(1, int(MIST_TOP_FRACTION * len(boxes)))
    candidates = np.argsort(-scores[:, tagged_class_ids].T, kind="stable")[:, :candidate_count]
    max_ious = [np.tril(iou(boxes[indices], boxes[indices]), -1).max(axis=1) for indices in candidates]
    tag_indices, ranks = (np.reshape(max_ious, candidates.shape) < MIST_IOU_THRESHOLD).nonzero()
    proposal_indices = candidates[tag_indices, ranks]
    class_ids = tagged_class_ids[tag_indices]
    return Seeds(boxes[proposal_indices], class_ids, scores[proposal_indices, class_ids])


def match_proposals(
    boxes: np.ndarray, seeds: Seeds, class_count: int, foreground_iou: float, ignore_iou: float
) -> ProposalTargets:
    """Match each proposal to the seed with the highest IoU.

    Args:
        boxes: (R, 4) proposals.
        seeds: The seeds. If there are none, every proposal is background with weight 1.
        class_count: K, which is also the background's class ID.
        foreground_iou: The minimum IoU at which a proposal gets its seed's class.
        ignore_iou: The IoU below which a proposal gets weight 0.
    """
    if not len(seeds.labels):
        return ProposalTargets(
            labels=np.full(len(boxes), class_count),
            weights=np.ones(len(boxes), np.float32),
            boxes=boxes,
            clusters=np.full(len(boxes), -1),
        )
    ious = iou(boxes, seeds.boxes)
    matched_indices = ious.argmax(axis=1)
    matched_ious = ious.max(axis=1)
    is_foreground = matched_ious >= foreground_iou
    return ProposalTargets(
        labels=np.where(is_foreground, seeds.labels[matched_indices], class_count),
        weights=seeds.weights[matched_indices] * (matched_ious >= ignore_iou),
        boxes=seeds.boxes[matched_indices],
        clusters=np.where(is_foreground, matched_indices, -1),
    )


def encode_box_deltas(target_boxes: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return Fast R-CNN's (R, 4) weighted (dx, dy, dw, dh) that map (R, 4) `boxes` to `target_boxes`."""
    centers, sizes = _get_centers_and_sizes(boxes)
    target_centers, target_sizes = _get_centers_and_sizes(target_boxes)
    return np.hstack([(target_centers - centers) / sizes, np.log(target_sizes / sizes)]) * BOX_DELTA_WEIGHTS


def decode_box_deltas(deltas: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Apply (R, 4) `deltas` to (R, 4) `boxes`. The inverse of `encode_box_deltas`, up to `MAX_LOG_SCALE`."""
    centers, sizes = _get_centers_and_sizes(boxes)
    shifts, log_scales = np.hsplit(deltas / BOX_DELTA_WEIGHTS, 2)
    decoded_centers = centers + shifts * sizes
    decoded_sizes = sizes * np.exp(log_scales.clip(max=MAX_LOG_SCALE))
    return np.hstack([decoded_centers - decoded_sizes / 2, decoded_centers + decoded_sizes / 2])


def _get_centers_and_sizes(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    sizes = np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-3)
    return centers, sizes
