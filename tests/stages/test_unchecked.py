"""A class that was not checked in an image gets no negative label there."""

import shlex

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from tests.data.dataset.test_holdout import draw_scene, run_scan, save_image
from wsod.artifacts.digests import FileCache
from wsod.artifacts.directories import write_json
from wsod.artifacts.resume import ResumeStore
from wsod.artifacts.tables import TAGS_SCHEMA, read_counts, read_unchecked, write_rows
from wsod.data.dataset.scan import scan_dataset
from wsod.data.images.decoding import LazyImage
from wsod.graph.presets import load_config, parse_assignments
from wsod.metrics.summary import compute_metrics
from wsod.nn.partial_labels import merge_into_background
from wsod.stages.heads.region import RegionHead
from wsod.stages.heads.region.streams import ImageTargets, Streams
from wsod.stages.heads.student import Student
from wsod.stages.heads.student.supervision import MIN_WEIGHT, collect_labels
from wsod.stages.inputs import ImageInputs
from wsod.stages.localization.class_maps import ClassMaps
from wsod.stages.localization.class_maps.model import build_classifier
from wsod.stages.localization.discovery.classification import assign_tags
from wsod.stages.pseudo_labels import select_pseudo_labels
from wsod.stages.training_set import TrainingSet
from wsod.values import Boxes, FeatureMap

SIDE = 16
CAT_BOX = [2, 2, 7, 7]
FOX_BOX = [9, 9, 14, 14]
OLD_COUNT = 18  # images that show both classes, but are tagged `cat` alone
NEW_COUNT = 4  # images that show a fox alone, and are tagged with it


def write_batch(root, directory, seeds):
    for seed in seeds:
        save_image(draw_scene(seed, (36, 36)), root / "data" / directory / f"{seed}.png")


def test_scan_warns_of_a_new_class_until_the_suggested_setting_is_given(tmp_path):
    write_batch(tmp_path, "cat", range(5))
    write_batch(tmp_path, "dog", range(5, 10))
    run_directory = tmp_path / "out/fast"
    write_json(run_directory / "model/model.json", {"classes": ["cat", "dog"]})
    pd.DataFrame(run_scan(tmp_path).images).to_parquet(run_directory / "images.parquet")
    write_batch(tmp_path, "fox", range(10, 15))

    def find_warnings(scan):
        return [warning for warning in scan.warnings if "negatives" in warning]

    [warning] = find_warnings(run_scan(tmp_path))
    assert "'fox'" in warning
    assert "10 earlier images" in warning
    mark_setting, confirm_setting = (shlex.split(part)[0].rstrip(".") for part in warning.split("--set ")[1:])
    confirmed = run_scan(tmp_path, **parse_assignments([confirm_setting]))
    assert not find_warnings(confirmed)
    assert not confirmed.unchecked
    scan = run_scan(tmp_path, **parse_assignments([mark_setting]))
    assert not find_warnings(scan)
    assert scan.unchecked == [(image.image_id, "fox") for image in scan.images if "fox" not in image.image_id]

    training_ids = [image.image_id for image in scan.images if image.split == "train"]
    write_rows(tmp_path / "tags.parquet", TAGS_SCHEMA, scan.build_table_rows()["training_tags"])
    classes, counts = read_counts(tmp_path / "tags.parquet", training_ids)
    expected = [[False, False, "fox" not in image_id] for image_id in training_ids]
    assert read_unchecked(tmp_path / "tags.parquet", training_ids, classes).tolist() == expected
    assert (counts != 0).sum(axis=1).tolist() == [1] * len(training_ids)


@pytest.mark.parametrize(
    ("unchecked", "message"), [({"fx": "cat"}, "no class 'fx'"), ({"fox": "ca"}, "'ca' matches no image id")]
)
def test_scan_rejects_an_unknown_class_or_pattern(tmp_path, unchecked, message):
    write_batch(tmp_path, "cat", range(2))
    write_batch(tmp_path, "fox", range(2, 4))
    config, _ = load_config(
        {"data": str(tmp_path / "data"), "out": str(tmp_path / "out"), "unchecked": unchecked}
    )
    assert message in scan_dataset(config, FileCache(tmp_path / "memo.json")).problems[0]


def build_inputs(has_cat):
    """One feature-map location for each pixel, one-hot in cat, fox and background."""
    class_ids = np.full((SIDE, SIDE), 2)
    class_ids[9:14, 9:14] = 1
    class_ids[2:7, 2:7] = 0 if has_cat else 2
    values = np.eye(3, dtype=np.float16)[class_ids]
    image = LazyImage(Image.fromarray((values * 255).astype(np.uint8)))
    return compute_image_inputs(image)


def compute_image_inputs(image):
    view = FeatureMap((image.resized((SIDE, SIDE)) / 255).astype(np.float16), (), (), False)
    teacher = Boxes(np.float32([CAT_BOX, FOX_BOX]), np.ones(2, np.float32), np.array(["cat", "fox"]))
    values = {"features": [view], "teacher": teacher}
    return ImageInputs(image, {name: name for name in values}, values.__getitem__)


def build_training_set(directory, is_marked, **fields):
    is_old = np.arange(OLD_COUNT + NEW_COUNT) < OLD_COUNT
    tags = np.column_stack([is_old, ~is_old])
    unchecked = np.column_stack([np.zeros_like(is_old), is_old]) if is_marked else None
    return TrainingSet(
        classes=["cat", "fox"],
        tags=tags,
        counts=-tags.astype(int),
        inputs_of=lambda index: build_inputs(is_old[index]),
        nodes={},
        folders={},
        load=None,
        seed=0,
        device="cpu",
        resume=ResumeStore(directory),
        inputs_of_new=compute_image_inputs,
        unchecked_mask=unchecked,
        **fields,
    )


