"""Distill a finished run to a student, which learns from the run's pseudo-labels."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wsod.artifacts.box_tables import read_boxes_by_image
from wsod.artifacts.directories import BOX_TABLE_FILE
from wsod.artifacts.resume import ResumeStore
from wsod.graph.finished_run import Run
from wsod.nn.backbones import Backbone
from wsod.runtime.devices import resolve_torch_device
from wsod.stages.heads.student import Student
from wsod.stages.heads.student.detections import StudentDetections
from wsod.stages.heads.student.model import StudentDetector, restore_student
from wsod.stages.inputs import ImageInputs
from wsod.stages.pseudo_labels import select_score_threshold, select_top_box_per_class
from wsod.stages.training_set import TrainingSet
from wsod.values import Boxes

THRESHOLD_IMAGE_COUNT = 300
STUDENT_SETTINGS = Student(kind="student", inputs={"backbone": "backbone", "teacher": "teacher"})


class DistilledStudent(NamedTuple):
    node: StudentDetections
    student: StudentDetector
    threshold: float  # its scores differ in scale from the run's


def distill_student(run: Run, backbone: Backbone) -> DistilledStudent:
    """Train a student with default settings on the frozen `backbone` and the pseudo-labels of `run`."""
    with tempfile.TemporaryDirectory() as temp_directory:
        data = _build_training_set(run, backbone, ResumeStore(Path(temp_directory), is_writer=False))
        student = restore_student(STUDENT_SETTINGS.fit(data), "auto")

    node = StudentDetections(kind="student_detections")
    models = {"head": student, "backbone": backbone}
    roles = {role: role for role in models}
    indices = data.sample(THRESHOLD_IMAGE_COUNT)
    images = (ImageInputs(data.image(index).picture, roles, models.__getitem__) for index in indices)
    top_boxes = (select_top_box_per_class(node.compute(image)) for image in images)
    tags = [np.array(data.classes)[data.tags[index]] for index in indices]
    return DistilledStudent(node, student, select_score_threshold(top_boxes, tags))


def _build_training_set(run: Run, backbone: Backbone, resume: ResumeStore) -> TrainingSet:
    tagged_ids = list(run.images.index[run.images["split"] == "train"])
    untagged_ids = list(run.images.index[run.images["split"] == "untagged"])
    image_ids = tagged_ids + untagged_ids
    pseudo_labels = read_boxes_by_image(run.directory / "pseudo_labels" / BOX_TABLE_FILE)
    tag_table = run.table("tags")
    tag_counts = pd.crosstab(tag_table["image_id"], tag_table["label"])
    tags = tag_counts.reindex(index=tagged_ids, columns=run.classes, fill_value=0).to_numpy() > 0

    def get_training_inputs(index: int) -> ImageInputs:
        values = {"teacher": pseudo_labels.get(image_ids[index], Boxes.none())}
        return ImageInputs(run.open_image(image_ids[index]), STUDENT_SETTINGS.inputs, values.__getitem__)

    return TrainingSet(
        classes=run.classes,
        tags=tags,
        counts=-tags.astype(int),
        inputs_of=get_training_inputs,
        nodes={},
        folders={},
        load={"backbone": backbone}.__getitem__,
        seed=run.config["seed"],
        device=resolve_torch_device("auto"),
        resume=resume,
        untagged=range(len(tagged_ids), len(image_ids)),
    )
