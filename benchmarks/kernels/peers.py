"""OpenCV's Edge Boxes in wsod's box format, and the recall by which proposals are compared."""

from collections.abc import Sequence

import cv2
import numpy as np

from wsod.geometry import iou


def run_opencv_edge_boxes(edges: np.ndarray, orientation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return OpenCV's xyxy boxes and scores for (H, W) `edges` and `orientation`, with wsod's defaults."""
    proposer = cv2.ximgproc.createEdgeBoxes(
        alpha=0.65,
        beta=0.9,
        minScore=0.01,
        maxBoxes=10000,
        edgeMinMag=0.1,
        maxAspectRatio=3,
        minBoxArea=1000,
        gamma=2,
        kappa=1.5,
    )
    rectangles, scores = proposer.getBoundingBoxes(edges, orientation)
    # OpenCV's coordinates are 1-based, and its width is the distance from a box's first column to its last.
    x, y, width, height = np.array(rectangles, np.float32).reshape(-1, 4).T
    return np.stack([x - 1, y - 1, x + width, y + height], axis=1), np.array(scores, np.float32).ravel()


def compute_recall(
    ground_truth: Sequence[np.ndarray], proposals: Sequence[np.ndarray], iou_threshold: float
) -> float:
    """Return the percentage of per-image `ground_truth` boxes that `proposals` match at `iou_threshold`."""
    best_ious = [
        iou(true_boxes, boxes).max(axis=1, initial=0)
        for true_boxes, boxes in zip(ground_truth, proposals, strict=True)
    ]
    return 100 * float((np.concatenate(best_ious) >= iou_threshold).mean())
