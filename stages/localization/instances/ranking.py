"""Score the candidates by their cues, and keep one for each object.

`python -m benchmarks.instances` fits the weights, and cross-validates them by data set.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import expit

from wsod.geometry import CORNERS, area, intersection, iou

CUE_WEIGHTS = {
    "bias": 0.35,
    "evidence": 0.45,
    "teacher_overlap": 0.65,
    "point_quality": 1.99,
    "box_quality": 0.83,
    "class_fraction": 0.62,
    "part": -7.43,
    "group": -2.45,
    "repetition": 1.99,
    "prototype_similarity": 1.84,
}
# Ranking mixes in the prior, since in cluttered scenes the cues alone favor neat masks of other things.
PRIOR_EXPONENT = 0.4
DUPLICATE_IOU = 0.45
MIN_NESTED_FRACTION = 0.8  # of the smaller box's area
NESTED_DECAY = 0.5
MIN_SCORE = 0.01


def estimate_probabilities(cues: pd.DataFrame, weights: Mapping[str, float] = CUE_WEIGHTS) -> np.ndarray:
    """Return for each row of `cues` the probability that it is an object, by the logistic `weights`."""
    return expit(cues.assign(bias=1)[list(weights)].to_numpy(float) @ list(weights.values()))


def score_candidates(cues: pd.DataFrame, weights: Mapping[str, float] = CUE_WEIGHTS) -> np.ndarray:
    """Return for each row of `cues` a geometric mean of its prior and its probability by `weights`."""
    priors = cues["prior"].to_numpy().clip(max=1)
    return priors**PRIOR_EXPONENT * estimate_probabilities(cues, weights) ** (1 - PRIOR_EXPONENT)


def select_candidates(cues: pd.DataFrame, scores: np.ndarray) -> pd.DataFrame:
    """Apply soft NMS to the candidates of each image and class.

    Args:
        cues: The candidates, with the columns `image_id`, `label` and the box's corners.
        scores: The score of each.

    Returns:
        The remaining rows with a column `score`, in descending order of it.
    """
    final_scores = np.zeros(len(cues), np.float32)
    boxes = cues[CORNERS].to_numpy()
    for indices in cues.groupby(["image_id", "label"]).indices.values():
        final_scores[indices] = _suppress_overlaps(boxes[indices], scores[indices])
    selected = cues.assign(score=final_scores)[final_scores > 0]
    return selected.sort_values("score", ascending=False, kind="stable")


def _suppress_overlaps(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the (N,) `scores`: 0 for a duplicate of one of the (N, 4) `boxes`, and less if nested in one."""
    areas = area(boxes).clip(1e-6)
    is_nested = intersection(boxes[:, None], boxes) > MIN_NESTED_FRACTION * np.minimum.outer(areas, areas)
    decays = np.where(is_nested, NESTED_DECAY, 1) * (iou(boxes, boxes) <= DUPLICATE_IOU)
    remaining_scores = scores.copy()
    final_scores = np.zeros(len(scores))
    while remaining_scores.max() > MIN_SCORE:
        index = remaining_scores.argmax()
        final_scores[index] = remaining_scores[index]
        remaining_scores *= decays[index]
        remaining_scores[index] = 0
    return final_scores
