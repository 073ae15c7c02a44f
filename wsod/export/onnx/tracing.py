"""Convert a torch module to ONNX."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from wsod.nn.onnx_ops import OPSET_VERSION


def trace_module(
    module: nn.Module, inputs: Mapping[str, Tensor], output_names: Sequence[str], dynamic_shapes: Any = None
) -> onnx.ModelProto:
    """Export a module on the CPU, without the exporter's log.

    Args:
        module: The network.
        inputs: An example of each argument, by its name in the graph.
        output_names: The name of each result in the graph.
        dynamic_shapes: As in `torch.export.export`. By default, the shapes are those of `inputs`.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.cpu().eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(output_names),
            dynamic_shapes=dynamic_shapes,
            opset_version=OPSET_VERSION,
            dynamo=True,
            verbose=False,
        )
    assert program
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # holds tracebacks, with local paths
    return model
