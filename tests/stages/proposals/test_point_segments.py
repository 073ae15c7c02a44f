import numpy as np

from tests.stages.stubs import build_inputs
from wsod.graph.presets import load_config
from wsod.graph.topology import describe_supervision
from wsod.stages.proposals.point_segments import PointSegments
from wsod.stages.proposals.segmenter.model import PromptableSegmenter
from wsod.values import CriticalPoints


class SquareSegmenter(PromptableSegmenter):
    """Segments a square of 10 pixels at each point of a 100 × 100 image, and nothing at the origin."""

    def __init__(self):
        pass

    def predict_masks(self, image, points, boxes):
        mask_logits = np.full((len(points), 100, 100), -9.0)
        for logits, (x, y) in zip(mask_logits, points.astype(int), strict=True):
            logits[y - 5 : y + 5, x - 5 : x + 5] = 9
        return mask_logits, np.linspace(0.9, 0.8, len(points))


def test_point_segments_prompts_the_top_distant_points_and_drops_empty_masks():
    xy = np.array([[20, 20], [24, 20], [0, 0], [60, 70], [90, 90]], np.float32)
    points = CriticalPoints(xy, np.ones(5, np.float32), np.zeros(5, int), 2)
    image = build_inputs(np.zeros((100, 100, 3), np.uint8), points=points, segmenter=SquareSegmenter())
    proposals = PointSegments(kind="point_segments", point_count=3).compute(image)
    assert proposals.xyxy.tolist() == [[15, 15, 25, 25], [55, 65, 65, 75]]


def test_segmenter_variant_is_labeled_as_trained_on_masks():
    _, nodes = load_config({"preset": "lstm-cctc-cpu-segmenter"})
    assert describe_supervision(nodes, "detections") == "tags and counts, with a segmenter trained on masks"
