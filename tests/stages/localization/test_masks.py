"""Mask upsampling and connected components."""

import numpy as np
import pytest
from PIL import Image

from wsod.data.images.decoding import LazyImage
from wsod.stages.localization.masks import (
    MASK_PIXELS_PER_PATCH,
    mask_to_box,
    measure_largest_component,
    upsample_masks,
)


@pytest.mark.parametrize(("sharpen", "expected_box"), [(False, [4, 3, 10, 9]), (True, [5, 4, 9, 8])])
def test_upsample_masks_shrinks_to_the_color_edges_only_with_sharpen(sharpen, expected_box):
    image = Image.new("RGB", (160, 120), "skyblue")
    image.paste("black", (50, 40, 90, 80))
    oversized_mask = np.zeros((12, 16, 1), np.float32)
    oversized_mask[3:9, 4:10] = 1
    [pixel_mask] = upsample_masks(LazyImage(image), oversized_mask, sharpen)
    assert mask_to_box(pixel_mask) / MASK_PIXELS_PER_PATCH == pytest.approx(expected_box, abs=0.2)


def test_measure_largest_component_ignores_the_background_and_diagonal_neighbors():
    mask = np.zeros((8, 8), bool)
    assert measure_largest_component(mask) == 0
    mask[:2, :2] = True
    mask[2:5, 2:5] = True
    assert measure_largest_component(mask) == 3
