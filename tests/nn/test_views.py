import numpy as np
import pytest
import torch
from PIL import Image

from wsod.artifacts.arrays import FeatureReader, write_features
from wsod.data.images.decoding import LazyImage
from wsod.nn.backbones import create_backbone
from wsod.nn.views import LazyViews
from wsod.stages.features.features import Features


def create_seeded_backbone(name):
    torch.manual_seed(0)
    backbone, _ = create_backbone(name, pretrained=False)
    return backbone


def make_noise_image(height, width, seed=0):
    pixels = np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)
    return LazyImage(Image.fromarray(pixels))


def compute_noise_views(levels):
    settings = Features(kind="features", scales=(160,), flip=True, earlier=(0.5,), levels=levels)
    return list(LazyViews(make_noise_image(90, 120), create_seeded_backbone("test_vit"), settings))


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_compute_in_batches_matches_single_images(name, monkeypatch):
    backbone = create_seeded_backbone(name)
    settings = Features(kind="features", scales=(64, 96), flip=True, earlier=(0.5,), mixed_precision=False)
    images = [make_noise_image(60, 90, 0), make_noise_image(90, 60, 1), make_noise_image(60, 90, 2)]
    expected = [list(LazyViews(image, backbone, settings)) for image in images]
    batched = [LazyViews(image, backbone, settings) for image in images]
    LazyViews.compute_in_batches(batched)
    monkeypatch.setattr(backbone, "forward_batch", None)  # any view that is still missing now raises
    for views, expected_views in zip(batched, expected, strict=True):
        assert [view.flipped for view in views] == [False, True, False, True]
        for view, expected_view in zip(views, expected_views, strict=True):
            np.testing.assert_allclose(view.stacked(), expected_view.stacked(), rtol=0.01, atol=0.01)


def test_quantization_error_is_at_most_half_a_level():
    exact = compute_noise_views(levels=None)[0].stacked().astype(float)
    quantized = compute_noise_views(levels=4)[0].stacked().astype(float)
    relative_errors = abs(quantized - exact) / exact.std(axis=(0, 1))
    assert relative_errors.max() == pytest.approx(1 / 8, abs=0.02)


@pytest.mark.parametrize("levels", [None, 4])
def test_feature_store_returns_exactly_the_computed_views(levels, tmp_path):
    views = compute_noise_views(levels)
    write_features(tmp_path, ["a", "b"], [views[:1], views])
    stored_views = FeatureReader(tmp_path)[1]
    np.testing.assert_equal([vars(view) for view in stored_views], [vars(view) for view in views])
