"""Box voting, instance splitting, copy-paste augmentation and the box regressor, on synthetic inputs."""

import numpy as np
import pytest

from wsod.geometry import iou
from wsod.stages.heads.voter import Voter
from wsod.stages.heads.voter.box_voting import SupportRule, vote_boxes
from wsod.stages.heads.voter.copy_paste import CopyPaste
from wsod.stages.heads.voter.instances import ClassMask
from wsod.stages.heads.voter.model import BoxVoter, VotingHead, get_patch_centers
from wsod.stages.heads.voter.targets import PatchTargets
from wsod.stages.heads.voter.training import train_voter
from wsod.stages.heads.voter.votes import Votes
from wsod.stages.localization.class_maps.model import PatchClassifier
from wsod.stages.localization.masks import MASK_PIXELS_PER_PATCH, PackedMask, mask_to_box
from wsod.values import Boxes, FeatureMap

GRID_SHAPE = (12, 16)
IMAGE_SIZE = (160, 120)
PATCH_CENTERS = get_patch_centers(GRID_SHAPE, np.arange(np.prod(GRID_SHAPE)))
LEFT_BOX = np.float32([2, 2, 7, 10])
RIGHT_BOX = np.float32([7, 2, 12, 10])
UNION_BOX = [2, 2, 12, 10]


def make_touching_objects():
    """Return one mask over two adjacent objects, and noisy votes that distinguish them."""
    mask = np.zeros(GRID_SHAPE, np.float32)
    mask[2:10, 2:12] = 1
    votes = np.where(PATCH_CENTERS[:, :1] < 7, LEFT_BOX, RIGHT_BOX)
    noise = np.random.default_rng(0).normal(0, 0.2, votes.shape).astype(np.float32)
    return mask, votes + noise


def test_vote_boxes_selects_both_objects_and_not_their_union():
    mask, votes = make_touching_objects()
    votes = votes[mask.ravel() > 0]
    proposals = np.float32([LEFT_BOX + 0.5, LEFT_BOX, RIGHT_BOX - 0.5, UNION_BOX, [0, 0, 1, 1]])
    rule = SupportRule(fill=0.8, half_score_votes=6)
    boxes, scores = vote_boxes(proposals, votes, np.ones(len(votes), np.float32), rule)
    assert (scores > 0.5).sum() == 2
    assert scores[2:].max(initial=0) < 0.1
    assert iou(np.array([LEFT_BOX, RIGHT_BOX]), boxes[:2]).max(axis=1).min() > 0.95


def test_decode_detections_takes_each_edge_from_nearby_patches():
    predicted_boxes = np.where(PATCH_CENTERS[:, :1] < 8, [0, 0, 13, 12], [3, 0, 16, 12]).astype(np.float32)
    probabilities = np.ones((len(predicted_boxes), 1), np.float32)
    votes = Votes(GRID_SHAPE[::-1], len(predicted_boxes), predicted_boxes, PATCH_CENTERS, probabilities)
    boxes, _ = votes.decode_detections(Boxes.unscored(10 * predicted_boxes), IMAGE_SIZE, Voter(kind="voter"))
    assert boxes[0].tolist() == [0, 0, *IMAGE_SIZE]


def test_merge_views_keeps_every_vote_and_the_total_support():
    def make_votes(side):
        patch_count = side**2
        boxes = np.tile([0, 0, side, side], (patch_count, 1))
        centers = get_patch_centers((side, side), np.arange(patch_count))
        return Votes((side, side), patch_count, boxes, centers, np.ones((patch_count, 1)))

    merged = Votes.merge_views([make_votes(4), make_votes(8)])
    assert merged.boxes.tolist() == [[0, 0, 4, 4]] * 80
    assert merged.patch_centers.max() == 3.75
    assert 80 * merged.patch_area == pytest.approx(16)


def test_class_mask_splits_touching_objects_by_votes_but_not_by_connectivity():
    mask, votes = make_touching_objects()
    pixel_mask = np.kron(mask, np.ones((MASK_PIXELS_PER_PATCH, MASK_PIXELS_PER_PATCH))) > 0
    class_mask = ClassMask.from_masks(0, mask, pixel_mask)
    assert [instance.box.tolist() for instance in class_mask.split_by_connectivity()] == [UNION_BOX]
    boxes = sorted(instance.box.tolist() for instance in class_mask.split_by_votes(votes, 0.35))
    np.testing.assert_allclose(boxes, [LEFT_BOX, RIGHT_BOX], atol=0.2)
    assert len(list(class_mask.split_by_votes(votes, 0.35, count=1))) == 1


def test_copy_paste_masks_are_disjoint_and_cover_adjacent_objects():
    pixels = np.zeros((120, 160, 3), np.uint8)
    pixels[40:80, 60:90] = 255
    instances = {0: [(0, PackedMask.from_mask(pixels[::2, ::2, 0] > 0))]}
    copy_paste = CopyPaste(instances, np.ones((1, 1), bool), lambda _: pixels, np.random.default_rng(0))
    overlapping_image_count = 0
    for _ in range(20):
        image, masks = copy_paste.generate_image()
        assert np.sum(masks, axis=0).max() == 1
        assert image[np.any(masks, axis=0)].mean() > 200
        boxes = np.array([mask_to_box(mask) for mask in masks])
        overlapping_image_count += np.triu(iou(boxes, boxes), 1).any()
    assert overlapping_image_count > 5


def test_train_voter_fits_weighted_targets_and_ignores_zero_weights():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(*GRID_SHAPE, 32)).astype(np.float16)
    is_inside = (LEFT_BOX[:2] < PATCH_CENTERS) & (LEFT_BOX[2:] > PATCH_CENTERS)
    patch_indices = np.flatnonzero(is_inside.all(axis=1))
    weighted = PatchTargets.from_instance(features, patch_indices, LEFT_BOX, 1, rng)
    ignored = PatchTargets.from_instance(features, patch_indices, np.float32([0, 0, 16, 12]), 0, rng)
    settings = Voter(kind="voter", width=64, train={"steps": 200, "batch": 32, "learning_rate": 0.01})
    voter, _ = train_voter([weighted, ignored, ignored, ignored], settings, 0, 0, "cpu", None)
    votes = voter.predict_votes(features, patch_indices)[patch_indices]
    assert iou(LEFT_BOX[None], votes).mean() > 0.8


def test_voting_head_returns_the_same_detection_with_a_flipped_view():
    mask, _ = make_touching_objects()
    classifier = PatchClassifier(1, 2, 0)
    classifier.predict_probabilities = lambda view: np.dstack([view.values, np.full_like(view.values, 0.001)])
    voter = BoxVoter(1, 4)
    voter.predict_votes = lambda features, _: np.tile(mask_to_box(features[..., 0] > 0), (features.size, 1))
    head = VotingHead(Voter(kind="voter"), classifier, voter, ["cat", "dog"])
    view = FeatureMap(mask[..., None], (), (), False)
    flipped_view = FeatureMap(mask[:, ::-1, None], (), (), True)
    proposals = Boxes(np.float32([[25, 25, 125, 105]]), np.ones(1, np.float32))

    boxes, scores = head.predict([view], proposals, IMAGE_SIZE)
    assert boxes[0] == pytest.approx([20, 20, 120, 100])
    assert scores[0, 0] > 0.9
    assert 0 < scores[1, 1] < 1e-3

    merged_boxes, merged_scores = head.predict([view, flipped_view], proposals, IMAGE_SIZE)
    assert merged_boxes[0] == pytest.approx(boxes[0])
    assert merged_scores[0] == pytest.approx(scores[0])
