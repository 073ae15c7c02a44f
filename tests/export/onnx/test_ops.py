"""The ONNX Script functions against the NumPy and Numba code that they transcribe."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from PIL import Image

from tests.synthetic_run import write_synthetic_run
from wsod.data.images.decoding import LazyImage
from wsod.export.onnx.export import build_metadata
from wsod.export.onnx.graph import GraphBuilder, add_selection_nodes
from wsod.nn.onnx_ops import resize_image
from wsod.nn.patch_ops import make_grid_centers
from wsod.nn.views import LazyViews
from wsod.stages.features.features import Features
from wsod.stages.heads.dense import onnx_ops as dense_ops
from wsod.stages.heads.detect import Detect, apply_box_voting, select_detections
from wsod.stages.heads.fusion import fuse_detections
from wsod.stages.heads.voter import Voter
from wsod.stages.heads.voter import onnx_ops as voter_ops
from wsod.stages.heads.voter.votes import Votes
from wsod.values import Boxes

GRID_SIDE = 24
GRID_SIZE = (GRID_SIDE, GRID_SIDE)


def run_function(function, *inputs):
    """Run `function` in ONNX Runtime, with any float64 `inputs` as float32."""
    model = function.to_model_proto()
    feeds = {}
    for value_info, value in zip(model.graph.input, inputs, strict=True):
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        value_info.type.CopyFrom(helper.make_tensor_type_proto(element_type, array.shape))
        feeds[value_info.name] = array
    for value_info in model.graph.output:
        value_info.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def make_random_boxes(count, rng):
    top_left = rng.uniform(0, GRID_SIDE / 2, (count, 2))
    sizes = rng.uniform(3, GRID_SIDE / 2, (count, 2))
    return np.hstack([top_left, top_left + sizes]).astype(np.float32)


def sort_detections(boxes, scores):
    """Return rows of `scores` and `boxes` by total score, without those whose scores are all 0."""
    rows = np.hstack([scores, boxes])[scores.any(axis=1)]
    assert len(rows) > 0
    return rows[np.argsort(rows[:, :-4].sum(axis=1))]


@pytest.mark.parametrize(
    ("side", "max_side", "expected_size"),
    [("long", 999, (96, 64)), ("short", 999, (160, 96)), ("short", 128, (128, 80))],
)
def test_resize_image_matches_lazy_views(side, max_side, expected_size):
    pixels = np.random.default_rng(0).integers(64, 192, (130, 210, 3), np.uint8)
    settings = Features(kind="features", scales=(96,), side=side, max_side=max_side)
    views = LazyViews(LazyImage(Image.fromarray(pixels)), SimpleNamespace(stride=16), settings)
    expected, _ = views.load_pixels(0)
    resized, box_scale = run_function(resize_image, pixels, 96.0, side == "short", float(max_side), 16.0)
    np.testing.assert_allclose(resized, expected.numpy(), atol=1)
    full_grid_box = np.array([0, 0, *expected_size]) / 16
    assert full_grid_box * box_scale == pytest.approx([0, 0, 210, 130])


@pytest.mark.parametrize("seed", range(4))
def test_decode_detections_matches_votes(seed):
    rng = np.random.default_rng(seed)
    settings = Voter(kind="voter")
    centers = make_grid_centers(*GRID_SIZE).flatten(0, 1).numpy()
    boxes = make_random_boxes(len(centers), rng)
    probabilities = rng.uniform(0, 0.01, (len(centers), 4))
    for object_box in make_random_boxes(6, rng):
        is_inside = ((centers > object_box[:2]) & (centers < object_box[2:])).all(axis=1)
        boxes[is_inside] = object_box + rng.normal(0, 0.4, (is_inside.sum(), 4))
        probabilities[is_inside, rng.integers(3)] = rng.uniform(0.3, 1, is_inside.sum())
    votes = Votes(GRID_SIZE, len(centers), boxes, centers, probabilities.astype(np.float32))
    expected = votes.decode_detections(Boxes.none(), GRID_SIZE, settings)
    options = (settings.voting_share, settings.fill, float(settings.half_score_votes), settings.side_quantile)
    actual = run_function(voter_ops.decode_detections, boxes, centers, probabilities, 1.0, *options)
    np.testing.assert_allclose(sort_detections(*actual), sort_detections(*expected), rtol=1e-3)


@pytest.mark.parametrize("iou_threshold", [0.3, 1.0])
def test_fuse_detections_matches_blend(iou_threshold):
    rng = np.random.default_rng(0)
    boxes = make_random_boxes(9, rng)
    scores = rng.random((9, 3))
    teacher_boxes = make_random_boxes(7, rng)
    teacher_labels = rng.integers(3, size=7)
    teacher_scores = rng.random(7)
    weights = np.array([0.2, 0.5, 0.7])
    scales = np.array([0.5, 1, 3])
    calibrated_scores = (np.eye(3)[teacher_labels] * teacher_scores[:, None] * scales).clip(max=1)
    expected = fuse_detections(
        boxes, scores * (1 - weights), teacher_boxes, calibrated_scores * weights, iou_threshold
    )
    teacher = (teacher_boxes, teacher_scores, teacher_labels)
    actual = run_function(dense_ops.fuse_detections, boxes, scores, *teacher, weights, scales, iou_threshold)
    np.testing.assert_allclose(sort_detections(*actual), sort_detections(*expected), rtol=1e-4)


@pytest.mark.parametrize(("count", "voting_iou"), [(100, None), (12, None), (12, 0.4)])
def test_selection_nodes_apply_count_and_voting(count, voting_iou):
    rng = np.random.default_rng(0)
    boxes = make_random_boxes(80, rng)
    scores = rng.random((80, 2), np.float32)
    node = Detect(kind="detect", count=count, voting=voting_iou)
    graph = GraphBuilder()
    model = graph.build_model(add_selection_nodes(graph, boxes, scores, node), ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    actual_boxes, actual_scores, _ = session.run(None, {"image": np.zeros((1, 1, 3), np.uint8)})
    expected = select_detections(boxes, scores, ["a", "b"], node.nms, count)
    if voting_iou:
        expected = apply_box_voting(expected, boxes, scores, ["a", "b"], voting_iou)
    np.testing.assert_allclose(actual_boxes, expected.xyxy, rtol=1e-4)
    np.testing.assert_allclose(actual_scores, expected.scores)


def test_build_metadata_names_failed_classes(tmp_path, caplog):
    run = write_synthetic_run(tmp_path, failed_classes=["dog"])
    assert build_metadata(run, 0.5)["failed_classes"] == '["dog"]'
    assert "verdict on dog is 'failed'" in caplog.text
