"""The ONNX form of a student: its backbone and head, for a fixed input or for an image of any size."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import compose
from onnxscript import FLOAT, script
from onnxscript import opset18 as op
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from wsod.data.images.decoding import LazyImage
from wsod.errors import WsodError
from wsod.export.onnx.graph import IMAGE_INPUT, NETWORK_PREFIX, GraphBuilder, add_selection_nodes
from wsod.export.onnx.inference import PADDING_VALUE, fill_batches, letterbox_image
from wsod.export.onnx.options import OnnxOptions
from wsod.export.onnx.precision import convert_to_float16, quantize_to_int8
from wsod.export.onnx.tracing import trace_module
from wsod.geometry import Size
from wsod.nn.backbones import Backbone
from wsod.nn.onnx_ops import resize_image
from wsod.stages.heads.student.detections import StudentDetections
from wsod.stages.heads.student.model import StudentDetector

INPUT_NAME = "images"
FEATURES_NAME = "features"
OUTPUT_NAMES = ("boxes", "scores")
EXAMPLE_GRID_SIZE = (23, 17)  # unequal, so that the exporter assumes no two dynamic sides to be equal
PREPROCESSING = (
    "Resize the upright RGB image to fit the input at its aspect ratio, with antialiasing. Pad it on the "
    f"right and at the bottom with {PADDING_VALUE}. Divide by 255, and transpose to float32 NCHW."
)
POSTPROCESSING = (
    "boxes is (batch, candidates, 4) xyxy in input pixels, and scores is (batch, candidates, classes). Clip "
    "the boxes to the resized image, apply class_thresholds, and run NMS in each class at nms_iou."
)


class _PortableOperatorsMode(TorchFunctionMode):
    """Replaces the operators that ONNX or a runtime does not support by equivalent ones."""

    def __torch_function__(self, func: Callable, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.adaptive_avg_pool2d and isinstance(args[1], tuple):
            side_pairs = list(zip(args[0].shape[2:], args[1], strict=True))
            if all(side % target == 0 for side, target in side_pairs):
                return F.avg_pool2d(args[0], [int(side // target) for side, target in side_pairs])
        if func is F.interpolate and isinstance(size := kwargs.get("size"), Sequence):
            is_static = all(isinstance(side, int) for side in size)
            if is_static and tuple(size) == args[0].shape[2:]:  # as for fixed position embeddings
                return args[0]
        if func is F.gelu and kwargs.get("approximate", "none") == "none":
            # OpenCV 5.1 crashes on the exporter's order of these factors.
            return args[0] * (torch.erf(args[0] / math.sqrt(2)) + 1) * 0.5
        return func(*args, **kwargs)


class _FeatureNetwork(nn.Module):
    """Maps (B, 3, H, W) RGB values from 0 to 1 to the (B, h, w, C) features that a student reads."""

    def __init__(self, backbone: Backbone, earlier_depths: Sequence[float], padding: Size) -> None:
        super().__init__()
        self.backbone = backbone
        self.earlier_depths = earlier_depths
        self.padding = padding

    def forward(self, images: Tensor) -> Tensor:
        if any(self.padding):
            images = F.pad(images, (0, self.padding[0], 0, self.padding[1]), value=PADDING_VALUE / 255)
        mean = self.backbone.mean.view(1, 3, 1, 1) / 255
        std = self.backbone.std.view(1, 3, 1, 1) / 255
        with _PortableOperatorsMode():
            output = self.backbone.extract_features((images - mean) / std, self.earlier_depths)
        return torch.cat(output.maps, dim=-1)


class _PortableHead(nn.Module):
    def __init__(self, student: StudentDetector) -> None:
        super().__init__()
        self.student = student

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        with _PortableOperatorsMode():
            return self.student(features)


def build_student_model(
    node: StudentDetections,
    student: StudentDetector,
    backbone: Backbone,
    options: OnnxOptions,
    calibration_images: Iterable[LazyImage],
) -> onnx.ModelProto:
    """Build a student's ONNX model, with the metadata that describes its input and outputs.

    Args:
        node: The settings of NMS.
        student: The head, on the CPU. It stays in float32, since it computes coordinates.
        backbone: The backbone, on the CPU. A fixed input size modifies its position embeddings.
        options: The input's shape and the backbone's precision.
        calibration_images: The images whose activations set the ranges of int8.
    """
    input_size = options.resolve_input_size(student.long_side)
    backbone_model, head_model = _trace_networks(student, backbone, input_size, options.batch)
    if options.precision == "float16":
        backbone_model = convert_to_float16(backbone_model)
    elif options.precision == "int8":
        calibration_size = input_size or (student.long_side, student.long_side)
        samples = [letterbox_image(image, calibration_size)[0] for image in calibration_images]
        if not samples:
            raise WsodError(
                "--precision int8 is calibrated on the run's training images, and none is readable."
            )
        backbone_model = quantize_to_int8(backbone_model, fill_batches(samples, options.batch))
    model = _connect_networks(backbone_model, head_model)

    metadata = {"precision": options.precision, "recommended_imgsz": str(student.long_side)}
    if input_size:
        metadata |= {
            "input_shape": json.dumps([options.batch, 3, *input_size[::-1]]),
            "preprocessing": PREPROCESSING,
            "postprocessing": POSTPROCESSING,
            "nms_iou": str(node.nms),
            "max_detections": str(node.count),
        }
    else:
        model = _add_resizing_and_nms(model, node, student.long_side, backbone.stride)
    onnx.helper.set_model_props(model, metadata)
    return model


def _trace_networks(
    student: StudentDetector, backbone: Backbone, input_size: Size | None, batch_size: int
) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Return the models of the backbone and the head. Without `input_size`, height and width are dynamic."""
    stride = backbone.stride
    width, height = input_size or (stride * EXAMPLE_GRID_SIZE[0], stride * EXAMPLE_GRID_SIZE[1])
    padding = (-width % stride, -height % stride)
    image_shapes = feature_shapes = None
    if input_size:
        _fix_position_embeddings(backbone, (width + padding[0], height + padding[1]))
    else:
        rows, columns = torch.export.dims("rows", "columns")
        image_shapes = [{2: stride * rows, 3: stride * columns}]
        feature_shapes = [{1: rows, 2: columns}]
    network = _FeatureNetwork(backbone, student.earlier_depths, padding)
    images = torch.zeros(batch_size, 3, height, width)
    with torch.no_grad():
        features = network(images[:1]).repeat(batch_size, 1, 1, 1).contiguous()
    return (
        trace_module(network, {INPUT_NAME: images}, [FEATURES_NAME], image_shapes),
        trace_module(_PortableHead(student), {FEATURES_NAME: features}, OUTPUT_NAMES, feature_shapes),
    )


