"""Proposal recall, by the number of proposals and by IoU threshold."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from wsod.geometry import CORNERS, iou
from wsod.values import Boxes

PROPOSAL_COUNTS = (1, 10, 100, 300, 1000, 2000, 10_000)
IOU_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))

Proposals = Iterable[tuple[str, Boxes]]  # image IDs and their proposals, in any order


def compute_best_overlaps(proposals: Proposals, truth: pd.DataFrame) -> np.ndarray:
    """Compute each ground-truth box's highest IoU with its image's top proposals.

    Args:
        proposals: Each image's proposals, by descending score. Not iterated if `truth` is empty.
        truth: N rows of `image_id` and corners.

    Returns:
        (N, len(PROPOSAL_COUNTS)) IoUs, with one column for each number of top proposals.
    """
    best_ious = np.zeros((len(truth), len(PROPOSAL_COUNTS)))
    if truth.empty:
        return best_ious
    truth_boxes = truth[CORNERS].to_numpy()
    rows_by_image = truth.groupby("image_id").indices
    for image_id, boxes in proposals:
        if image_id not in rows_by_image:
            continue
        rows = rows_by_image[image_id]
        ious = iou(truth_boxes[rows], boxes.xyxy)
        for column, count in enumerate(PROPOSAL_COUNTS):
            best_ious[rows, column] = ious[:, :count].max(axis=1, initial=0)
    return best_ious


def compute_proposal_recall(best_ious: np.ndarray, truth: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Compute the recall of non-difficult objects.

    Args:
        best_ious: The output of `compute_best_overlaps`.
        truth: The same ground-truth rows, with `difficult`.

    Returns:
        Percentages by proposal count and IoU threshold, both as strings. Empty if there is no such object.
    """
    counted_ious = best_ious[~truth["difficult"].to_numpy(bool)]
    if not len(counted_ious):
        return {}
    return {
        str(count): {
            str(threshold): round(100 * float((ious >= threshold).mean()), 2) for threshold in IOU_THRESHOLDS
        }
        for count, ious in zip(PROPOSAL_COUNTS, counted_ious.T, strict=True)
    }
