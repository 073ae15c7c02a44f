"""3 × 3 convolutions by NNPACK's Winograd algorithm, which needs far fewer multiplications on a CPU."""

import math

import torch
from torch import Tensor, nn

from wsod.nn.precision import is_cpu_float32


def supports_winograd(images: Tensor) -> bool:
    """Return whether NNPACK can convolve `images`. It supports neither bfloat16 nor gradients."""
    return is_cpu_float32(images) and not torch.is_grad_enabled() and torch.backends.nnpack.is_available()


def winograd_conv2d(layer: nn.Conv2d, images: Tensor) -> Tensor:
    """Apply the 3 × 3 `layer`, whose padding equals its dilation, to (N, C, H, W) `images`."""
    dilation = layer.dilation[0]
    if dilation == 1:
        return torch._nnpack_spatial_convolution(images, layer.weight, layer.bias, 1)
    # NNPACK has no dilation. A dilated kernel acts on interleaved subgrids, so these are tiled side by side.
    batch_size, channels, height, width = images.shape
    rows = _compute_subgrid_indices(height, dilation)
    columns = _compute_subgrid_indices(width, dilation)
    subgrids = images.new_zeros(batch_size, channels, int(rows.max()) + 1, int(columns.max()) + 1)
    subgrids[:, :, rows[:, None], columns] = images
    outputs = torch._nnpack_spatial_convolution(subgrids, layer.weight, layer.bias, 1)
    return outputs[:, :, rows[:, None], columns]


def _compute_subgrid_indices(length: int, dilation: int) -> Tensor:
    """Map `length` positions on one axis to `dilation` consecutive subgrids, separated by a gap of 1."""
    positions = torch.arange(length)
    subgrid_stride = math.ceil(length / dilation) + 1
    return positions % dilation * subgrid_stride + positions // dilation
