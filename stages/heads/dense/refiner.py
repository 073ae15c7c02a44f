"""Iterative class-agnostic box refinement with IoU prediction.

A network that reads features directly overfits to the sizes of a few annotated objects. The refiner reads
only two maps in a window around the box: each patch's foreground score, and its cosine similarity to the
box's features. It must infer the extent from their shape, which transfers across sizes and classes.

Shapes: H, W and D of the feature map; R boxes; S = `WINDOW_RESOLUTION`. Boxes are xyxy, in patches.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WINDOW_RESOLUTION = 12  # samples along each side of the window
WINDOW_SCALE = 2  # the window's side, as a multiple of the box's
SIMILARITY_COMPONENTS = 128
HIDDEN_WIDTH = 128
MAX_RELATIVE_STEP = 0.6  # the maximum shift of an edge, as a fraction of the box's size
MIN_BOX_SIZE = 0.3  # patches
POOLING_SIGMA = 0.3  # a fraction of the box's size
DAMPING_DISTANCE = 1.0  # patches. The maps cannot resolve a shorter shift, so it is damped.


class RefinerMaps(NamedTuple):
    """The per-patch inputs that all boxes of an image share."""

    foreground: Tensor  # (H × W,) scores of the foreground probe
    embeddings: Tensor  # (H × W, E) leading principal components, with unit norm


def compute_box_sizes(boxes: Tensor) -> Tensor:
    """Return the (R, 2) widths and heights of (R, 4) `boxes`."""
    return boxes[:, 2:] - boxes[:, :2]


def compute_box_centers(boxes: Tensor) -> Tensor:
    """Return the (R, 2) centers of (R, 4) `boxes`."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def compute_pooling_weights(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """Return (R, H × W) weights on `feature_map` that sum to 1 and decay toward the edges of `boxes`."""
    height, width, _ = feature_map.shape
    centers = compute_box_centers(boxes)
    sigmas = POOLING_SIGMA * compute_box_sizes(boxes) + 0.1
    x_weights = _compute_axis_weights(centers[:, 0], sigmas[:, 0], width)
    y_weights = _compute_axis_weights(centers[:, 1], sigmas[:, 1], height)
    return (y_weights[:, :, None] * x_weights[:, None, :]).flatten(1)


def _compute_axis_weights(centers: Tensor, sigmas: Tensor, length: int) -> Tensor:
    """Return (R, `length`) normalized fourth-order Gaussians with (R,) `centers` and `sigmas`."""
    offsets = torch.arange(length, device=centers.device) + 0.5 - centers[:, None]
    exponents = (offsets / sigmas[:, None]).square().square().clamp(max=100)
    return (-exponents / 4).softmax(1)


def clip_boxes_to_grid(boxes: Tensor, feature_map: Tensor) -> Tensor:
    """Clip (R, 4) `boxes` to the (H, W, D) `feature_map`, keeping each side at least `MIN_BOX_SIZE`."""
    # Sums keep the size dynamic in an ONNX export.
    width = torch.ones_like(feature_map[0, :, 0]).sum()
    height = torch.ones_like(feature_map[:, 0, 0]).sum()
    grid_size = torch.stack([width, height])
    top_left = torch.minimum(boxes[:, :2].clamp(min=0), grid_size - MIN_BOX_SIZE)
    bottom_right = torch.minimum(torch.maximum(boxes[:, 2:], top_left + MIN_BOX_SIZE), grid_size)
    return torch.cat([top_left, bottom_right], dim=1)


def _make_resampling_weights(centers: Tensor, sizes: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Build antialiased linear resampling along one axis.

    Args:
        centers: (R,) box centers on that axis.
        sizes: (R,) box sizes on that axis.
        length: The feature map's size on that axis.

    Returns:
        (R, S, length) weights, and the (R, S) fraction of each sample that lies inside the image.
    """
    spacing = (sizes * WINDOW_SCALE / WINDOW_RESOLUTION)[:, None]
    sample_offsets = torch.arange(WINDOW_RESOLUTION, device=sizes.device) + 0.5 - WINDOW_RESOLUTION / 2
    positions = centers[:, None] + spacing * sample_offsets
    distances = (torch.arange(length, device=sizes.device) + 0.5 - positions[..., None]).abs()
    weights = (1 - distances / spacing.clamp(min=1)[..., None]).clamp(min=0)
    coverage = (torch.minimum(positions, length - positions) / spacing + 0.5).clamp(0, 1)
    normalizers = coverage / weights.sum(dim=2).clamp(min=1e-6)
    return weights * normalizers[..., None], coverage


