"""The linear probe and the patch classifiers, on synthetic feature maps."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.stages.localization.synthetic_features import (
    CLASS_COUNT,
    build_dataset,
    convert_to_boxes,
    draw_small_objects,
    run_discovery,
)
from wsod.nn.patch_ops import compute_border_prior
from wsod.stages.localization.class_maps import ClassMaps
from wsod.stages.localization.class_maps.model import PatchClassifier, restore_classifier
from wsod.stages.localization.class_maps.probe import compute_probe_losses
from wsod.values import FeatureMap

GRID_SHAPE = (12, 16)


def test_class_maps_seeded_by_discovery_locate_objects_in_an_untagged_image(tmp_path):
    _, data = build_dataset(draw_small_objects, tmp_path)
    discovery = run_discovery(data)
    schedule = {"steps": 60, "learning_rate": 0.03}
    settings = ClassMaps(kind="class_maps", inputs={"discovery": ""}, width=16, train=schedule)
    checkpoint = settings.fit(replace(data, load=lambda _: discovery))
    classifier = restore_classifier(checkpoint.facts["classifier"], checkpoint.tensors, "cpu")

    test_image = draw_small_objects(99, np.random.default_rng(1))
    expected_boxes = [test_image.boxes.get(class_id, [0, 0, 0, 0]) for class_id in range(CLASS_COUNT)]
    assert classifier.is_seeded_by_discovery
    assert convert_to_boxes(classifier.predict_probabilities(test_image.get_view())) == expected_boxes


def test_restore_classifier_keeps_the_feature_scale():
    classifier = PatchClassifier(4, 2, 8, scale=0.75)
    assert restore_classifier(classifier.init_arguments, classifier.state_dict(), "cpu").scale == 0.75


def predict_probe_box(draw_features, **overrides):
    """Train a probe with `overrides` on `draw_features` of classes 0 and 1. Return its box for class 1."""
    torch.manual_seed(0)
    feature_maps = [draw_features(0), draw_features(1)]
    settings = ClassMaps(kind="class_maps", **overrides)
    probe = PatchClassifier(feature_maps[0].shape[2], 2, 0)
    optimizer = torch.optim.Adam(probe.parameters(), 0.05)
    for _ in range(50):
        for features, tags in zip(feature_maps, torch.eye(2), strict=True):
            margins = settings.backdrop_margin * compute_border_prior(features)
            losses = compute_probe_losses(probe.linear(features), tags, margins, settings)
            optimizer.zero_grad()
            sum(losses.values()).backward()
            optimizer.step()
    view = FeatureMap(feature_maps[1].numpy(), (), (), False)
    return convert_to_boxes(probe.predict_masks(view, np.array([1])))[0]


@pytest.mark.parametrize("cut_sides", [0, 2])
def test_probe_ignores_a_background_that_predicts_the_class(cut_sides):
    def draw_features(class_id):
        features = torch.zeros(*GRID_SHAPE, 4)
        features[..., class_id] = 3
        features[4:8, 4:8] = 3 * torch.eye(4)[2 + class_id]
        return features

    assert predict_probe_box(draw_features, top_shares=[0.05], cut_sides=cut_sides) == [4, 4, 8, 8]


@pytest.mark.parametrize(("cut_sides", "expected_bottom"), [(2, GRID_SHAPE[0]), (0, 6)])
def test_probe_keeps_a_truncated_part_only_with_cut_sides(cut_sides, expected_bottom):
    def draw_features(class_id):
        axes = torch.eye(5)
        features = torch.zeros(*GRID_SHAPE, 5)
        features[..., 0] = 3
        features[2:6, 4:8] = 3 * axes[1 + class_id]
        features[6:, 4:8] = 3 * axes[3 + class_id] + 2 * axes[1 + class_id]
        return features

    box = predict_probe_box(draw_features, border_weight=3, cut_sides=cut_sides)
    assert box == [4, 2, 8, expected_bottom]
