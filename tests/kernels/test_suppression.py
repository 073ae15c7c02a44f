import numpy as np
import pytest
import torch
import torchvision

from benchmarks.kernels.scenes import make_clustered_boxes
from wsod.kernels import nms

IOUS = [0, 1e-9, 0.1, 0.3, 1 / 3, 0.5, 0.75, 0.9, 0.999, 1]


def assert_like_torchvision(boxes, scores):
    for iou in IOUS:
        expected = torchvision.ops.nms(torch.from_numpy(boxes), torch.from_numpy(scores), iou)
        assert nms(boxes, scores, iou).tolist() == expected.tolist(), iou


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [0, 1, 2, 33, 3000])
def test_nms_matches_torchvision_on_clustered_boxes(count, dtype):
    boxes, scores = make_clustered_boxes(count, seed=count)
    assert_like_torchvision(boxes.astype(dtype), scores.astype(dtype) - 0.5)


@pytest.mark.parametrize("scale, shift", [(1, 0), (0.1, 0), (1e-6, 0), (1e12, -5e12), (1, 1e7), (1e30, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_nms_matches_torchvision_on_ties_and_degenerate_boxes(seed, scale, shift):
    random = np.random.default_rng(seed)
    corners = np.sort(random.integers(11, size=(600, 2, 2)), axis=1).reshape(-1, 4)
    scores = random.choice(np.array([-2, -0.0, 0.0, 1e-42, 1, 3e38], np.float32), 600)
    assert_like_torchvision((corners * scale + shift).astype(np.float32), scores)


@pytest.mark.parametrize("fixed", [[0], [1, 3], [0, 1, 3], [0, 1, 2, 3]])
def test_nms_matches_torchvision_on_shared_edges(fixed):
    random = np.random.default_rng(0)
    boxes = (random.random((400, 4)) * 50 + [0, 0, 50, 50]).astype(np.float32)
    boxes[:, fixed] = boxes[0, fixed]
    assert_like_torchvision(boxes, random.random(400, np.float32))


def test_nms_matches_torchvision_with_outlier_boxes():
    boxes, scores = make_clustered_boxes(500, seed=0)
    boxes[:2] = [[1e9, 1e9, 2e9, 2e9], [-3e38, -3e38, 3e38, 3e38]]
    assert_like_torchvision(boxes, scores)


def test_suppressed_box_suppresses_no_other():
    keep_indices = nms([[8, 0, 18, 10], [4, 0, 14, 10], [0, 0, 10, 10]], [1, 2, 3], 0.4)
    assert keep_indices.tolist() == [2, 0]
    assert keep_indices.dtype == np.int64


@pytest.mark.parametrize("limit", [0, 1, 20, 10**30])
def test_nms_limit_truncates_the_result(limit):
    boxes, scores = make_clustered_boxes(300, seed=1)
    assert np.array_equal(nms(boxes, scores, 0.7, limit=limit), nms(boxes, scores, 0.7)[:limit])


@pytest.mark.parametrize(
    "name, value",
    [
        ("boxes", np.ones((1, 5))),
        ("boxes", [[0, 0, np.nan, 1]]),
        ("boxes", [[5, 0, 1, 1]]),
        ("boxes", np.ones((1, 4), bool)),
        ("scores", [1, 2]),
        ("scores", [np.nan]),
        ("iou", -0.1),
        ("iou", np.nan),
        ("limit", -1),
        ("limit", 2.5),
        ("device", "tpu"),
    ],
)
def test_nms_names_invalid_input(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        nms(**{"boxes": [[0, 0, 1, 1]], "scores": [1], "iou": 0.5, name: value})
