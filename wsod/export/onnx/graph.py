"""Assemble the ONNX graph: resizing, the networks, vote decoding, fusion and NMS."""

from collections.abc import Sequence
from itertools import count

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, compose, helper, numpy_helper
from onnxscript import OnnxFunction

from wsod.export.onnx.networks import DENSE_OUTPUTS, VOTER_OUTPUTS, DetectorNetworks
from wsod.nn.onnx_ops import OPSET_VERSION, resize_image
from wsod.stages.heads.dense.blend import Blend
from wsod.stages.heads.dense.onnx_ops import fuse_detections
from wsod.stages.heads.detect import Detect
from wsod.stages.heads.onnx_ops import apply_box_voting, select_detections
from wsod.stages.heads.student.detections import StudentDetections
from wsod.stages.heads.voter.onnx_ops import decode_detections

IMAGE_INPUT = helper.make_tensor_value_info("image", TensorProto.UINT8, ["height", "width", 3])
OUTPUTS = (
    helper.make_tensor_value_info("boxes", TensorProto.FLOAT, ["detections", 4]),
    helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["detections"]),
    helper.make_tensor_value_info("labels", TensorProto.INT64, ["detections"]),
)
NETWORK_PREFIX = "net/"  # of the names of the values that torch exports

Value = str | float | np.ndarray  # the name of a value in the graph, or a constant


class GraphBuilder:
    """Builds a model from `IMAGE_INPUT` to `OUTPUTS` out of operators, functions and subgraphs."""

    def __init__(self) -> None:
        self._graph = helper.make_graph([], "wsod", [IMAGE_INPUT], OUTPUTS)
        self._functions: dict[str, onnx.FunctionProto] = {}
        self._value_names = (f"value_{index}" for index in count())

    def add_node(self, operator: str, inputs: Sequence[Value], output: str | None = None) -> str:
        """Apply `operator` to `inputs`, and return the result's name: `output`, or a generated one."""
        output = output or next(self._value_names)
        self._graph.node.append(helper.make_node(operator, list(map(self._ensure_named, inputs)), [output]))
        return output

    def call_function(self, function: OnnxFunction, *inputs: Value) -> list[str]:
        """Apply the ONNX Script `function` to `inputs`, and return the names of its results."""
        proto = function.to_function_proto()
        for dependency in (*function.to_model_proto().functions, proto):
            self._functions[dependency.name] = dependency
        input_names = [self._ensure_named(value) for value in inputs]
        output_names = [next(self._value_names) for _ in proto.output]
        self._graph.node.append(helper.make_node(proto.name, input_names, output_names, domain=proto.domain))
        return output_names

    def include_graph(self, graph: onnx.GraphProto) -> None:
        """Copy the nodes and weights of `graph`, whose inputs must already exist."""
        self._graph.node.extend(graph.node)
        self._graph.initializer.extend(graph.initializer)
        self._graph.value_info.extend([*graph.input, *graph.value_info])

    def build_model(self, outputs: Sequence[str], ir_version: int) -> onnx.ModelProto:
        """Bind the values `outputs` to `OUTPUTS`, and return an inlined model of `ir_version`."""
        for name, output in zip(outputs, OUTPUTS, strict=True):
            self.add_node("Identity", [name], output.name)
        functions = list(self._functions.values())
        opsets = [helper.make_opsetid("", OPSET_VERSION), helper.make_opsetid(functions[0].domain, 1)]
        model = helper.make_model(
            self._graph, functions=functions, opset_imports=opsets, ir_version=ir_version
        )
        model = onnx.inliner.inline_local_functions(model)
        del model.opset_import[1:]
        return model

    def _ensure_named(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        name = next(self._value_names)
        constant = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        self._graph.initializer.append(numpy_helper.from_array(constant, name))
        return name


def build_detector_graph(
    networks: DetectorNetworks, output: Detect | Blend, teacher: Detect | Blend
) -> onnx.ModelProto:
    """Build the complete detector.

    Args:
        networks: The backbones and heads. With both voters and a dense head, the voters are the teacher.
        output: The node whose `nms`, `count` and `voting` select the final detections.
        teacher: The node whose settings select the teacher's detections, if there is a teacher.
    """
    graph = GraphBuilder()
    box_scales = _add_resize_nodes(graph, networks)
    exported = networks.export_model()
    graph.include_graph(compose.add_prefix_graph(exported.graph, NETWORK_PREFIX))
    teacher_detections = None
    if networks.voters:
        boxes, scores = _add_vote_decoding_nodes(graph, networks, box_scales)
        if networks.dense:
            teacher_detections = add_selection_nodes(graph, boxes, scores, teacher)
    if networks.dense:
        features_name, head = networks.dense
        regions, scores = (NETWORK_PREFIX + name for name in DENSE_OUTPUTS)
        boxes = graph.add_node("Mul", [regions, box_scales[features_name]])
        if teacher_detections:
            calibration = (head.teacher_shares.numpy(), head.teacher_scales.numpy())
            boxes, scores = graph.call_function(
                fuse_detections, boxes, scores, *teacher_detections, *calibration, output.nms
            )
    return graph.build_model(add_selection_nodes(graph, boxes, scores, output), exported.ir_version)


def add_selection_nodes(
    graph: GraphBuilder, boxes: Value, scores: Value, node: Detect | Blend | StudentDetections
) -> list[str]:
    """Add the NMS and box voting of `node` to `graph`, for (R, 4) `boxes` with (R, K) `scores`.

    Returns:
        The names of the selected boxes, scores and labels.
    """
    max_count = np.array([node.count], np.int64)
    selected_boxes, selected_scores, labels = graph.call_function(
        select_detections, boxes, scores, node.nms, max_count
    )
    if isinstance(node, Detect) and node.voting is not None:
        [selected_boxes] = graph.call_function(
            apply_box_voting, selected_boxes, labels, boxes, scores, node.voting
        )
    return [selected_boxes, selected_scores, labels]


def _add_resize_nodes(graph: GraphBuilder, networks: DetectorNetworks) -> dict[str, str]:
    """Add the inputs of `networks` to `graph`. Returns each features node's scale from patches to pixels."""
    box_scales = {}
    for name, (settings, backbone) in networks.features.items():
        by_short_side = np.array(settings.side == "short")
        resize_options = (settings.scales[0], by_short_side, settings.max_side, backbone.stride)
        pixels, box_scales[name] = graph.call_function(resize_image, IMAGE_INPUT.name, *resize_options)
        graph.add_node("Identity", [pixels], NETWORK_PREFIX + name)
    return box_scales


def _add_vote_decoding_nodes(
    graph: GraphBuilder, networks: DetectorNetworks, box_scales: dict[str, str]
) -> tuple[str, str]:
    """Decode the votes of `networks` in `graph`. Returns the boxes, scaled by `box_scales`, and scores."""
    features_name, head = networks.voters[0]
    settings = head.settings
    boxes, scores = graph.call_function(
        decode_detections,
        *(NETWORK_PREFIX + name for name in VOTER_OUTPUTS),
        settings.voting_share,
        settings.fill,
        settings.half_score_votes,
        settings.side_quantile,
    )
    return graph.add_node("Mul", [boxes, box_scales[features_name]]), scores
