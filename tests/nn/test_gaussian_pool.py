"""Weighted Gaussian pooling over a feature map."""

import pytest
import torch

from wsod.nn.patch_ops import gaussian_pool


def test_gaussian_pool_averages_only_nearby_patches_with_weight():
    maps = torch.zeros(3, 12, 1)
    maps[1, 1] = 5
    maps[1, 10] = 9
    weights = (maps[..., 0] > 0).float()
    assert gaussian_pool(maps, weights, 1)[1, [2, 9], 0].tolist() == pytest.approx([5, 9], abs=0.02)
