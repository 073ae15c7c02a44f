import numpy as np
import pytest

from wsod.geometry import iou
from wsod.kernels.votes import (
    DISTANCE_OFFSET,
    DISTANCE_POWER,
    VOTE_AVERAGING_IOU,
    ZERO_AGREEMENT_IOU,
    compute_agreement,
    refine_box_edges,
    tally_votes,
)


@pytest.mark.parametrize(("boxes", "votes"), [(0, 5), (5, 0), (1, 1), (67, 130)])
def test_tally_votes_matches_numpy(boxes, votes):
    rng = np.random.default_rng(boxes)
    boxes, votes = (rng.normal([4, 4, 14, 14], 1.5, (count, 4)) for count in (boxes, votes))
    weights = rng.random(len(votes))
    support, mean_boxes = tally_votes(boxes, votes, weights)
    pulls = (iou(boxes, votes) > VOTE_AVERAGING_IOU) * weights
    pulled = pulls.any(axis=1)
    np.testing.assert_allclose(support, compute_agreement(iou(boxes, votes)) @ weights, atol=1e-4)
    np.testing.assert_allclose(mean_boxes[pulled], (pulls @ votes)[pulled] / pulls.sum(1)[pulled, None], 1e-4)
    np.testing.assert_allclose(mean_boxes[~pulled], boxes[~pulled], 1e-6)


def test_tally_votes_requires_a_weight_for_each_vote():
    with pytest.raises(ValueError, match="weights must have shape"):
        tally_votes(np.zeros((1, 4)), np.zeros((3, 4)), np.zeros(2))


def test_refine_box_edges_matches_weighted_quantiles():
    rng = np.random.default_rng(0)
    boxes = np.array([(2, 2, 12, 12), (11, 2, 21, 12), (40, 40, 41, 41)], float)
    votes = rng.normal(boxes[rng.integers(2, size=200)], 1.5)
    positions = rng.uniform(votes[:, :2], votes[:, 2:])
    weights = rng.random(len(votes))
    settled = refine_box_edges(boxes, votes, positions, weights, 0.2)
    overlaps = iou(votes, boxes)
    outwards = [-1, -1, 1, 1]
    for number, box in enumerate(boxes[:2]):
        box_votes = (overlaps.argmax(axis=1) == number) & (overlaps[:, number] > ZERO_AGREEMENT_IOU)
        distances = ((box - np.tile(positions[box_votes], 2)) * outwards).clip(0)
        say = weights[box_votes, None] / (distances + DISTANCE_OFFSET) ** DISTANCE_POWER
        expected = np.quantile(votes[box_votes] * outwards, 0.2, axis=0, weights=say, method="inverted_cdf")
        np.testing.assert_allclose(settled[number], expected * outwards, 1e-5)
    assert settled[2].tolist() == boxes[2].tolist()


def test_refine_box_edges_never_inverts_a_box():
    halves = [(0, 0, 4.5, 10), (5.5, 0, 10, 10)]
    positions = [(5, 5)] * 2
    assert refine_box_edges([(0, 0, 10, 10)], halves, positions, [1, 1], 0.1).tolist() == [[0, 0, 10, 10]]
