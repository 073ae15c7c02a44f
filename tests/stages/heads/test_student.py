"""The student detector: its labels, views, assignment and training."""

import numpy as np
import pytest
import torch
from PIL import Image

from wsod.data.images.decoding import LazyImage
from wsod.geometry import area, intersection
from wsod.stages.heads.labels import Labels, convert_to_pseudo_labels
from wsod.stages.heads.student import Student
from wsod.stages.heads.student.box_head import BoxHead, compute_consensus
from wsod.stages.heads.student.classifier import fit_classifier, sample_boxes
from wsod.stages.heads.student.copy_paste import MAX_OCCLUSION, Cutout, paste_objects
from wsod.stages.heads.student.loss import (
    POSITIVES_PER_OBJECT,
    assign_aligned_targets,
    assign_dense_targets,
    compute_losses,
    stack_labels,
)
from wsod.stages.heads.student.model import StudentDetector
from wsod.stages.heads.student.supervision import MIN_WEIGHT, estimate_reliability
from wsod.stages.heads.student.view_set import allocate_views
from wsod.stages.heads.student.views import Resolution, View, sample_view, select_resolution
from wsod.values import Boxes


def make_labels(boxes, class_ids=None, weights=None, incomplete=(False, False), background_weight=1):
    return Labels(
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(class_ids or [0] * len(boxes), np.int64),
        np.array(weights or [1] * len(boxes), np.float32),
        np.array(incomplete),
        background_weight,
    )


def make_detections(labels, scores):
    boxes = np.tile(np.float32([0, 0, 10, 10]), (len(scores), 1))
    return Boxes(boxes, np.float32(scores), np.array(labels, str))


def assign_on_untrained_head(labels):
    """Return the scores, boxes, weights and locations of a 64-pixel image, batched with an empty one."""
    torch.manual_seed(0)
    predictions = BoxHead(8, width=8, stride=8)(torch.randn(2, 8, 8, 8))
    targets = assign_aligned_targets(
        predictions, stack_labels([labels, make_labels([])], predictions.locations)
    )
    assert not targets.scores[1].any()
    assert targets.weights[1].eq(1).all()
    return *(values[0].numpy() for values in targets), predictions.locations.numpy()


def test_convert_to_pseudo_labels_thresholds_scores_relative_to_each_class():
    detections = [
        make_detections(["cat", "dog", "cat", "cat", "cat"], [0.8, 0.7, 0.5, 0.2, 0.1]),
        make_detections(["dog", "dog"], [0.02, 0.015]),
        make_detections([], []),
    ]
    tags = np.array([[True, False], [False, True], [True, False]])
    cats, dogs, empty = convert_to_pseudo_labels(detections, tags, tags & False, ["cat", "dog"], 0.5, 0.2)
    assert cats.class_ids.tolist() == [0, 0, 0]
    assert (cats.weights > 0).tolist() == [True, True, False]
    assert (dogs.weights > 0).tolist() == [True, True]
    assert len(empty.xyxy) == 0
    assert empty.background_weight == 0


def test_convert_to_pseudo_labels_keeps_the_best_box_of_a_tag_at_any_score():
    detections = [make_detections(["cat"], [score]) for score in (0.9, 0.9, 0.01)]
    tags = np.ones((3, 1), bool)
    labels = convert_to_pseudo_labels(detections, tags, ~tags, ["cat"], 0.5, 0.2)
    assert len(labels[2].object_boxes) == 1


def test_assign_aligned_targets_gives_each_touching_object_its_own_locations():
    labels = make_labels([[0, 16, 31, 48], [33, 16, 64, 48]])
    scores, boxes, _, locations = assign_on_untrained_head(labels)
    for box in labels.xyxy:
        is_positive = (scores > 0) & (boxes == box).all(axis=1)
        assert is_positive.sum() == POSITIVES_PER_OBJECT
        assert ((locations[is_positive] > box[:2]) & (locations[is_positive] < box[2:])).all()


def test_assign_aligned_targets_assigns_an_object_that_lies_between_locations():
    scores, *_ = assign_on_untrained_head(make_labels([[31, 31, 33, 33]]))
    assert scores.max() > 0


def test_assign_aligned_targets_weights_objects_ignored_regions_and_background():
    labels = make_labels([[0, 0, 16, 64], [0, 0, 32, 64]], weights=[0.8, 0], background_weight=0.5)
    _, _, weights, locations = assign_on_untrained_head(labels)
    expected = np.select([locations[:, 0] < 16, locations[:, 0] < 32], [0.8, 0], 0.5)
    np.testing.assert_allclose(weights, expected, atol=1e-6)


def test_assign_dense_targets_gives_a_shared_patch_to_the_object_that_its_vote_fits():
    locations = torch.tensor([[4.0, 4], [12, 4], [20, 4], [28, 4]])
    labels = make_labels([[0, 0, 16, 8], [8, 0, 24, 8], [24, 0, 32, 8]], weights=[1, 1, 0])
    for index in (0, 1):
        votes = torch.from_numpy(labels.xyxy[index]).expand(1, 4, 4)
        boxes, weights = assign_dense_targets(votes, stack_labels([labels], locations))
        np.testing.assert_array_equal(boxes[0, :3], labels.xyxy[[0, index, 1]])
        assert (weights[0] > 0).tolist() == [True, True, True, False]


