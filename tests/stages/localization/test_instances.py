"""The cues that tell a whole object from a part or a group, and the selection among candidates."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from wsod.data.images.decoding import LazyImage
from wsod.geometry import CORNERS, area, intersection
from wsod.stages.localization.instances import Instances
from wsod.stages.localization.instances.candidates import Candidates, pad_boxes
from wsod.stages.localization.instances.cues import (
    compute_image_cues,
    compute_prototype_similarities,
    extend_boxes,
)
from wsod.stages.localization.instances.prompting import segment_in_rounds
from wsod.stages.localization.instances.ranking import score_candidates, select_candidates
from wsod.values import Boxes

LEFT = [0, 0, 50, 50]
RIGHT = [50, 0, 100, 50]
PAIR = [0, 0, 100, 50]
PART = [10, 10, 35, 35]
SIDE = 64


def compute_cues(boxes, embeddings, qualities, teacher_box):
    """Return the cues of rectangular masks in an image whose class probability fills `teacher_box`."""
    boxes = np.float32(boxes)
    qualities = np.float32(qualities)
    candidates = Candidates(
        xyxy=boxes,
        masks=[None] * len(boxes),
        qualities=qualities,
        point_qualities=qualities,
        box_qualities=qualities,
        intersections=intersection(boxes[:, None], boxes),
        embeddings=np.float32(embeddings),
        class_densities=np.ones((len(boxes), 1)),
        class_fractions=area(boxes)[:, None] / area(np.float32(teacher_box)),
    )
    cues = compute_image_cues(candidates, candidates.embeddings, 0, Boxes.unscored(np.float32([teacher_box])))
    return cues.assign(image_id="image", label="apple", prototype_similarity=0)


def test_two_similar_masks_outrank_the_box_that_merges_them():
    cues = compute_cues([LEFT, RIGHT, PAIR], [[1, 0]] * 3, [0.9, 0.9, 0.5], PAIR)
    assert (cues["group"] > 0).tolist() == [False, False, True]
    selected = select_candidates(cues, score_candidates(cues))
    assert selected[CORNERS].to_numpy().tolist() == [LEFT, RIGHT]


def test_whole_object_outranks_its_dissimilar_part():
    cues = compute_cues([PART, LEFT], [[0, 1], [1, 0]], [0.95, 0.8], LEFT)
    assert (cues["part"] > 0).tolist() == [True, False]
    scores = score_candidates(cues)
    assert scores[1] > 0.5 > scores[0]


def test_select_candidates_suppresses_within_an_image_and_class_only():
    cues = pd.DataFrame([LEFT] * 4 + [PART], columns=CORNERS).assign(
        image_id=list("aaaba"), label=list("xxyxx")
    )
    selected = select_candidates(cues, np.array([0.9, 0.8, 0.7, 0.6, 0.5]))
    assert selected.index.tolist() == [0, 2, 3, 4]
    np.testing.assert_allclose(selected["score"], [0.9, 0.7, 0.6, 0.25])


def test_prototype_similarity_ignores_the_prototype_of_the_same_image():
    embeddings = np.float32([[1, 0], [1, 0], [1, 0], [0, 1]])
    similarities = compute_prototype_similarities(
        embeddings, np.array([0, 1, 2, 2]), np.array([1, 1, 0.5, 1])
    )
    assert similarities[2] > 0 > similarities[3]


def test_pad_boxes_adds_a_margin_within_the_image():
    padded = pad_boxes(np.float32([[100, 50, 200, 100], [0, 0, 400, 200]]), (400, 200))
    np.testing.assert_allclose(padded, [[98, 49, 202, 101], [0, 0, 400, 200]])


def test_extend_boxes_grows_only_toward_a_similar_box_and_never_shrinks():
    teacher_boxes = np.float32([[2, 0, 58, 50], PAIR])
    np.testing.assert_allclose(extend_boxes(np.float32([LEFT, LEFT]), teacher_boxes), [[0, 0, 54, 50], LEFT])


class GridSegmenter:
    """Returns for each point three masks of its cell, in a grid of `cell_count` × `cell_count` objects."""

    def __init__(self, cell_count):
        self.cell_side = SIDE // cell_count
        self.point_count = 0

    def embed_image(self, image):
        return None

    def decode_masks(self, embedding, points, boxes):
        self.point_count += len(points)
        logits = np.full((len(points), SIDE, SIDE), -5, np.float32)
        for mask, (x, y) in zip(logits, points.astype(int) // self.cell_side * self.cell_side, strict=True):
            mask[y : y + self.cell_side, x : x + self.cell_side] = 5
        return logits.repeat(3, axis=0), np.full(3 * len(points), 0.9, np.float32)


@pytest.mark.parametrize(
    ("cell_count", "class_probability", "expected_point_count"), [(1, 1, 16), (16, 1, 48), (16, 0.2, 16)]
)
def test_segment_in_rounds_continues_while_it_finds_new_objects_of_the_class(
    cell_count, class_probability, expected_point_count
):
    segmenter = GridSegmenter(cell_count)
    image = LazyImage(Image.new("RGB", (SIDE, SIDE)))
    class_map = np.full((4, 4), class_probability, np.float32)
    prompted, _ = segment_in_rounds(Instances(kind="instances"), segmenter, image, Boxes.none(), class_map)
    assert segmenter.point_count == expected_point_count
    assert prompted.is_from_point.tolist() == [True] * 3 * expected_point_count
