import numpy as np
import pytest

from tests.stages.stubs import BOXES
from wsod.stages.pseudo_labels import select_pseudo_labels, select_score_threshold
from wsod.values import Boxes


@pytest.mark.parametrize(("cat_scores", "expected"), [((0.9, 0.9, 0.2), 0.2), ((0.9, 0.9, 0.8), 0.3)])
def test_select_score_threshold_keeps_every_tag_and_a_margin_for_further_instances(cat_scores, expected):
    top_boxes = [Boxes(BOXES[:2], np.array([score, 0.1]), np.array(["cat", "dog"])) for score in cat_scores]
    assert select_score_threshold(top_boxes, [np.array(["cat"])] * 3) == pytest.approx(expected, abs=1e-3)


def test_select_pseudo_labels_keeps_a_low_scoring_top_box_only_for_a_tagged_class():
    detections = Boxes(BOXES, np.array([0.9, 0.3, 0.2]), np.array(["dog", "cat", "cat"]))
    assert select_pseudo_labels(detections, np.array(["cat"]), 0.5).scores.tolist() == [0.3]
