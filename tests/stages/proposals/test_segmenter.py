"""The prompts of the segmenter, and the proposals made of its masks."""

import json

import numpy as np
from pycocotools import mask as coco_mask

from wsod.stages.proposals.segmenter.masks import convert_masks_to_proposals
from wsod.stages.proposals.segmenter.prompts import sample_points, select_prompt_boxes
from wsod.values import Boxes


def test_select_prompt_boxes_drops_duplicates_and_low_scores():
    boxes = np.float32([[0, 0, 50, 50], [1, 0, 50, 50], [60, 0, 90, 30], [0, 60, 30, 90]])
    selected = select_prompt_boxes(Boxes(boxes, np.float32([0.9, 0.8, 0.2, 0.01])))
    np.testing.assert_array_equal(selected.xyxy, boxes[[0, 2]])


def test_sample_points_stays_inside_the_boxes_and_prompts_a_small_one_early():
    boxes = Boxes(np.float32([[0, 0, 300, 300], [500, 100, 520, 120]]), np.float32([0.9, 0.3]))
    points = sample_points(boxes, (600, 300), 12)
    is_inside = ((points[:, None] > boxes.xyxy[:, :2]) & (points[:, None] < boxes.xyxy[:, 2:])).all(axis=2)
    assert is_inside.any(axis=1).all()
    assert is_inside[:2].any(axis=0).all()
    assert len(np.unique(points, axis=0)) == 12


def test_sample_points_follows_the_class_map_inside_a_box():
    class_map = np.zeros((8, 8), np.float32)
    class_map[:, :2] = 1
    center, *points = sample_points(Boxes.unscored(np.float32([[0, 0, 80, 80]])), (80, 80), 8, class_map)
    assert center.tolist() == [40, 40]
    assert np.max(points, axis=0)[0] < 30


def test_sample_points_covers_the_image_if_there_is_no_box():
    points = sample_points(select_prompt_boxes(Boxes.none()), (600, 300), 12)
    quadrants = {(x > 300, y > 150) for x, y in points}
    assert len(quadrants) == 4


def test_convert_masks_to_proposals_ranks_by_stability_and_encodes_the_cleaned_mask():
    logits = np.full((4, 16, 16), -5.0)
    logits[0, 8:16, 8:12] = 5
    logits[0, 8:16, 12:16] = 0.5  # unstable
    logits[1:3, 2:6, 0:8] = 5
    logits[1, 15, 15] = 5  # a small component
    proposals = convert_masks_to_proposals(logits, np.array([1, 0.9, 0.8, 1]), (160, 80), iou_threshold=0.8)
    np.testing.assert_allclose(proposals.xyxy, [[0, 10, 80, 30], [80, 40, 160, 80], [0, 0, 0, 0]])
    np.testing.assert_allclose(proposals.scores, [0.9, 0.5, 0])
    np.testing.assert_array_equal(coco_mask.decode(json.loads(proposals.masks[0])), logits[2] > 0)
