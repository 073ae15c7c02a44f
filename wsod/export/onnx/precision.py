"""Convert a backbone's ONNX model to float16 or int8. Its input and output stay float32.

With int8, every weight matrix is stored in 8 bits, and a linear layer also computes in int8 if it tolerates
that. A few channels of a transformer's activations are far larger than the rest, so each channel is centered
and part of its range is moved into the weights, as in SmoothQuant (Xiao et al., 2023). Convolutions compute
in float32: the activations of small CNNs are too sensitive to quantize without retraining.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from wsod.export.onnx.inference import import_onnxruntime, load_network
from wsod.runtime.progress import log, track_progress

SMOOTHING_STRENGTH = 0.65  # SmoothQuant's alpha
MAX_RELATIVE_NOISE = 0.05  # the RMS error that rounding its input may add to a layer's output
MAX_ACTIVATION_CODE = 255
MAX_WEIGHT_CODE = 127
MAX_PRODUCT_WEIGHT_CODE = 63  # larger ones overflow the 16-bit sums of x86 processors without VNNI
EPSILON = 1e-6


class ChannelStatistics(NamedTuple):
    """(C,) values for the channels of a layer's input."""

    means: np.ndarray
    minimums: np.ndarray
    maximums: np.ndarray
    deviations: np.ndarray  # the mean absolute deviation, which outlying tokens inflate less than the std


class InputQuantization(NamedTuple):
    """Maps a layer's input x to the code `round((x - offsets) / divisors / step) + zero_point`."""

    offsets: np.ndarray  # (C,)
    divisors: np.ndarray  # (C,)
    step: float
    zero_point: int
    relative_noise: float  # the estimated RMS error in the layer's output, relative to that output


