"""Run an exported detector as the manual describes, with only what the file's metadata states."""

import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from types import ModuleType

import numpy as np
import onnx

from wsod.data.images.decoding import LazyImage
from wsod.geometry import Size, rescale, scaled_size
from wsod.stages.heads.detect import select_detections
from wsod.values import Boxes

PADDING_VALUE = 114
Network = Callable[[np.ndarray], Sequence[np.ndarray]]  # from a file's input to its outputs


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with its telemetry disabled, unless the user has set that."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_module("onnxruntime")


def load_network(model: onnx.ModelProto, thread_count: int = 0) -> Network:
    """Return a function that runs `model` in ONNX Runtime, on `thread_count` CPU threads or with 0 on all."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3  # errors
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other work runs between calls
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    input_name = model.graph.input[0].name
    return lambda inputs: session.run(None, {input_name: inputs})


def letterbox_image(image: LazyImage, input_size: Size) -> tuple[np.ndarray, Size]:
    """Resize `image` to fit `input_size` at its aspect ratio, and pad it on the right and at the bottom.

    Returns:
        (1, 3, H, W) float32 RGB values from 0 to 1, and the image's size within them.
    """
    width, height = scaled_size(image.size, np.divide(input_size, image.size).min(), 1)
    canvas = np.full((1, 3, *input_size[::-1]), PADDING_VALUE, np.float32)
    canvas[0, :, :height, :width] = image.resized((width, height)).transpose(2, 0, 1)
    return canvas / 255, (width, height)


def fill_batches(samples: Sequence[np.ndarray], batch_size: int) -> list[np.ndarray]:
    """Concatenate (1, 3, H, W) `samples` to batches of `batch_size`, repeating some to fill the last."""
    indices = np.resize(np.arange(len(samples)), (math.ceil(len(samples) / batch_size), batch_size))
    return [np.concatenate([samples[index] for index in row]) for row in indices]


class OnnxDetector:
    """Detects objects with an exported model.

    Args:
        model: The exported model, with its metadata.
        network: Runs `model`. By default, ONNX Runtime does.
    """

    def __init__(self, model: onnx.ModelProto, network: Network | None = None) -> None:
        self._network = network or load_network(model)
        self._metadata = {entry.key: entry.value for entry in model.metadata_props}
        self._classes = json.loads(self._metadata["classes"])

    def detect_images(self, images: Sequence[LazyImage]) -> list[Boxes]:
        """Return the detections in each of `images`, at any score."""
        if "input_shape" not in self._metadata:
            outputs = (self._network(image.resized(image.size)) for image in images)
            return [
                Boxes(boxes, scores, np.array(self._classes)[class_ids])
                for boxes, scores, class_ids in outputs
            ]
        batch_size, _, height, width = json.loads(self._metadata["input_shape"])
        detections: list[Boxes] = []
        for start in range(0, len(images), batch_size):
            detections += self._detect_batch(images[start : start + batch_size], batch_size, (width, height))
        return detections

    def _detect_batch(
        self, images: Sequence[LazyImage], batch_size: int, input_size: Size
    ) -> Iterator[Boxes]:
        samples, resized_sizes = zip(*(letterbox_image(image, input_size) for image in images), strict=True)
        [batch] = fill_batches(samples, batch_size)
        boxes, scores = self._network(batch)
        iou_threshold = float(self._metadata["nms_iou"])
        max_count = int(self._metadata["max_detections"])
        for index, (image, size) in enumerate(zip(images, resized_sizes, strict=True)):
            image_boxes = rescale(boxes[index].clip(0, np.tile(size, 2)), size, image.size)
            yield select_detections(image_boxes, scores[index], self._classes, iou_threshold, max_count)