def test_compute_consensus_is_low_for_a_box_around_a_group():
    boxes = torch.tensor([[0.0, 0, 4, 4]] * 16 + [[4, 0, 8, 4]] * 15 + [[0, 0, 8, 4]])
    consensus = compute_consensus(boxes[None])[0]
    assert consensus[:-1].min() > 0.85
    assert consensus[-1] < 0.3


@pytest.mark.parametrize("seed", range(4))
def test_box_head_returns_valid_boxes_for_extreme_weights(seed):
    torch.manual_seed(seed)
    head = BoxHead(8, width=8, stride=8)
    torch.nn.init.normal_(head.output.weight, std=10)
    boxes = head(torch.randn(1, 9, 7, 8)).boxes
    assert boxes.isfinite().all()
    assert (boxes[..., 2:] > boxes[..., :2]).all()


@pytest.mark.parametrize(("device", "factor"), [("cpu", 1), ("cuda:1", 4)])
def test_scale_to_device_gives_a_gpu_more_views_in_larger_batches(device, factor):
    settings = Student(kind="student", patch_count=100, train={"batch": 2}).scale_to_device(device)
    assert (settings.patch_count, settings.train.batch) == (100 * factor, 2 * factor)


def test_training_separates_and_classifies_touching_objects():
    torch.manual_seed(0)
    features = torch.randn(2, 6, 6, 8)
    labels = [make_labels([[4, 8, 24, 40], [24, 12, 44, 36]], [0, 1]), make_labels([])]
    student = StudentDetector(["cat", "dog"], 8, width=16, stride=8, earlier_depths=[], long_side=48)
    optimizer = torch.optim.Adam(student.box_head.parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        sum(compute_losses(student.box_head(features), labels).values()).backward()
        optimizer.step()
    samples = [sample_boxes(student, *view) for view in zip(features, labels, strict=True)]
    fit_classifier(student.classifier, samples, 1e-3)
    boxes, scores = student(features)
    np.testing.assert_allclose(boxes[0, scores[0].argmax(dim=0)].detach(), labels[0].xyxy, atol=3)
    assert scores[0].amax(dim=0).min() > 0.5
    assert scores[1].max() < 0.25


@pytest.mark.parametrize(
    ("object_side", "expected"),
    [
        (600, Resolution(252, (252, 182))),
        (125, Resolution(448, (252, 252))),
        (10, Resolution(784, (252, 252))),
    ],
)
def test_select_resolution_rises_as_objects_shrink(object_side, expected):
    labels = make_labels([[0, 0, object_side, object_side]])
    assert select_resolution([labels], [(1000, 700)], stride=14, object_side=4) == expected


@pytest.mark.parametrize("seed", range(8))
def test_view_transforms_labels_and_pixels_alike(seed):
    image = Image.new("RGB", (200, 120))
    image.paste((255, 0, 0), (70, 30, 150, 80))
    labels = make_labels([[70, 30, 150, 80]])
    view = sample_view(image.size, labels, Resolution(128, (112, 96)), np.random.default_rng(seed))
    pixels = view.render_pixels(LazyImage(image)).astype(int)
    rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 1] > 50)
    expected = [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
    np.testing.assert_allclose(view.transform_labels(labels).xyxy, expected, atol=1.5)


def test_view_ignores_a_mostly_cropped_object_and_drops_an_invisible_one():
    view = View(
        (100, 100), (100, 100), origin=(0, 0), size=(50, 50), is_flipped=False, color_factors=(1, 1, 1)
    )
    labels = view.transform_labels(make_labels([[30, 0, 60, 20], [45, 0, 90, 20], [60, 0, 90, 20]]))
    assert labels.weights.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("is_annotated", "expected"),
    [([1, 0, 0, 0], [6, 2, 2, 2]), ([1, 1, 1, 0], [3] * 4), ([1] * 4, [3] * 4), ([0] * 4, [3] * 4)],
)
def test_allocate_views_gives_annotated_images_at_least_their_fraction(is_annotated, expected):
    assert (
        allocate_views(np.array(is_annotated, bool), 0.5, 12, np.random.default_rng(0)).tolist() == expected
    )


@pytest.mark.parametrize("seed", range(4))
def test_paste_objects_labels_the_pasted_pixels_and_leaves_the_neighbor_visible(seed):
    labels = make_labels([[40, 40, 80, 80]])
    cutout = Cutout(Image.new("RGBA", (30, 20), "red"), class_id=1)
    pixels, pasted = paste_objects(
        np.zeros((120, 120, 3), np.uint8), labels, [cutout], np.random.default_rng(seed)
    )
    expected = np.zeros((120, 120), bool)
    for x1, y1, x2, y2 in pasted.xyxy[1:].astype(int):
        expected[y1:y2, x1:x2] = True
    assert set(pasted.class_ids[1:]) == {1}
    np.testing.assert_array_equal(pixels[..., 0] > 0, expected)
    assert (intersection(pasted.xyxy[1:], labels.xyxy) <= MAX_OCCLUSION * area(labels.xyxy)).all()


def test_estimate_reliability_distrusts_only_the_class_that_the_annotations_contradict():
    annotations = dict.fromkeys(range(40), make_labels([[0, 0, 10, 10], [20, 20, 30, 30]], [0, 1]))
    pseudo_labels = dict.fromkeys(range(50), make_labels([[0, 0, 10, 10], [0, 0, 90, 90]], [0, 1]))
    weights = estimate_reliability(pseudo_labels, annotations, class_count=2)
    assert weights[0] > 0.8
    assert weights[1] == MIN_WEIGHT
