"""RoI pooling. Shapes: H, W and C of a feature map; R boxes; S, the side of the pooled grid."""

import numpy as np
import torch
from torch import Tensor

from wsod.geometry import Size, mirror, rescale
from wsod.kernels.pooling import roi_max_pool

# RoIPool rounds each corner to a location and includes it. These select the locations that hold the corners.
CORNER_OFFSETS = np.array([-0.49, -0.49, -0.51, -0.51], np.float32)


def normalize_view_boxes(boxes: np.ndarray, size: Size, flipped: bool) -> np.ndarray:
    """Map (R, 4) `boxes` from the pixels of an image of `size` to [0, 1], in a view that may be `flipped`."""
    normalized_boxes = rescale(boxes, size, (1, 1))
    return mirror(normalized_boxes, 1) if flipped else normalized_boxes


def max_pool_rois(features: Tensor, normalized_boxes: np.ndarray, output_size: int) -> Tensor:
    """Apply RoIPool. OICR is known to collapse with RoIAlign.

    Args:
        features: (H, W, C) feature map.
        normalized_boxes: (R, 4) xyxy boxes in [0, 1].
        output_size: The side S of the pooled grid.

    Returns:
        (R, S, S, C) pooled features.
    """
    height, width, _ = features.shape
    boxes = rescale(normalized_boxes, (1, 1), (width, height)) + CORNER_OFFSETS
    if not features.is_cpu or features.requires_grad:
        from torchvision.ops import roi_pool  # slow to import, and only needed here

        batch = features.permute(2, 0, 1)[None].contiguous()
        pooled = roi_pool(
            batch, [torch.from_numpy(boxes).float().to(features.device)], [output_size, output_size]
        )
        return pooled.permute(0, 2, 3, 1)
    return torch.from_numpy(roi_max_pool(features.contiguous().numpy(), boxes, output_size, 1.0))
