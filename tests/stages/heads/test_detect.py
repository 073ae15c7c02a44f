import numpy as np
import pytest

from tests.stages.stubs import BOXES, ConstantHead, build_inputs
from wsod.stages.heads.detect import Detect, apply_per_class_nms, select_detections
from wsod.values import Boxes


@pytest.mark.parametrize(("limit", "expected"), [(None, [3, 4, 2]), (1, [3, 2])])
def test_apply_per_class_nms_suppresses_only_within_a_class(limit, expected):
    boxes = np.float32([[0, 0, 10, 10]] * 4 + [[20, 20, 30, 30]])
    scores = np.float32([0.5, 0.6, 0.9, 0.7, 0.1])
    labels = np.array(["dog", "cat", "dog", "cat", "cat"])
    assert apply_per_class_nms(boxes, scores, labels, 0.5, limit).tolist() == expected


def test_select_detections_keeps_the_top_box_of_every_class_beyond_the_count():
    scores = np.array([[0.9, 0.01], [0.8, 0.02], [0.7, 0.005]], np.float32)
    detections = select_detections(BOXES, scores, ["cat", "dog"], 0.3, 2)
    assert detections.labels.tolist() == ["cat", "cat", "dog"]
    assert detections.scores == pytest.approx([0.9, 0.7, 0.02])


def test_detect_averages_the_scores_of_two_heads():
    image = build_inputs(
        head=ConstantHead([0.9, 0, 0.5]), second_head=ConstantHead([0.1, 0, 0.9]), features=[], proposals=None
    )
    detections = Detect(kind="detect").compute(image)
    assert detections.scores == pytest.approx([0.7, 0.5])
    assert detections.xyxy.tolist() == BOXES[[2, 0]].tolist()


def test_box_voting_moves_a_box_to_the_weighted_mean_of_its_neighbors():
    image = build_inputs(head=ConstantHead([0.6, 0.2, 0.5]), features=[], proposals=Boxes.unscored(BOXES))
    detections = Detect(kind="detect", voting=0.5).compute(image)
    assert detections.xyxy.tolist() == [[0, 0, 10, 9.75], BOXES[2].tolist()]


def test_detect_reranks_boxes_by_objectness():
    proposals = Boxes(BOXES, np.array([1, 4, 4], np.float32))
    image = build_inputs(head=ConstantHead([0.6, 0.4, 0.5]), features=[], proposals=proposals)
    assert Detect(kind="detect", objectness=0.5).compute(image).scores == pytest.approx([0.5, 0.4])
