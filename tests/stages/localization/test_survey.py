"""The survey's selection of the seed method and the resolution."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.stages.localization.synthetic_features import (
    BACKGROUND,
    BODY,
    GRID_SIDE,
    STRIDE,
    TABLE,
    SyntheticImage,
    build_dataset,
    draw_dissimilar_objects,
    draw_marked_subject,
    draw_small_objects,
)
from wsod.graph.presets import load_config
from wsod.stages.inputs import ImageInputs
from wsod.stages.localization.discovery import Discovery
from wsod.stages.localization.survey import Survey
from wsod.stages.localization.survey.clutter import compute_clutter_fraction
from wsod.stages.localization.survey.selection import select_cue
from wsod.stages.localization.survey.statistics import SurveyStatistics

IMAGE_SIDE = GRID_SIDE * STRIDE


@pytest.mark.parametrize(
    ("overrides", "expected_cue"),
    [
        ({}, "tags"),
        ({"kinship": 0.9}, "subject"),
        ({"tags": 1}, "subject"),
        ({"tags": 1, "clutter": 0.2}, "peaks"),
        ({"tags": 1, "clutter": 0.2, "halo": 3}, "subject"),
        ({"clutter": 0.2}, "tags"),
        ({"tags": 4}, "tags"),
        ({"tags": 4, "side": 3}, "peaks"),
        ({"leak": 0.3}, "peaks"),
        ({"leak": 0.3, "halo": 3}, "subject"),
        ({"leak": 0.3, "contrast": 0.1}, "subject"),
    ],
)
def test_select_cue_follows_the_default_thresholds(overrides, expected_cue):
    statistics = SurveyStatistics(leak=0.1, clutter=0, halo=1, contrast=0.5, side=9, kinship=0.4, tags=1.5)
    cue, _ = select_cue(statistics._replace(**overrides), Survey(kind="survey"))
    assert cue == expected_cue


def test_survey_uses_an_explicit_cue(tmp_path):
    _, data = build_dataset(draw_dissimilar_objects, tmp_path)
    assert Survey(kind="survey", cue="peaks").fit(data).facts["cue"] == "peaks"


def test_survey_selects_tags_for_a_backbone_without_attention(tmp_path):
    images, data = build_dataset(draw_marked_subject, tmp_path)
    view = replace(images[0].get_view(), attention=None)
    inputs = ImageInputs(None, {"features": ""}, lambda _: [view])
    metadata = Survey(kind="survey").fit(replace(data, inputs_of=lambda _: inputs)).facts
    assert metadata["cue"] == "tags"
    assert "no class token" in metadata["choice"]


@pytest.mark.parametrize(
    ("draw_image", "settings", "expected_zooms"),
    [
        (draw_small_objects, {"least_side": IMAGE_SIDE}, True),
        (draw_small_objects, {"least_side": IMAGE_SIDE + 1}, False),
        (draw_small_objects, {"least_side": 1, "most_cells": GRID_SIDE}, False),
        (draw_marked_subject, {"least_side": 1}, False),
        (draw_marked_subject, {"zooms": True}, True),
    ],
)
def test_survey_zooms_on_small_objects_in_large_images(tmp_path, draw_image, settings, expected_zooms):
    _, data = build_dataset(draw_image, tmp_path)
    assert Survey(kind="survey", **settings).fit(data).facts["zooms"] is expected_zooms


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ({}, {}),
        (
            {"discovery": {"channels": 32, "shrinkage": 2, "rounds": 1}},
            {"channels": 32, "shrinkage": 2, "rounds": 1},
        ),
        ({"discovery": {"rounds": 1}, "survey": {"rounds": 3}}, {"rounds": 3}),
        ({"discovery": {"naming_ridge": 1}}, {}),
    ],
)
def test_survey_inherits_the_discriminant_settings(nodes, expected):
    _, graph = load_config({"nodes": nodes})
    assert graph["survey"].get_discovery_settings() == Discovery(kind="discovery", **expected)


def test_compute_clutter_fraction_counts_dissimilar_components_but_not_weak_objects():
    image = SyntheticImage(np.array([0]), np.random.default_rng(0))
    image.fill_box([1, 1, 5, 5], BODY, 1)
    image.fill_box([7, 1, 9, 3], BODY + BACKGROUND, 1)
    image.fill_box([8, 8, 13, 14], TABLE, 1)
    features = torch.from_numpy(image.get_view().values).float()
    mask = torch.from_numpy(image.saliency == 1)
    prototypes = F.normalize(torch.from_numpy(BODY)[None])
    assert compute_clutter_fraction(features, mask, prototypes) == pytest.approx(30 / (16 + 4 + 30))
