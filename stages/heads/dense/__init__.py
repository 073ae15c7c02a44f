"""The two-stage detector that release 0.2.0 trained on box annotations. Its stored models still predict.

model.py and refiner.py define the networks, blend.py fuses their detections with a teacher's, and
onnx_ops.py is the ONNX form of that fusion.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, model_validator

from wsod.config.settings import Count
from wsod.errors import WsodError
from wsod.runtime.devices import Device
from wsod.stages.base import HeadNode, Node

if TYPE_CHECKING:
    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.stages.heads.dense.model import DenseDetector
    from wsod.stages.training_set import TrainingSet

UPGRADE_STEP = (
    "a dense_head can no longer be trained. Replace it by a node of kind `student` with the inputs backbone "
    "and teacher, and its `blend` or `detect` node by one of kind `student_detections`."
)


class DenseHead(HeadNode):
    """The head of a model that release 0.2.0 trained with `--boxes`. New runs train a `student`."""

    needs = {"features": "features", "backbone": "backbone", "teacher": "detections", "survey": "survey"}
    optional = ("teacher", "survey")
    finds_boxes = True

    channels: Count = 384
    """The number of principal components of the features to keep."""
    width: Count = 64
    """The channels of each convolution in the proposal head."""
    dilations: tuple[Count, ...] = (1, 2, 4)
    """The dilation of each 3 × 3 convolution in the proposal head."""
    candidates: Count = 100
    """The maximum number of regions to classify per image."""
    refinements: Annotated[int, Field(ge=0, le=16)] = 4
    """The number of box refinement iterations."""

    @model_validator(mode="before")
    @classmethod
    def _drop_training_settings(cls, raw_values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in raw_values.items() if key in cls.model_fields}

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        yield f": {UPGRADE_STEP}"

    def fit(self, data: TrainingSet) -> Checkpoint:
        raise WsodError(UPGRADE_STEP)

    def load(self, directory: Path, device: Device) -> DenseDetector:
        from wsod.stages.heads.dense.model import load_dense_detector

        return load_dense_detector(self, directory, device)
