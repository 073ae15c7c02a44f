"""Decide for each class whether a student's detections are fused with its teacher's."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wsod.artifacts.directories import METADATA_FILE, read_json
from wsod.config.settings import Count, UnitInterval
from wsod.runtime.devices import Device
from wsod.stages.base import TrainedNode
from wsod.stages.localization.survey_result import SurveyResult

if TYPE_CHECKING:
    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.stages.training_set import TrainingSet

MIN_WEIGHT = 0.1  # a lower one does not justify running the teacher


class TeacherWeights(TrainedNode[np.ndarray]):
    """The weight of a voter beside its student, for each class. It is 0 unless the survey's cue is `tags`.

    In such everyday scenes objects vary so much that a briefly trained student is weaker than the voter.
    """

    output_type = "teacher_weights"
    needs = {"survey": "survey"}
    uses_gpu = False

    weight: UnitInterval = 0.5
    """The teacher's weight for a class without annotations. With 0, the student always ships alone."""
    halving_boxes: Count = 45
    """The number of annotated boxes of a class at which its weight is halved."""
    given_boxes: bool = False
    """Count the annotations of the setting `boxes`."""

    @property
    def reads_boxes(self) -> bool:
        return self.given_boxes

    def fit(self, data: TrainingSet) -> Checkpoint:
        from wsod.artifacts.checkpoints import Checkpoint

        box_counts = np.zeros(len(data.classes))
        for boxes in data.boxes.values():
            box_counts += np.bincount(boxes.get_class_ids(data.classes), minlength=len(data.classes))
        weights = self.weight / (1 + (box_counts / self.halving_boxes) ** 2)
        is_used = (weights >= MIN_WEIGHT) & (data.model("survey", SurveyResult).cue == "tags")
        return Checkpoint({}, {"weights": (weights * is_used).tolist()})

    def load(self, directory: Path, device: Device) -> np.ndarray:
        return np.array(read_json(directory / METADATA_FILE)["weights"], np.float32)