class BoxRefiner(nn.Module):
    """An MLP that regresses edge offsets and IoU from a window around each box."""

    probe: Tensor  # (D + 1,) the weights of a linear foreground probe, followed by its bias

    def __init__(self, components: int) -> None:
        super().__init__()
        self.register_buffer("probe", torch.zeros(components + 1))
        self.layers = nn.Sequential(
            nn.Linear(3 * WINDOW_RESOLUTION**2 + 2, HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(HIDDEN_WIDTH, 5),
        )

    def forward(self, windows: Tensor, box_statistics: Tensor) -> tuple[Tensor, Tensor]:
        """Predict one refinement step.

        Args:
            windows: (R, 3, S, S) windows from `sample_windows`.
            box_statistics: (R, 2) statistics from `sample_windows`.

        Returns:
            (R, 4) edge offsets as fractions of the box's size, and (R,) logits of its IoU before the step.
        """
        outputs = self.layers(torch.cat([windows.flatten(1), box_statistics], dim=1))
        return outputs[:, :4], outputs[:, 4]

    def compute_maps(self, feature_map: Tensor) -> RefinerMaps:
        """Compute the foreground score and embedding of each patch of the (H, W, D) `feature_map`."""
        patches = feature_map.flatten(0, 1)
        foreground = patches @ self.probe[:-1] + self.probe[-1]
        return RefinerMaps(foreground, F.normalize(patches[:, :SIMILARITY_COMPONENTS], dim=1))

    def sample_windows(self, feature_map: Tensor, maps: RefinerMaps, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Build the network's inputs.

        Args:
            feature_map: (H, W, D) projected features.
            maps: The result of `compute_maps` for `feature_map`.
            boxes: (R, 4) boxes.

        Returns:
            (R, 3, S, S) windows of foreground, similarity and a padding mask (-1 outside the image), and
            (R, 2) statistics: each box's log area and mean foreground score.
        """
        height, width, _ = feature_map.shape
        pooling_weights = compute_pooling_weights(feature_map, boxes)
        foreground_weights = pooling_weights * (maps.foreground.clamp(min=0) + 0.05)
        box_embeddings = F.normalize(foreground_weights @ maps.embeddings, dim=1)
        similarity = box_embeddings @ maps.embeddings.T

        # Both maps are normalized by their mean inside the box.
        mean_foreground = pooling_weights @ maps.foreground[:, None]
        mean_similarity = (pooling_weights * similarity).sum(dim=1, keepdim=True)
        relative_foreground = maps.foreground / (mean_foreground.clamp(min=0) + 0.3)
        relative_similarity = similarity / mean_similarity.clamp(min=0.1)
        channels = torch.stack([relative_foreground, relative_similarity], dim=1).clamp(-0.3, 1.5)

        sizes = compute_box_sizes(boxes)
        centers = boxes[:, :2] + sizes / 2
        x_weights, x_coverage = _make_resampling_weights(centers[:, 0], sizes[:, 0], width)
        y_weights, y_coverage = _make_resampling_weights(centers[:, 1], sizes[:, 1], height)
        resampled_rows = y_weights[:, None] @ channels.unflatten(2, (height, width))
        windows = resampled_rows @ x_weights[:, None].transpose(2, 3)
        padding_mask = y_coverage[:, None, :, None] * x_coverage[:, None, None, :] - 1
        log_area = sizes.log().sum(dim=1, keepdim=True) / 4 - 1
        return torch.cat([windows, padding_mask], dim=1), torch.cat([log_area, mean_foreground], dim=1)

    def refine_boxes(self, feature_map: Tensor, boxes: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """Refine (R, 4) `boxes` on `feature_map` in `steps` iterations, and predict their (R,) IoU."""
        maps = self.compute_maps(feature_map)
        for _ in range(steps):
            deltas, _ = self(*self.sample_windows(feature_map, maps, boxes))
            deltas = deltas.clamp(-MAX_RELATIVE_STEP, MAX_RELATIVE_STEP)
            shifts = deltas * compute_box_sizes(boxes).repeat(1, 2)
            damped_shifts = shifts * shifts**2 / (shifts**2 + DAMPING_DISTANCE**2)
            boxes = clip_boxes_to_grid(boxes + damped_shifts, feature_map)
        _, iou_logits = self(*self.sample_windows(feature_map, maps, boxes))
        return boxes, iou_logits.sigmoid()
