import numpy as np
import pytest
import torch

from tests.stages.stubs import build_inputs
from tests.stages.training_sets import build_training_set
from wsod.geometry import iou
from wsod.stages.heads.labels import Labels
from wsod.stages.heads.region.iou import IouHead
from wsod.stages.heads.region.iou.grids import describe_boxes
from wsod.stages.heads.region.iou.model import IouScorer
from wsod.stages.heads.region.iou.training import assign_targets
from wsod.values import Boxes, FeatureMap

SIDE = 16
SIZE = (SIDE, SIDE)


def build_scene(class_id, rng):
    """Return the view, the object's (1, 4) box and the proposals of an image with one object."""
    left, top = rng.integers(1, 7, 2)
    width, height = rng.integers(6, 10, 2)
    features = np.zeros((SIDE, SIDE, 5), np.float16)
    features[..., 4] = 1
    features[top : top + height, left : left + width] = np.eye(5)[class_id]
    box = np.array([[left, top, left + width, top + height]], np.float32)
    part = box - [0, 0, width / 2, height / 2]
    jittered = (box + rng.uniform(-2.9, 2.9, (40, 4))).clip(0, SIDE)
    return FeatureMap(features, (), (), False), box, Boxes.unscored(np.vstack([part, jittered, box]))


def test_describe_boxes_separates_a_tight_box_from_its_surroundings():
    features = torch.zeros(20, 20, 2)
    features[..., 0] = 1
    features[5:15, 5:15] = torch.tensor([0, 1])
    boxes = torch.tensor([[0.25, 0.25, 0.75, 0.75], [0, 0, 1, 1]])
    embeddings, grids = describe_boxes(features, torch.zeros(20, 20), boxes)
    is_inside = np.pad(np.ones((5, 5)), 2)
    assert embeddings[0].tolist() == pytest.approx([0, 1], abs=1e-5)
    assert grids[0, 0].numpy() == pytest.approx(3 * is_inside, abs=1e-4)
    assert grids[1, 3].numpy() == pytest.approx(is_inside, abs=1e-4)


def test_assign_targets_drops_ignored_boxes_and_leaves_tagged_classes_possible_elsewhere():
    boxes = np.array([[0, 0, 4, 4], [10, 10, 14, 14], [20, 20, 24, 24]], np.float32)
    labels = Labels(boxes[:2], np.array([1, 1]), np.array([1, 0], np.float32), np.array([False, True]))
    kept_boxes, targets = assign_targets(boxes, labels)
    assert kept_boxes.tolist() == boxes[[0, 2]].tolist()
    assert targets["ious"].tolist() == [1, 0]
    assert targets["is_possible"].tolist() == [[False, True, False], [False, True, True]]


def test_iou_head_localizes_a_class_whose_teacher_boxes_are_all_parts():
    rng = np.random.default_rng(0)
    class_ids = np.arange(24) % 4
    images = []
    for class_id in class_ids:
        view, box, proposals = build_scene(class_id, rng)
        teacher_box = proposals.xyxy[:1] if class_id == 0 else box
        teacher = Boxes(teacher_box, np.ones(1, np.float32), np.array(["abcd"[class_id]]))
        pixels = np.zeros((SIDE, SIDE, 3), np.uint8)
        images.append(build_inputs(pixels, features=[view], proposals=proposals, pseudo_labels=teacher))
    settings = IouHead(kind="iou_head", width=32, train={"steps": 100, "learning_rate": 3e-3})
    checkpoint = settings.fit(build_training_set(images, np.eye(4, dtype=int)[class_ids]))
    head = IouScorer(settings, 5, list("abcd")).eval()
    head.load_state_dict(checkpoint.tensors)
    view, box, proposals = build_scene(0, rng)
    boxes, scores = head.predict([view], proposals, SIZE)
    box_index, class_id = np.unravel_index(scores.argmax(), scores.shape)
    assert class_id == 0
    assert iou(boxes[[box_index]], box).item() > 0.7


def test_iou_head_trains_on_images_without_proposals_or_detections():
    view, _, _ = build_scene(0, np.random.default_rng(0))
    image = build_inputs(features=[view], proposals=Boxes.none(), pseudo_labels=Boxes.none())
    settings = IouHead(kind="iou_head", width=4, regress=True, train={"steps": 1})
    checkpoint = settings.fit(build_training_set([image], np.ones((1, 1), int)))
    assert checkpoint.facts["losses"] == [{"step": 1, "classes": 0, "iou": 0, "boxes": 0}]


def test_iou_scorer_predicts_the_same_for_a_flipped_view_and_only_the_top_proposals():
    view, _, proposals = build_scene(0, np.random.default_rng(0))
    flipped_view = FeatureMap(view.values[:, ::-1].copy(), (), (), True)
    head = IouScorer(IouHead(kind="iou_head", count=5, regress=True), 5, ["a"]).eval()
    boxes, scores = head.predict([view], proposals, SIZE)
    flipped_boxes, flipped_scores = head.predict([flipped_view], proposals, SIZE)
    assert flipped_boxes == pytest.approx(boxes, abs=1e-3)
    assert flipped_scores == pytest.approx(scores, abs=1e-5)
    assert np.flatnonzero(scores).tolist() == [0, 1, 2, 3, 4]
    assert head.predict([view], Boxes.none(), SIZE)[1].shape == (0, 1)