@pytest.mark.parametrize("is_marked", [False, True])
def test_class_maps_learn_a_class_that_is_untagged_in_marked_images(tmp_path, is_marked):
    schedule = {"steps": 30, "learning_rate": 0.1}
    settings = ClassMaps(kind="class_maps", width=8, rounds=1, probe=schedule, train=schedule)
    checkpoint = settings.fit(build_training_set(tmp_path, is_marked))
    classifier = build_classifier(checkpoint.facts["classifier"])
    classifier.load_state_dict(checkpoint.tensors)
    fox_probability = classifier.predict_probabilities(build_inputs(has_cat=True).features()[0])[11, 11, 1]
    assert (fox_probability > 0.5) == is_marked


@pytest.mark.parametrize("is_marked", [False, True])
def test_student_labels_ignore_an_unchecked_class_in_annotated_images(tmp_path, is_marked):
    annotation = Boxes(np.float32([CAT_BOX]), np.ones(1, np.float32), np.array(["cat"]))
    settings = Student(kind="student", given_boxes=True, inputs={"teacher": "teacher"})
    labels = collect_labels(settings, build_training_set(tmp_path, is_marked, boxes={0: annotation}))[0]
    assert labels.is_class_incomplete.tolist() == [False, is_marked]
    assert labels.object_boxes.tolist() == [CAT_BOX]
    assert labels.xyxy[labels.weights == 0].tolist() == ([FOX_BOX] if is_marked else [])


@pytest.mark.parametrize(("instance_box", "expected_weight"), [(CAT_BOX, 1), (FOX_BOX, MIN_WEIGHT)])
def test_student_weights_the_teacher_by_agreement(tmp_path, monkeypatch, instance_box, expected_weight):
    instance = Boxes(np.float32([instance_box]), np.ones(1, np.float32), np.array(["cat"]))
    monkeypatch.setattr("wsod.stages.heads.student.supervision.read_instances", lambda *_: {0: instance})
    settings = Student(kind="student", inputs={"teacher": "teacher"})
    labels = collect_labels(settings, build_training_set(tmp_path, is_marked=False))
    assert labels[1].weights.tolist() == pytest.approx([expected_weight])


def test_region_head_image_loss_skips_an_unchecked_class():
    # Zero features give each class an image score of 1/2.
    streams = Streams(RegionHead(kind="region_head", method="oicr"), 4, 2)
    targets = ImageTargets(
        np.float32([CAT_BOX, FOX_BOX]) / SIDE, np.ones(2, np.float32), np.array([True, False])
    )
    marked = targets._replace(unchecked=np.array([False, True]))
    assert streams.compute_losses(torch.zeros(2, 4), targets)["image"].item() == pytest.approx(np.log(2))
    assert streams.compute_losses(torch.zeros(2, 4), marked)["image"].item() == pytest.approx(np.log(2) / 2)


def test_assign_tags_allows_an_unchecked_class_without_requiring_it():
    tags = torch.tensor([[True, False], [True, False]])
    scores = torch.tensor([[1.0, 0], [0, 1], [1, 0], [0.6, 0.4]])
    probabilities = assign_tags(scores, torch.tensor([0, 0, 1, 1]), tags, unchecked=~tags)
    assert probabilities.argmax(dim=1).tolist() == [0, 1, 0, 0]


def test_merge_into_background_sums_the_probabilities():
    logits = torch.tensor([[0.1, 0.6, 0.3], [0.1, 0.6, 0.3]]).log()
    merged = merge_into_background(logits, torch.tensor([[False, True], [False, False]]))
    assert F.softmax(merged, dim=1).numpy() == pytest.approx(np.array([[0.1, 0, 0.9], [0.1, 0.6, 0.3]]))


def test_compute_metrics_skips_detections_of_unchecked_classes():
    corners = ["x1", "y1", "x2", "y2"]
    images = pd.DataFrame({"image_id": ["old", "new", "empty"], "split": "test"})
    truth = pd.DataFrame(
        [("new", "fox", *FOX_BOX, False)], columns=["image_id", "label", *corners, "difficult"]
    )
    rows = [("old", "fox", *FOX_BOX, 0.9), ("new", "fox", *FOX_BOX, 0.8)]
    detections = pd.DataFrame(rows, columns=["image_id", "label", *corners, "score"])

    def compute_maps(*unchecked_ids):
        unchecked = pd.DataFrame({"image_id": list(unchecked_ids), "label": "fox"})
        tags = truth[["image_id", "label"]]
        metrics = compute_metrics(images, tags, truth, [detections], detections[:0], {}, "area", unchecked)
        return metrics["map"], metrics["tag_map"]

    assert compute_maps() == (50, 50)
    assert compute_maps("old") == (100, 100)
    assert compute_maps("old", "empty") == (100, None)


def test_pseudo_labels_keep_only_confident_boxes_of_unchecked_classes():
    boxes = Boxes(np.zeros((4, 4)), np.array([0.9, 0.8, 0.3, 0.2]), np.array(["fox", "dog", "cat", "owl"]))
    selected = select_pseudo_labels(boxes, np.array(["cat"]), 0.5, np.array(["fox", "owl"]))
    assert selected.labels.tolist() == ["fox", "cat"]