def _fix_position_embeddings(backbone: Backbone, size: Size) -> None:
    """Resample a transformer's position embeddings once, since many runtimes lack antialiased resizing."""
    network: Any = getattr(backbone, "network", None)
    if hasattr(network, "set_input_size"):
        network.set_input_size(img_size=size[::-1])
        network.requires_grad_(False)


def _connect_networks(backbone_model: onnx.ModelProto, head_model: onnx.ModelProto) -> onnx.ModelProto:
    head_model = compose.add_prefix(head_model, "head/", rename_outputs=False)
    io_map = [(FEATURES_NAME, head_model.graph.input[0].name)]
    graph = compose.merge_graphs(backbone_model.graph, head_model.graph, io_map, name="wsod", doc_string="")
    return onnx.helper.make_model(
        graph, opset_imports=head_model.opset_import, ir_version=head_model.ir_version
    )


@script()
def _convert_to_batch(pixels: FLOAT) -> FLOAT:
    """Convert (H, W, 3) `pixels` from 0 to 255 to (1, 3, H, W) values from 0 to 1."""
    return op.Unsqueeze(op.Transpose(pixels, perm=[2, 0, 1]), [0]) / 255.0


@script()
def _map_to_image(boxes: FLOAT, scores: FLOAT, pixels: FLOAT, factors: FLOAT) -> tuple[FLOAT, FLOAT]:
    """Unbatch `boxes` and `scores`, clip the boxes to `pixels`, and scale them by `factors`."""
    limits = op.Cast(op.Gather(op.Shape(pixels), [1, 0, 1, 0]), to=FLOAT.dtype)
    return op.Min(op.Relu(op.Squeeze(boxes, [0])), limits) * factors, op.Squeeze(scores, [0])


def _add_resizing_and_nms(
    network: onnx.ModelProto, node: StudentDetections, long_side: int, stride: int
) -> onnx.ModelProto:
    graph = GraphBuilder()
    by_short_side = np.array(False)
    pixels, patch_size = graph.call_function(
        resize_image, IMAGE_INPUT.name, long_side, by_short_side, long_side, stride
    )
    graph.add_node("Identity", graph.call_function(_convert_to_batch, pixels), NETWORK_PREFIX + INPUT_NAME)
    graph.include_graph(compose.add_prefix_graph(network.graph, NETWORK_PREFIX))
    factors = graph.add_node("Div", [patch_size, stride])
    network_outputs = (NETWORK_PREFIX + name for name in OUTPUT_NAMES)
    boxes, scores = graph.call_function(_map_to_image, *network_outputs, pixels, factors)
    return graph.build_model(add_selection_nodes(graph, boxes, scores, node), network.ir_version)
