"""Fuse a head's detections with those of its teacher."""

from collections.abc import Sequence

import numpy as np

from wsod.geometry import iou
from wsod.values import Boxes


def scatter_scores(detections: Boxes, classes: Sequence[str]) -> np.ndarray:
    """Return the (N, K) scores of `detections` for the sorted `classes`, with one nonzero in each row."""
    is_class = detections.get_class_ids(classes)[:, None] == np.arange(len(classes))
    return detections.scores[:, None] * is_class


def fuse_detections(
    boxes: np.ndarray,
    scores: np.ndarray,
    teacher_boxes: np.ndarray,
    teacher_scores: np.ndarray,
    iou_threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate two sets of detections, and add a fused box for each overlapping pair.

    A fused box is the pair's score-weighted mean, with the sum of both scores, so it suppresses both in NMS.

    Args:
        boxes: (R, 4) xyxy boxes of the head.
        scores: (R, K) weighted class scores of `boxes`.
        teacher_boxes: (T, 4) xyxy boxes of the teacher.
        teacher_scores: (T, K) weighted class scores, with at most one nonzero class per row.
        iou_threshold: Pairs above this IoU are fused.

    Returns:
        (R + T + P, 4) boxes and their (R + T + P, K) scores, for P pairs.
    """
    head_indices, teacher_indices = np.nonzero(iou(boxes, teacher_boxes) > iou_threshold)
    class_ids = teacher_scores.argmax(axis=1)[teacher_indices]
    paired_teacher_scores = teacher_scores[teacher_indices, class_ids]
    score_sums = scores[head_indices, class_ids] + paired_teacher_scores
    teacher_fractions = paired_teacher_scores / np.maximum(score_sums, 1e-12)
    offsets = teacher_boxes[teacher_indices] - boxes[head_indices]
    fused_boxes = boxes[head_indices] + teacher_fractions[:, None] * offsets
    fused_scores = np.zeros((len(fused_boxes), scores.shape[1]), np.float32)
    fused_scores[np.arange(len(fused_boxes)), class_ids] = score_sums
    return np.vstack([boxes, teacher_boxes, fused_boxes]), np.vstack([scores, teacher_scores, fused_scores])
