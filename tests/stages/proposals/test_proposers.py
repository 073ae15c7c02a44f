import numpy as np
import pytest

from tests.stages.stubs import BOXES, ConstantHead, build_inputs
from wsod.errors import WsodError
from wsod.geometry import iou
from wsod.stages.heads.region import RegionHead
from wsod.stages.proposals.edges.maps import compute_block_response, compute_feature_dissimilarity
from wsod.stages.proposals.point_boxes import PointBoxes
from wsod.stages.proposals.points import Points
from wsod.stages.proposals.rescore import Rescore
from wsod.stages.proposals.selective_search import SelectiveSearch
from wsod.stages.proposals.union import Union
from wsod.values import Boxes, CriticalPoints


def test_block_response_divides_each_selected_block_by_its_maximum():
    responses = [np.full((4, 4), 9.0), np.array([[0, 50.0], [0, 0]]), np.full((1, 1), 0.25)]
    assert compute_block_response(responses, (2, 3), (2, 2)).tolist() == [[1, 2], [1, 1]]


def test_block_response_rejects_a_block_that_the_backbone_lacks():
    with pytest.raises(WsodError, match="`blocks` includes 3, but the backbone has 1 CNN"):
        compute_block_response([np.ones((2, 2))], (1, 3), (2, 2))


def test_feature_dissimilarity_peaks_on_the_boundary_between_patches():
    features = np.zeros((4, 4, 2))
    features[:, :2, 0] = 1
    features[:, 2:, 1] = 1
    row = compute_feature_dissimilarity(features, (40, 40))[20]
    assert row[19:21] == pytest.approx([0.95, 0.95], abs=0.02)
    assert not row[:10].any()
    assert not row[30:].any()


def test_rescore_multiplies_objectness_by_foreground_probability_before_nms():
    head = ConstantHead([[0.1, 0.1], [0.3, 0.3], [0.9, 0]])
    proposals = Boxes(BOXES, np.array([1, 0.5, 0.2], np.float32))
    rescored = Rescore(kind="rescore").compute(build_inputs(head=head, features=[], proposals=proposals))
    assert rescored.xyxy.tolist() == BOXES[1:].tolist()
    assert rescored.scores == pytest.approx([0.3, 0.18])


def test_union_interleaves_by_rank_and_drops_duplicates():
    image = build_inputs(second=Boxes.unscored(BOXES[[2, 0]]), first=Boxes.unscored(BOXES[[0, 1]]))
    assert Union(kind="union").compute(image).xyxy.tolist() == BOXES[[0, 2, 1]].tolist()


def test_point_boxes_grow_in_five_aspect_ratios_until_one_of_each_reaches_the_border():
    points = CriticalPoints(np.array([[80, 50], [80, 50]], np.float32), np.array([0.9, 0.5]), np.arange(2), 1)
    boxes = PointBoxes(kind="point_boxes").generate_boxes(points, (200, 100)).xyxy
    is_inside = (boxes > 0).all(axis=1) & (boxes[:, 2:] < (200, 100)).all(axis=1)
    widths, heights = (boxes[is_inside, 2:] - boxes[is_inside, :2]).T
    assert set((widths / heights).astype(float).round(2)) == {1, 2, 0.5, 3, 0.33}
    assert np.allclose((boxes[is_inside, :2] + boxes[is_inside, 2:]) / 2, (80, 50))
    assert (~is_inside).sum() == 5


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"counter": "counter"}, []),
        ({"head": "joint"}, []),
        ({}, [".inputs: set exactly one of `counter` and `head`."]),
        ({"counter": "counter", "head": "joint"}, [".inputs: set exactly one of `counter` and `head`."]),
        ({"head": "plain"}, [".inputs.head: node 'plain' has no `counter` input."]),
    ],
)
def test_points_require_either_a_counter_or_a_head_with_one(inputs, expected):
    nodes = {
        "plain": RegionHead(kind="region_head"),
        "joint": RegionHead(kind="region_head", inputs={"counter": "counter"}),
    }
    assert list(Points(kind="points", inputs=inputs).validate_inputs(nodes)) == expected


def test_selective_search_finds_a_rectangle_and_is_deterministic():
    pixels = np.random.default_rng(0).integers(60, size=(90, 120, 3), dtype=np.uint8)
    pixels[20:60, 30:80] += 190
    search = SelectiveSearch(kind="selective_search", size=120)
    boxes = search.compute(build_inputs(pixels)).xyxy
    assert iou(boxes, np.array([[30, 20, 80, 60]])).max() > 0.9
    assert np.array_equal(search.compute(build_inputs(pixels)).xyxy, boxes)
