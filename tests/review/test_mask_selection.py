"""The extents of a clicked object and the instances of a merged box, from synthetic mask logits."""

import numpy as np
import pytest

from wsod.review.mask_selection import sample_grid_points, select_extents, select_instances

GRID_SIDE = 32
LEFT = (4, 8, 14, 20)
RIGHT = (14, 8, 26, 20)
GROUP = (4, 8, 26, 20)
STEM = (8, 8, 10, 11)
BACKGROUND = (0, 19, 32, 32)
EMPTY = (0, 0, 0, 0)


def create_logits(boxes):
    logits = np.full((len(boxes), GRID_SIDE, GRID_SIDE), -8, np.float32)
    for mask_logits, (x1, y1, x2, y2) in zip(logits, boxes, strict=True):
        mask_logits[y1:y2, x1:x2] = 8
    return logits


def convert_to_grid(boxes):
    return [tuple(box) for box in (boxes * GRID_SIDE).tolist()]


def test_select_extents_orders_distinct_boxes_by_area_and_indexes_the_best():
    logits = create_logits([GROUP, LEFT, EMPTY, STEM, LEFT])
    boxes, best_index = select_extents(logits, np.array([0.5, 0.9, 1, 0.7, 0.6]))
    assert convert_to_grid(boxes) == [STEM, LEFT, GROUP]
    assert best_index == 1


def test_select_extents_returns_no_box_for_empty_masks():
    boxes, _ = select_extents(create_logits([EMPTY] * 3), np.ones(3))
    assert boxes.shape == (0, 4)


@pytest.mark.parametrize("group_score", [0.6, 0.99])
def test_select_instances_drops_the_group_parts_duplicates_and_background(group_score):
    logits = create_logits([GROUP, STEM, LEFT, LEFT, RIGHT, BACKGROUND, EMPTY])
    scores = np.array([group_score, 0.95, 0.9, 0.85, 0.8, 1, 1])
    boxes = select_instances(logits, scores, np.array(GROUP) / GRID_SIDE)
    assert convert_to_grid(boxes) == [LEFT, RIGHT]


def test_select_instances_drops_the_background_of_a_box_that_fills_the_image():
    logits = create_logits([BACKGROUND, LEFT, RIGHT])
    boxes = select_instances(logits, np.array([1, 0.9, 0.8]), np.array([0, 0, 1, 1]))
    assert convert_to_grid(boxes) == [LEFT, RIGHT]


@pytest.mark.parametrize("masks, expected", [([LEFT, STEM], [LEFT]), ([BACKGROUND], [])])
def test_select_instances_does_not_split_a_single_object(masks, expected):
    boxes = select_instances(create_logits(masks), np.ones(len(masks)), np.array(LEFT) / GRID_SIDE)
    assert convert_to_grid(boxes) == expected


@pytest.mark.parametrize("box, grid_shape", [((10, 10, 210, 110), (8, 4)), ((5, 0, 6, 900), (2, 16))])
def test_sample_grid_points_follows_the_aspect_ratio_inside_the_box(box, grid_shape):
    points = sample_grid_points(np.array(box))
    assert tuple(len(np.unique(values)) for values in points.T) == grid_shape
    assert ((points > box[:2]) & (points < box[2:])).all()