def convert_to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model` with float16 weights and operators."""
    import_onnxruntime()
    from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    # A variance can overflow in float16, and OpenCV cannot normalize with float16 weights.
    float32_operators = [*DEFAULT_OP_BLOCK_LIST, "LayerNormalization"]
    converted = OnnxModel(
        convert_float_to_float16(model, keep_io_types=True, op_block_list=float32_operators)
    )
    converted.topological_sort()  # the casts are appended last
    return converted.model


def quantize_to_int8(model: onnx.ModelProto, batches: Sequence[np.ndarray]) -> onnx.ModelProto:
    """Quantize a model in place, and return it.

    Args:
        model: A float32 model with one input.
        batches: Typical values of that input, which calibrate the range of each activation.
    """
    graph = model.graph
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("MatMul", "Conv") and node.input[1] in weights]
    linear_inputs = [layer.input[0] for layer in layers if layer.op_type == "MatMul"]
    statistics = _measure_channels(model, linear_inputs, batches) if linear_inputs else {}
    replacements = {}
    integer_layer_count = 0
    for layer in layers:
        weight = weights[layer.input[1]]
        rewriter = _LayerRewriter(graph, layer)
        input_statistics = statistics[layer.input[0]] if layer.op_type == "MatMul" else None
        quantization = plan_input_quantization(weight, input_statistics) if input_statistics else None
        if quantization and quantization.relative_noise <= MAX_RELATIVE_NOISE:
            rewriter.add_integer_product(weight, quantization)
            integer_layer_count += 1
        else:
            rewriter.add_float_layer(weight, input_statistics)
        replacements[layer.output[0]] = rewriter.nodes
    _replace_nodes(graph, replacements)
    log.info(
        f"{len(layers)} layers have int8 weights, and {integer_layer_count} of them also compute in int8."
    )
    return model


def plan_input_quantization(weight: np.ndarray, statistics: ChannelStatistics) -> InputQuantization:
    """Select the quantization of a linear layer's input, given its `statistics` and the (C, D) `weight`."""
    minimums = statistics.minimums - statistics.means
    maximums = statistics.maximums - statistics.means
    divisors = _compute_smoothing_divisors(weight, np.maximum(maximums, -minimums))
    lowest = (minimums / divisors).min(initial=0)
    step = ((maximums / divisors).max(initial=EPSILON) - lowest) / MAX_ACTIVATION_CODE
    gains = np.square(weight).sum(axis=1) + EPSILON**2
    noise_variance = gains @ np.square(divisors * step) / 12
    signal_variance = gains @ np.square(statistics.deviations + EPSILON)
    relative_noise = float(np.sqrt(noise_variance / signal_variance))
    return InputQuantization(statistics.means, divisors, float(step), round(-lowest / step), relative_noise)


def _compute_smoothing_divisors(weight: np.ndarray, input_magnitudes: np.ndarray) -> np.ndarray:
    """Return (C,) divisors that balance the (C,) `input_magnitudes` against the rows of (C, D) `weight`."""
    weight_magnitudes = np.abs(weight).max(axis=1) + EPSILON
    return (input_magnitudes + EPSILON) ** SMOOTHING_STRENGTH / weight_magnitudes ** (1 - SMOOTHING_STRENGTH)


def _measure_channels(
    model: onnx.ModelProto, names: Sequence[str], batches: Sequence[np.ndarray]
) -> dict[str, ChannelStatistics]:
    """Return the statistics of the (..., C) values `names`, when `model` runs on `batches`."""
    samples: dict[str, list[np.ndarray]] = {name: [] for name in names}
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in samples)
    network = load_network(probe)
    for batch in track_progress(batches, "calibration batches", quiet_if_quick=True):
        for name, activations in zip(samples, network(batch), strict=True):
            values = activations.reshape(-1, activations.shape[-1])
            means = values.mean(axis=0)
            deviations = np.abs(values - means).mean(axis=0)
            samples[name].append(np.stack([means, values.min(axis=0), values.max(axis=0), deviations]))
    statistics = {}
    for name, batch_statistics in samples.items():
        means, minimums, maximums, deviations = np.stack(batch_statistics, axis=1)
        statistics[name] = ChannelStatistics(
            means.mean(axis=0), minimums.min(axis=0), maximums.max(axis=0), deviations.mean(axis=0)
        )
    return statistics


def _quantize_weight(weight: np.ndarray, output_axis: int, max_code: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the int8 codes of `weight` up to `max_code`, and a broadcastable step along `output_axis`."""
    other_axes = tuple(axis for axis in range(weight.ndim) if axis != output_axis)
    steps = np.maximum(np.abs(weight).max(axis=other_axes, keepdims=True), EPSILON) / max_code
    return np.round(weight / steps).astype(np.int8), steps.astype(np.float32)


class _LayerRewriter:
    """Builds the `nodes` that replace `layer`, and adds their constants to `graph`."""

    def __init__(self, graph: onnx.GraphProto, layer: onnx.NodeProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph = graph
        self._layer = layer

    def add_float_layer(self, weight: np.ndarray, statistics: ChannelStatistics | None) -> None:
        """Compute in float32, and store `weight` in int8. A linear layer has its input's `statistics`."""
        if statistics:  # the weights of large input channels need the finest steps
            magnitudes = np.abs(statistics.means) + statistics.deviations
            divisors = _compute_smoothing_divisors(weight, magnitudes)[:, None]
            restored = self._add_node("Div", self._add_stored_weight(weight * divisors, 1), divisors)
        else:
            restored = self._add_stored_weight(weight, 0)
        self._layer.input[1] = restored
        self.nodes.append(self._layer)

    def add_integer_product(self, weight: np.ndarray, quantization: InputQuantization) -> None:
        """Multiply in int8 by the (C, D) `weight`, with the input's `quantization`."""
        centered = self._add_node("Sub", self._layer.input[0], quantization.offsets)
        smoothed = self._add_node("Mul", centered, 1 / quantization.divisors)
        grid = (np.array(quantization.step, np.float32), np.array(quantization.zero_point, np.uint8))
        inputs = self._add_node("DequantizeLinear", self._add_node("QuantizeLinear", smoothed, *grid), *grid)
        codes, steps = _quantize_weight(weight * quantization.divisors[:, None], 1, MAX_PRODUCT_WEIGHT_CODE)
        weights = self._add_node("DequantizeLinear", codes, steps[0], np.zeros_like(codes[0]), axis=1)
        # ONNX Runtime would fuse an Add with the product into a Gemm, which it then computes in float32.
        self._add_node("Sub", self._add_node("MatMul", inputs, weights), -quantization.offsets @ weight)
        self.nodes[-1].output[0] = self._layer.output[0]

    def _add_stored_weight(self, weight: np.ndarray, output_axis: int) -> str:
        codes, steps = _quantize_weight(weight, output_axis, MAX_WEIGHT_CODE)
        # Runtimes fold these nodes at loading, but would run a DequantizeLinear for every image.
        return self._add_node("Mul", self._add_node("Cast", codes, to=TensorProto.FLOAT), steps)

    def _add_node(self, operator: str, *inputs: str | np.ndarray, **attributes: int) -> str:
        name = f"{self._layer.output[0]}/int8_{len(self.nodes)}"
        input_names = []
        for index, value in enumerate(inputs):
            if isinstance(value, np.ndarray):
                self._graph.initializer.append(numpy_helper.from_array(value, f"{name}_{index}"))
            input_names.append(value if isinstance(value, str) else f"{name}_{index}")
        self.nodes.append(
            helper.make_node(operator, input_names, [name], name, None, None, None, **attributes)
        )
        return name


def _replace_nodes(graph: onnx.GraphProto, replacements: dict[str, list[onnx.NodeProto]]) -> None:
    """Substitute the nodes of `graph` whose output has `replacements`, and drop the unused weights."""
    nodes = [new_node for node in graph.node for new_node in replacements.get(node.output[0], [node])]
    used_names = {name for node in nodes for name in node.input}
    initializers = [tensor for tensor in graph.initializer if tensor.name in used_names]
    value_infos = [value for value in graph.value_info if value.name in used_names]
    graph.CopyFrom(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers, value_info=value_infos)
    )
