import math

import numpy as np
import pytest
import torch

from wsod.stages.heads.region.pcl import Pcl
from wsod.stages.heads.region.seeds import Seeds, match_proposals
from wsod.stages.heads.region.streams import ImageTargets


@pytest.fixture
def streams():
    return Pcl(kind="pcl").build_streams(4, 2)


def build_box_row(*left_edges):
    return np.array([(x, 0, x + 10, 10) for x in left_edges], np.float32)


def test_select_seeds_returns_the_center_of_each_high_scoring_cluster(streams):
    boxes = build_box_row(*range(-4, 5), *range(46, 55), *range(96, 105))
    scores = np.repeat([0.8, 0.7, 0.01], 9)
    scores[0] = 0.9
    targets = ImageTargets(boxes, scores, np.array([False, True]))
    seeds = streams.select_seeds(np.column_stack([scores, scores]), targets)
    assert seeds.boxes[:, 0].tolist() == [0, 50]
    assert seeds.labels.tolist() == [1, 1]
    assert seeds.weights.tolist() == [0.9, 0.7]


def test_select_seeds_assigns_a_single_proposal_to_the_most_confident_class(streams):
    targets = ImageTargets(build_box_row(0), np.ones(1), np.array([True, True]))
    assert streams.select_seeds(np.array([[0.2, 0.7]]), targets).labels.tolist() == [1]


def test_proposal_losses_average_probabilities_within_a_bag_but_not_in_the_background(streams):
    boxes = build_box_row(0, 1, 20, 30)
    targets = match_proposals(boxes, Seeds(boxes[:1], np.zeros(1, int), np.ones(1)), 2, 0.5, 0)
    probabilities = torch.tensor([[0.8, 0.1, 0.1], [0.2, 0.4, 0.4]] * 2)
    losses = streams.compute_proposal_losses(probabilities.log(), targets)
    assert losses.tolist() == pytest.approx([-math.log(p) for p in (0.5, 0.5, 0.1, 0.4)])
