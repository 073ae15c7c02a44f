"""The options, the comparison with the run, and the quantization of an ONNX export."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from tests.synthetic_run import write_synthetic_run
from wsod.data.images.decoding import LazyImage
from wsod.errors import WsodError
from wsod.export.onnx.inference import letterbox_image, load_network
from wsod.export.onnx.options import OnnxOptions
from wsod.export.onnx.precision import quantize_to_int8
from wsod.export.onnx.verification import measure_agreement
from wsod.export.run_export import export_run
from wsod.values import Boxes

CAT = ("cat", 0, 0.9)
DOG = ("dog", 100, 0.8)


def make_boxes(*rows):
    labels, lefts, scores = zip(*rows, strict=True)
    return Boxes(np.float32([(x, 0, x + 10, 10) for x in lefts]), np.float32(scores), np.array(labels))


@pytest.mark.parametrize(
    ("exported", "expected"),
    [
        (make_boxes(CAT, DOG, ("dog", 50, 0.1)), (4, 4)),
        (make_boxes(CAT), (2, 3)),
        (make_boxes(CAT, DOG, ("dog", 50, 0.7)), (4, 5)),
        (make_boxes(CAT, ("cat", 100, 0.8)), (2, 4)),
        (make_boxes(CAT, ("dog", 105, 0.8)), (2, 4)),
        (make_boxes(CAT, ("dog", 100, 0.3)), (2, 3)),
        (make_boxes(("cat", 0, np.nan)), (0, 3)),
        (Boxes.none(), (0, 2)),
    ],
)
def test_measure_agreement_counts_missing_additional_and_changed_boxes(exported, expected):
    assert measure_agreement([(exported, make_boxes(CAT, DOG))], {"cat": 0.5, "dog": 0.5}) == expected


@pytest.mark.parametrize(
    ("imgsz", "expected"), [(None, None), ("auto", (224, 224)), (640, (640, 640)), ("640x480", (640, 480))]
)
def test_resolve_input_size_reads_each_form(imgsz, expected):
    assert OnnxOptions(imgsz).resolve_input_size(224) == expected


@pytest.mark.parametrize(
    ("export_format", "options", "message"),
    [
        ("onnx", {"imgsz": "640,480"}, "use auto, N or WIDTHxHEIGHT"),
        ("onnx", {"imgsz": 0}, "sides from 32"),
        ("onnx", {"batch": 4}, "--batch 4 needs --imgsz"),
        ("onnx", {"precision": "fp16"}, "use one of float32, float16, int8"),
        ("onnx", {"test": True}, "--test is for the formats that hold images"),
        ("yolo", {"imgsz": 640}, "are for --format onnx"),
        ("cvat", {"test": True, "threshold": 0.5}, "takes no --threshold"),
        ("onxx", {}, "Did you mean 'onnx'"),
    ],
)
def test_export_run_rejects_invalid_options(tmp_path, export_format, options, message):
    with pytest.raises(WsodError, match=message):
        export_run(write_synthetic_run(tmp_path), export_format, tmp_path / "export", **options)


def test_letterbox_image_keeps_the_aspect_ratio_and_pads_at_the_bottom():
    pixels, resized_size = letterbox_image(LazyImage(Image.new("RGB", (200, 100), "red")), (64, 48))
    assert resized_size == (64, 32)
    assert pixels.shape == (1, 3, 48, 64) and pixels.dtype == np.float32
    assert pixels[0, :, 31, 63].tolist() == [1, 0, 0]
    np.testing.assert_allclose(pixels[0, :, 32:], 114 / 255)


@pytest.mark.parametrize(("token_outlier", "is_integer"), [(0, True), (2000, False)])
def test_quantize_to_int8_smooths_a_large_channel_and_spares_a_layer_with_outlying_tokens(
    token_outlier, is_integer
):
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(32, 16)).astype(np.float32)
    weight[0] /= 100
    tokens = rng.normal(size=(1, 4000, 32)).astype(np.float32)
    tokens[..., 0] = 100 * tokens[..., 0] + 500
    tokens[0, 0] += token_outlier
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    graph = helper.make_graph(nodes, "linear", inputs, outputs, [numpy_helper.from_array(weight, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    model = quantize_to_int8(model, [tokens])
    assert ("QuantizeLinear" in {node.op_type for node in model.graph.node}) == is_integer
    assert "w" not in {tensor.name for tensor in model.graph.initializer}
    expected = (tokens @ weight)[0, 1:]
    assert np.std(load_network(model)(tokens)[0][0, 1:] - expected) < 0.05 * np.std(expected)
