"""A student detector that learns from augmented pixels, with box annotations, pseudo-labels or both.

supervision.py collects its labels from a training set. views.py and copy_paste.py augment the images, and
view_set.py draws the views. model.py is the network: box_head.py, which loss.py trains, and a linear layer,
which classifier.py fits. training.py runs both. detections.py detects.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field

from wsod.config.schedule import Schedule
from wsod.config.settings import Count, NonNegative, UnitInterval
from wsod.runtime.devices import Device
from wsod.stages.base import Node, TrainedNode

if TYPE_CHECKING:
    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.stages.heads.student.model import StudentDetector
    from wsod.stages.training_set import TrainingSet


class Student(TrainedNode["StudentDetector"]):
    """A one-stage detector, trained on annotations, `instances` and a `teacher`'s detections.

    Each image takes its labels from the first of those three that covers it.
    """

    output_type = "student"
    needs = {"backbone": "backbone", "teacher": "detections", "instances": "instances"}
    optional = ("teacher", "instances")
    finds_boxes = True
    predicts_on_gpu = True

    given_boxes: bool = False
    """Learn from the annotations of the setting `boxes`. This is supervision beyond tags."""
    prefers_teacher: bool = False
    """Take no labels from `instances`, which then only supply objects to paste."""
    max_images: Count = 3000
    """The maximum number of images that the teacher labels. An uncached teacher runs on these alone."""
    object_threshold: NonNegative = 0.5
    """A pseudo-label is an object from this multiple of the median score of its class's best boxes."""
    ignore_threshold: NonNegative = 0.2
    """From this multiple up to `object_threshold`, a pseudo-label is neither object nor background."""
    long_side: Annotated[int, Field(ge=32, le=1400)] | None = None
    """The long side of the network's input, in pixels. If null, it is selected from the objects' sizes."""
    object_side: Annotated[float, Field(gt=0)] = 4
    """The side in patches that the selected resolution gives to an object at the lower quartile of size."""
    patch_count: Count = 200_000
    """The total number of patches in the augmented views, unless that gives an image less than one view."""
    gpu_factor: Count = 4
    """On a GPU, `patch_count` and the batch size are multiplied by this."""
    paste_fraction: UnitInterval = 0.5
    """The fraction of the views into which masked objects of `instances` are pasted."""
    earlier: tuple[UnitInterval, ...] = (0.5, 0.75)
    """The backbone's layers that are read besides the last, as fractions of its depth."""
    width: Count = 128
    """The hidden channels of the box head."""
    regularization: Annotated[float, Field(gt=0)] = 3e-3
    """The L2 penalty of the box classifier."""
    finetune: bool = False
    """Train the backbone too, on new views in every step. A `student_backbone` node then supplies it."""
    backbone_rate: NonNegative = 0.1
    """With `finetune`, the backbone's learning rate relative to the head's."""
    train: Schedule = Schedule(
        optimizer="muon",
        learning_rate=3e-3,
        batch=4,
        epochs=4,
        min_steps=1000,
        warmup_steps=30,
        weight_decay=0.05,
    )

    @property
    def reads_boxes(self) -> bool:
        return self.given_boxes

    @property
    def reads_untagged(self) -> bool:
        return True

    def scale_to_device(self, device: str) -> Self:
        """Return these settings for the torch `device`."""
        factor = self.gpu_factor if device.startswith("cuda") else 1
        schedule = self.train.model_copy(update={"batch": factor * self.train.batch})
        return self.model_copy(update={"patch_count": factor * self.patch_count, "train": schedule})

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        if not self.given_boxes and not {"teacher", "instances"} & self.inputs.keys():
            yield ": it has no labels. Set inputs.teacher, inputs.instances or given_boxes=true."

    def fit(self, data: TrainingSet) -> Checkpoint:
        from wsod.stages.heads.student.training import fit_student

        return fit_student(self.scale_to_device(data.device), data)

    def load(self, directory: Path, device: Device) -> StudentDetector:
        from wsod.artifacts.checkpoints import read_checkpoint
        from wsod.stages.heads.student.model import restore_student

        return restore_student(read_checkpoint(directory), device)
