"""The seed methods and the object classifier, on synthetic feature maps."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.stages.localization.synthetic_features import (
    CLASS_COUNT,
    GRID_SIDE,
    SUBJECT_BOX,
    TRUNCATED_BOX,
    SyntheticImage,
    build_dataset,
    convert_to_boxes,
    draw_close_up,
    draw_dissimilar_objects,
    draw_marked_subject,
    draw_small_objects,
    run_discovery,
)
from wsod.stages.localization.discovery.classification import assign_tags, fit_object_classifier
from wsod.stages.localization.discovery.seed_methods import PEAK_SEEDS, SEED_METHODS
from wsod.stages.localization.survey_result import Cue


def predict_boxes(discovery, image):
    return convert_to_boxes(discovery.model.predict_masks(image.get_view(), image.class_ids))


def test_seed_methods_implement_every_cue():
    assert set(SEED_METHODS) == set(get_args(Cue))


def test_peak_seeds_locate_and_classify_small_objects_despite_context(tmp_path):
    images, data = build_dataset(draw_small_objects, tmp_path)
    discovery = run_discovery(data)
    assert discovery.method.cue == "peaks"
    assert predict_boxes(discovery, images[-1]) == list(images[-1].boxes.values())


@pytest.mark.parametrize(("core_side", "expected_side"), [(2, 2), (10, 12)])
def test_peak_seeds_keep_a_weak_margin_only_around_large_peaks(core_side, expected_side):
    scores = F.pad(torch.ones(core_side, core_side), [1] * 4, value=0.4)
    scores = F.pad(scores, [2] * 4)[..., None]
    assert (PEAK_SEEDS.compute_masks(scores) > 0.5).sum() == expected_side**2
    assert (PEAK_SEEDS.compute_training_masks(scores) > 0.5).sum() == core_side**2


def test_peak_seeds_return_finite_masks_for_blank_images(tmp_path):
    def draw_blank_image(index, rng):
        image = SyntheticImage(np.array([index % 2]), rng)
        image.noise = 0
        return image

    images, data = build_dataset(draw_blank_image, tmp_path)
    masks = run_discovery(data, "peaks").model.predict_masks(images[0].get_view(), np.array([0, 4]))
    assert masks.shape == (GRID_SIDE, GRID_SIDE, 2)
    assert np.isfinite(masks).all()


@pytest.mark.parametrize(
    ("draw_image", "expected_box"), [(draw_marked_subject, SUBJECT_BOX), (draw_close_up, TRUNCATED_BOX)]
)
def test_subject_seeds_cover_the_object_beyond_its_salient_part(tmp_path, draw_image, expected_box):
    images, data = build_dataset(draw_image, tmp_path)
    discovery = run_discovery(data)
    assert discovery.method.cue == "subject"
    assert predict_boxes(discovery, images[0]) == [expected_box]


def test_subject_seeds_are_class_agnostic_for_a_class_without_samples(tmp_path):
    images, data = build_dataset(draw_marked_subject, tmp_path)
    tags_without_first_class = data.tags & (np.arange(CLASS_COUNT) > 0)
    discovery = run_discovery(replace(data, tags=tags_without_first_class))
    assert predict_boxes(discovery, images[0]) == [SUBJECT_BOX]


def test_tag_seeds_are_selected_for_dissimilar_classes_and_have_no_model(tmp_path):
    _, data = build_dataset(draw_dissimilar_objects, tmp_path)
    discovery = run_discovery(data)
    assert discovery.method.cue == "tags"
    assert discovery.model is None


def test_fit_object_classifier_separates_tags_that_never_occur_alone():
    rng = np.random.default_rng(0)
    labels = torch.tensor(np.concatenate([rng.permutation(6)[:3] for _ in range(40)]))
    embeddings = F.one_hot(labels) + torch.tensor(rng.normal(0, 0.15, (120, 6)), dtype=torch.float32)
    tags = F.one_hot(labels).view(40, 3, 6).any(dim=1)
    weights, biases = fit_object_classifier(embeddings, torch.arange(120) // 3, tags, 0.05)
    predictions = (embeddings @ weights + biases).argmax(dim=1)
    assert (predictions == labels).float().mean() > 0.95


def test_assign_tags_gives_every_tag_an_object():
    scores = torch.tensor([[0.9, 0.1], [0.5, 0.4]])
    probabilities = assign_tags(scores, torch.zeros(2, dtype=torch.long), torch.ones(1, 2, dtype=torch.bool))
    assert probabilities.argmax(dim=1).tolist() == [0, 1]
