"""Load an ONNX model on one CPU thread, in each runtime that the exports support."""

import sys
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import onnx

from wsod.export.onnx.inference import Network, load_network


def load_in_openvino(model: onnx.ModelProto) -> Network:
    # OpenVINO reports its import to Intel through this package, and uses a stub if importing it fails.
    sys.modules["openvino_telemetry"] = None
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled_model = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    return lambda inputs: compiled_model(inputs).to_tuple()


def load_in_opencv(model: onnx.ModelProto) -> Network:
    cv2.setNumThreads(1)
    network = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    output_names = [output.name for output in model.graph.output]

    def run_network(inputs: np.ndarray) -> list[np.ndarray]:
        network.setInput(inputs)
        return list(network.forward(output_names))

    return run_network


RUNTIMES: dict[str, Callable[[onnx.ModelProto], Network]] = {
    "ONNX Runtime": partial(load_network, thread_count=1),
    "OpenVINO": load_in_openvino,
    "OpenCV": load_in_opencv,
}
