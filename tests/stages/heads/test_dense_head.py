"""The fusion of a stored dense head with its teacher, and the refusal to train a new one."""

import numpy as np
import pytest
from PIL import Image

from wsod.data.images.decoding import LazyImage
from wsod.errors import WsodError
from wsod.graph.presets import load_config
from wsod.stages.heads.dense import DenseHead
from wsod.stages.heads.dense.blend import Blend
from wsod.stages.heads.dense.model import DenseDetector
from wsod.stages.heads.detect import select_detections
from wsod.stages.heads.fusion import fuse_detections
from wsod.stages.inputs import ImageInputs
from wsod.values import Boxes, FeatureMap

CLASSES = ["blue", "green", "red"]


def test_preset_with_a_dense_head_is_refused_with_the_upgrade_step():
    inputs = {"features": "features", "backbone": "backbone"}
    nodes = {"old": {"kind": "dense_head", "inputs": inputs, "given_boxes": True}}
    with pytest.raises(WsodError, match="nodes.old: .*Replace it by a node of kind `student`"):
        load_config({"preset": "fast-voter", "nodes": nodes})


def test_fuse_detections_merges_overlapping_boxes_and_keeps_the_others():
    boxes = np.float32([[0, 0, 10, 10]])
    scores = np.float32([[0, 0.3, 0]])
    teacher_boxes = np.float32([[0, 0, 14, 10], [50, 0, 60, 9]])
    teacher_scores = np.float32([[0, 0.1, 0], [0, 0, 0.2]])
    fused_boxes, fused_scores = fuse_detections(boxes, scores, teacher_boxes, teacher_scores, 0.5)
    detections = select_detections(fused_boxes, fused_scores, CLASSES, 0.5, 10)
    assert detections.xyxy == pytest.approx(np.array([[0, 0, 11, 10], [50, 0, 60, 9]]))
    assert detections.scores == pytest.approx([0.4, 0.2])


def test_blend_uses_teacher_boxes_only_in_classes_with_a_fusion_weight():
    image = LazyImage(Image.new("RGB", (12, 12)))
    features = FeatureMap(np.ones((12, 12, 3), np.float16), earlier=(), responses=(), flipped=False)
    head = DenseDetector(DenseHead(kind="dense_head"), 3, CLASSES)
    head.teacher_shares[0] = 1
    head.teacher_scales[:] = 0.5
    teacher = Boxes(np.float32([[0, 0, 12, 12]] * 2), np.float32([0.8, 0.8]), np.array(["blue", "red"]))
    values = {"head": head, "features": [features], "teacher": teacher}
    detections = Blend(kind="blend").compute(ImageInputs(image, {role: role for role in values}, values.get))
    confident = detections[detections.scores > 0.2]
    assert confident.labels.tolist() == ["blue"]
    assert confident.scores == pytest.approx([0.4])
