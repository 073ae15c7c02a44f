"""Fuse a dense head's detections with those of its teacher."""

from collections.abc import Iterator, Mapping

from wsod.config.settings import Count, UnitInterval
from wsod.stages.base import Node, PerImageNode
from wsod.stages.heads.dense import DenseHead
from wsod.stages.heads.detect import select_detections
from wsod.stages.heads.fusion import fuse_detections, scatter_scores
from wsod.stages.inputs import ImageInputs
from wsod.values import Boxes


class Blend(PerImageNode[Boxes]):
    """A dense head's detections fused with its teacher's, weighted by its accuracy on annotated images."""

    output_type = "detections"
    needs = {"head": "head", "features": "features", "teacher": "detections"}
    uses_gpu = True

    count: Count = 100
    """The maximum number of detections per image. Each class's top detection is kept in addition."""
    nms: UnitInterval = 0.5
    """The IoU threshold of box fusion and of per-class NMS."""

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        head_name = self.inputs["head"]
        teacher_name = self.inputs["teacher"]
        head = nodes[head_name]
        if not isinstance(head, DenseHead) or head.inputs.get("teacher") != teacher_name:
            yield f".inputs.head='{head_name}' must be a dense_head with inputs.teacher='{teacher_name}'."

    def compute(self, image: ImageInputs) -> Boxes:
        from wsod.stages.heads.dense.model import DenseDetector

        head = image.model("head", DenseDetector)
        boxes, scores = head.predict(image.features(), Boxes.none(), image.picture.size)
        if head.teacher_shares.any():  # otherwise the teacher need not run
            teacher = image.boxes("teacher")
            teacher_weights = head.teacher_shares.cpu().numpy()
            teacher_scales = head.teacher_scales.cpu().numpy()
            teacher_scores = (scatter_scores(teacher, head.classes) * teacher_scales).clip(max=1)
            weighted_scores = scores * (1 - teacher_weights)
            boxes, scores = fuse_detections(
                boxes, weighted_scores, teacher.xyxy, teacher_scores * teacher_weights, self.nms
            )
        return select_detections(boxes, scores, head.classes, self.nms, self.count)
