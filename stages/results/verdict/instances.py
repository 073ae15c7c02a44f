"""Evidence that one box covers several instances. It needs no ground-truth box."""

import numpy as np

from wsod.geometry import area, intersection
from wsod.values import Boxes

MIN_CONTAINMENT = 0.8  # of the inner box's area
MIN_AREA_RATIO = 0.08  # of the outer box's area
MAX_AREA_RATIO = 0.6
MIN_SCORE_RATIO = 0.2  # of the outer box's score
MAX_INNER_OVERLAP = 0.3  # of the smaller inner box's area


def find_merged_boxes(boxes: Boxes, candidates: Boxes) -> np.ndarray:
    """Flag the boxes that contain two separate, smaller and confident detections of their class.

    Args:
        boxes: N pseudo-labels of one class in one image.
        candidates: All detections of that class in that image, including those below the threshold.

    Returns:
        (N,) bool.
    """
    candidate_areas = area(candidates.xyxy).clip(1e-6)
    containment = intersection(boxes.xyxy[:, None], candidates.xyxy) / candidate_areas
    area_ratios = candidate_areas / area(boxes.xyxy).clip(1e-6)[:, None]
    is_inner = (containment >= MIN_CONTAINMENT) & (area_ratios >= MIN_AREA_RATIO)
    is_inner &= area_ratios <= MAX_AREA_RATIO
    is_inner &= candidates.scores >= MIN_SCORE_RATIO * boxes.scores[:, None]
    smaller_areas = np.minimum.outer(candidate_areas, candidate_areas)
    overlaps = intersection(candidates.xyxy[:, None], candidates.xyxy) / smaller_areas
    is_separate = overlaps <= MAX_INNER_OVERLAP
    return np.array([is_separate[np.ix_(inner, inner)].any() for inner in is_inner], bool)
