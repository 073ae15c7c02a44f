import math

import numpy as np
import pytest
import torch

from wsod.nn.pooling import max_pool_rois, normalize_view_boxes
from wsod.stages.heads.region import RegionHead
from wsod.stages.heads.region.seeds import (
    Seeds,
    decode_box_deltas,
    encode_box_deltas,
    match_proposals,
    select_mist_seeds,
    select_top_seeds,
)
from wsod.stages.heads.region.streams import ImageTargets, Streams

# Their IoUs with the first are 1, 0.8, 0.35, 0.05 and 0.
BOXES = np.float32([(0, 0, 10, 10), (0, 0, 10, 8), (0, 0, 10, 3.5), (0, 0, 10, 0.5), (50, 50, 60, 60)]) / 100
OBJECTNESS = np.ones(5, np.float32)
TAGS = np.array([True, False])


def build_streams(method="oicr", class_count=2):
    torch.manual_seed(0)
    return Streams(RegionHead(kind="region_head", method=method), 5, class_count)


def build_teacher_seeds(count):
    return Seeds(BOXES[:count], np.zeros(count, int), np.ones(count, np.float32))


@pytest.mark.parametrize(
    ("tag_count", "labels", "weights"),
    [
        (0, [2, 2, 2, 2, 2], [1, 1, 1, 1, 1]),
        (1, [0, 0, 2, 2, 2], [0.6, 0.6, 0.6, 0, 0]),
        (2, [0, 0, 2, 2, 1], [0.6, 0.6, 0.6, 0, 0.9]),
    ],
)
def test_match_proposals_labels_overlapping_proposals_and_ignores_distant_ones(tag_count, labels, weights):
    scores = np.array([[0.6, 0], [0.1, 0], [0.1, 0], [0.1, 0], [0.1, 0.9]])
    seeds = select_top_seeds(scores, BOXES, np.arange(tag_count))
    targets = match_proposals(BOXES, seeds, 2, 0.5, 0.1)
    assert targets.labels.tolist() == labels
    assert targets.weights.tolist() == weights


def test_select_top_seeds_assigns_a_proposal_to_at_most_one_class():
    scores = np.array([[0.6, 0.9], [0.1, 0.8], [0.5, 0.1], [0.1, 0.1], [0.1, 0.1]])
    seeds = select_top_seeds(scores, BOXES, np.arange(2))
    assert seeds.labels.tolist() == [1, 0]
    assert seeds.boxes.tolist() == BOXES[[0, 2]].tolist()
    assert select_top_seeds(scores[:1], BOXES[:1], np.arange(2)).labels.tolist() == [1]


def test_refinement_loss_includes_ignored_proposals_in_its_mean():
    # Zero features give each of three columns 1/3. The last two of the five proposals are ignored.
    targets = ImageTargets(BOXES, OBJECTNESS, TAGS, seeds=build_teacher_seeds(1))
    losses = build_streams("fast-rcnn").compute_losses(torch.zeros(5, 5), targets)
    assert losses["refinement1"].item() == pytest.approx(3 / 5 * math.log(3))


def test_select_mist_seeds_lets_a_suppressed_proposal_suppress_others():
    boxes = np.float32([(x, 0, x + 10, 10) for x in (0, 5, 10, 40, *range(100, 123))])
    seeds = select_mist_seeds(np.linspace(1, 0, len(boxes))[:, None], boxes, np.array([0]))
    assert seeds.boxes[:, 0].tolist() == [0, 40]


def test_encode_box_deltas_uses_the_fast_rcnn_parameterization():
    [deltas] = encode_box_deltas(BOXES[[1]], BOXES[[0]])
    assert deltas == pytest.approx([0, -1, 0, 5 * math.log(0.8)], abs=1e-5)


def test_decode_box_deltas_inverts_encoding():
    deltas = encode_box_deltas(BOXES[::-1], BOXES)
    assert decode_box_deltas(deltas, BOXES) == pytest.approx(BOXES[::-1], abs=1e-5)


def test_image_loss_weights_proposals_by_objectness():
    # Zero features give each proposal 1/2 × 1/5, and the weights sum to 2.
    targets = ImageTargets(BOXES, np.array([1, 1, 0, 0, 0]), TAGS)
    losses = build_streams().compute_losses(torch.zeros(5, 5), targets)
    assert losses["image"].item() == pytest.approx(-(math.log(0.2) + math.log(0.8)) / 2)


@pytest.mark.parametrize(("mask_side", "remaining_indices"), [(10, [0, 1, 2, 3, 4]), (60, [3, 4])])
def test_c_midn_removes_proposals_near_a_top_proposal_with_low_mask_coverage(mask_side, remaining_indices):
    streams = build_streams("c-midn")
    streams.miners[0].select.weight.data[0, 0] = 5
    mask = np.zeros((100, 100), bool)
    mask[:mask_side, :mask_side] = True
    losses = streams.compute_losses(torch.eye(5), ImageTargets(BOXES, OBJECTNESS, TAGS, {0: mask}))
    losses["second_image"].backward()
    assert streams.miners[1].select.weight.grad[0].nonzero().flatten().tolist() == remaining_indices


@pytest.mark.parametrize("class_count", [1, 2])
@pytest.mark.parametrize("method", ["wsddn", "oicr", "c-midn", "mist", "fast-rcnn"])
def test_streams_learn_which_proposal_contains_the_object(method, class_count):
    streams = build_streams(method, class_count)
    optimizer = torch.optim.Adam(streams.parameters(), 0.05)
    positive_features = torch.eye(5)[[0, 0, 1, 2, 3]]
    negative_features = torch.eye(5)[[1, 2, 1, 2, 3]]
    samples = [
        (positive_features, np.arange(class_count) == 0),
        (negative_features, np.zeros(class_count, bool)),
    ]
    mask = np.pad(np.ones((10, 10), bool), (0, 90))
    for _ in range(80):
        optimizer.zero_grad()
        for features, tags in samples:
            seeds = build_teacher_seeds(tags.sum()) if method == "fast-rcnn" else None
            targets = ImageTargets(BOXES, OBJECTNESS, tags, {0: mask}, seeds)
            sum(streams.compute_losses(features, targets).values()).backward()
        optimizer.step()
    scores = streams(positive_features)[:, 0]  # MIST and OICR ignore the last two proposals
    assert scores[0] > 0.15
    assert scores[0] > 3 * scores[2]
    assert scores[0] > 3 * streams(negative_features)[0, 0]


@pytest.mark.parametrize("requires_grad", [False, True])
def test_max_pool_rois_pools_the_same_locations_in_a_flipped_view(requires_grad):
    features = torch.arange(24.0).reshape(4, 6, 1).requires_grad_(requires_grad)
    box = np.array([[10, 10, 30, 30]], np.float32)  # columns 1 and 2 of rows 1 and 2
    pooled = max_pool_rois(features, normalize_view_boxes(box, (60, 40), False), 2)
    flipped = max_pool_rois(features.flip(1), normalize_view_boxes(box, (60, 40), True), 2)
    assert pooled.flatten().tolist() == flipped.flip(2).flatten().tolist() == [7, 8, 13, 14]
