"""Detection with a student."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from wsod.config.settings import Count, UnitInterval
from wsod.geometry import rescale, scale_to_long_side
from wsod.stages.base import Node, PerImageNode
from wsod.stages.heads.detect import select_detections
from wsod.stages.heads.fusion import fuse_detections, scatter_scores
from wsod.stages.heads.student import Student
from wsod.stages.inputs import ImageInputs, check_type
from wsod.values import Boxes

MIN_SCORE = 1e-4
FUSION_IOU = 0.5


class StudentDetections(PerImageNode[Boxes]):
    """A student's detections after NMS in each class, at the resolution that it selected in training.

    They are fused with those of `teacher` for the classes to which `teacher_weights` gives a weight.
    """

    output_type = "detections"
    needs = {
        "head": "student",
        "backbone": "backbone",
        "teacher": "detections",
        "teacher_weights": "teacher_weights",
    }
    optional = ("teacher", "teacher_weights")
    uses_gpu = True
    batch = 16

    count: Count = 100
    """The maximum number of boxes in an image, besides the best of each class."""
    nms: UnitInterval = 0.6
    """The IoU above which the lower-scoring of two boxes of a class is suppressed."""

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        if ("teacher" in self.inputs) != ("teacher_weights" in self.inputs):
            yield ".inputs: name both teacher and teacher_weights, or neither."
        student = check_type(nodes[self.inputs["head"]], Student)
        training_backbone = student.inputs["backbone"]
        if student.finetune:
            if nodes[self.inputs["backbone"]].inputs.get("head") != self.inputs["head"]:
                yield f".inputs.backbone must be the student_backbone of head '{self.inputs['head']}'."
        elif self.inputs["backbone"] != training_backbone:
            yield (
                f".inputs.backbone is '{self.inputs['backbone']}', but head '{self.inputs['head']}' "
                f"was trained on backbone '{training_backbone}'."
            )

    def compute(self, image: ImageInputs) -> Boxes:
        return self._detect_batch([image])[0]

    def compute_batch(self, images: Sequence[ImageInputs]) -> Iterable[Boxes]:
        from wsod.nn.backbones import Backbone

        # Batching is no faster on a CPU, and would make the results depend on the batch's composition.
        if images[0].model("backbone", Backbone).mean.is_cpu:
            return map(self.compute, images)
        return self._detect_batch(images)

    def _detect_batch(self, images: Sequence[ImageInputs]) -> list[Boxes]:
        import torch

        from wsod.nn.backbones import Backbone
        from wsod.stages.heads.student.model import StudentDetector, extract_features

        student = images[0].model("head", StudentDetector)
        backbone = images[0].model("backbone", Backbone)
        indices_by_size = defaultdict(list)
        for index, image in enumerate(images):
            input_size = scale_to_long_side(image.picture.size, student.long_side, backbone.stride)
            indices_by_size[input_size].append(index)
        detections = {}
        for input_size, indices in indices_by_size.items():
            pixels = np.stack([images[index].picture.resized(input_size) for index in indices])
            with torch.no_grad():
                boxes, scores = student(extract_features(backbone, pixels, student.earlier_depths))
            boxes = boxes.cpu().numpy().clip(0, np.tile(input_size, 2))
            # Each class keeps its best box, which is the pseudo-label of a tag.
            min_scores = scores.amax(dim=1, keepdim=True).clamp(max=MIN_SCORE)
            scores = (scores * (scores >= min_scores)).cpu().numpy()
            for index, image_boxes, image_scores in zip(indices, boxes, scores, strict=True):
                image_boxes = rescale(image_boxes, input_size, images[index].picture.size)
                detections[index] = select_detections(
                    image_boxes, image_scores, student.classes, self.nms, self.count
                )
        return [
            self._fuse_teacher(image, detections[index], student.classes)
            for index, image in enumerate(images)
        ]

    def _fuse_teacher(self, image: ImageInputs, detections: Boxes, classes: Sequence[str]) -> Boxes:
        if "teacher" not in image or not image.model("teacher_weights", np.ndarray).any():
            return detections  # and the teacher does not run
        weights = image.model("teacher_weights", np.ndarray)
        teacher = image.boxes("teacher")
        student_scores = scatter_scores(detections, classes) * (1 - weights)
        teacher_scores = scatter_scores(teacher, classes) * weights
        boxes, scores = fuse_detections(
            detections.xyxy, student_scores, teacher.xyxy, teacher_scores, FUSION_IOU
        )
        return select_detections(boxes, scores, classes, FUSION_IOU, self.count)
