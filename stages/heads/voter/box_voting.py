"""Box voting for one class: mean shift over the votes, followed by greedy selection.

Boxes are xyxy, in patches. Shapes: P proposals, V votes, R boxes.
"""

from typing import NamedTuple

import numpy as np

from wsod.geometry import area, iou
from wsod.kernels.suppression import nms
from wsod.kernels.votes import compute_agreement, tally_votes

MAX_CANDIDATES = 100
CANDIDATE_NMS_IOU = 0.85
MAX_DETECTIONS = 30
DETECTION_NMS_IOU = 0.5
MIN_SCORE = 0.01
# A selected box suppresses a fraction of each vote, which is interpolated linearly by their IoU.
SUPPRESSION_IOUS = (0.2, 0.45)
SUPPRESSION_FRACTIONS = (0, 0.9)


class SupportRule(NamedTuple):
    """Converts a box's support, the weighted number of votes that agree with it, to a score.

    Attributes:
        fill: The support per unit of area at which a box is fully covered.
        half_score_votes: The support at which the score is halved, regardless of area.
    """

    fill: float
    half_score_votes: float

    def compute_score(self, support: np.ndarray, areas: np.ndarray) -> np.ndarray:
        """Return (R,) scores in [0, 1] for boxes with (R,) `support` and `areas` in patches."""
        coverage = np.minimum(support / (self.fill * areas + 1), 1)
        return np.sqrt(coverage) * support / (support + self.half_score_votes)


PSEUDO_LABEL_SUPPORT = SupportRule(fill=0.5, half_score_votes=2)  # lenient, as the tag confirms the class
PROPOSAL_SUPPORT = SupportRule(fill=0.5, half_score_votes=0.3)


def vote_boxes(
    proposals: np.ndarray, votes: np.ndarray, weights: np.ndarray, rule: SupportRule, patch_area: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Select the boxes with the most support. Each selection suppresses the votes that it explains.

    Args:
        proposals: (P, 4) initial boxes.
        votes: (V, 4) boxes that the patches predict.
        weights: (V,) class probability of each vote's patch.
        rule: Converts support to scores.
        patch_area: The grid area per vote.

    Returns:
        (R, 4) boxes and (R,) scores, best first. R is at least 1 if there is a proposal.
    """
    masses = weights * np.float32(patch_area)
    candidates = _generate_candidates(proposals, votes, masses, rule)
    areas = area(candidates)
    vote_ious = iou(candidates, votes)
    agreements = compute_agreement(vote_ious)
    # The mean probability of the patches that agree with each candidate.
    confidences = agreements @ weights / (agreements.sum(axis=1) + 1e-6)

    selected_scores: dict[int, float] = {}  # by candidate index
    for _ in range(min(MAX_DETECTIONS, len(candidates))):
        scores = rule.compute_score(agreements @ masses, areas) * confidences
        best_index = int(scores.argmax())
        if selected_scores and scores[best_index] < MIN_SCORE:
            break
        selected_scores[best_index] = scores[best_index]
        suppression = np.interp(vote_ious[best_index], SUPPRESSION_IOUS, SUPPRESSION_FRACTIONS)
        masses = masses * (1 - suppression).astype(np.float32)
        confidences *= iou(candidates[best_index, None], candidates)[0] < DETECTION_NMS_IOU
        confidences[best_index] = 0
    return candidates[list(selected_scores)], np.array(list(selected_scores.values()), np.float32)


def _generate_candidates(
    proposals: np.ndarray, votes: np.ndarray, masses: np.ndarray, rule: SupportRule
) -> np.ndarray:
    """Shift `proposals` twice to the mean of nearby `votes`, weighted by `masses`. Apply NMS by `rule`."""
    boxes = tally_votes(proposals, votes, masses).mean_boxes
    support, boxes = tally_votes(boxes, votes, masses)
    scores = rule.compute_score(support, area(boxes))
    return boxes[nms(boxes, scores, CANDIDATE_NMS_IOU, limit=MAX_CANDIDATES)]
