"""LSTM-CCTC: LSTMs over a serialized feature map, trained with count-based CTC (CCTC).

Shapes: B images, S scan orders, C channels, and T = G × G time steps for a grid of side G.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsod.geometry import Size
from wsod.stages.proposals.counter.centers import ForegroundDiscriminant
from wsod.values import CriticalPoints

# CTC's labels.
BLANK = 0
OBJECT = 1
# With `centres`, there are more points than objects, because a cluster may be a part or a group.
POINTS_PER_OBJECT = 3
EXTRA_POINT_COUNT = 5
MERGING_SIGMA = 0.15  # in normalized coordinates
PRIOR_OBJECT_COUNT = 2  # the expected count of an untrained counter with `start: blank`


class LstmCounter(nn.Module):
    """One two-layer LSTM for each scan order, and a shared output layer.

    Checkpoints store the constructor's arguments by name.

    Args:
        channels: C.
        grid: G.
        scans: S: the first 1, 2 or 4 of row-major, column-major, and each of those in reverse.
        width: The LSTMs' hidden size.
        centres: Whether the critical points are foreground cluster centers, and not decoded from the scans.
    """

    orders: Tensor  # (S, T): the row-major grid index of each time step

    def __init__(self, channels: int, grid: int, scans: int, width: int, centres: bool = False) -> None:
        super().__init__()
        self.grid_side = grid
        self.init_arguments = {
            "channels": channels,
            "grid": grid,
            "scans": scans,
            "width": width,
            "centres": centres,
        }
        self.foreground = ForegroundDiscriminant(channels) if centres else None
        self.register_buffer("orders", build_scan_orders(grid)[:scans])
        self.lstms = nn.ModuleList(nn.LSTM(channels, width, 2, batch_first=True) for _ in range(scans))
        self.output = nn.Linear(width, 2)

    @torch.no_grad()
    def initialize_weights(self, scheme: str) -> None:
        """Apply `scheme`: "blank" biases the output toward the blank label, and "gaussian" is the paper's."""
        if scheme == "blank":
            self.output.bias.copy_(torch.tensor([0, math.log(PRIOR_OBJECT_COUNT / self.grid_side**2)]))
            return
        for name, parameter in self.named_parameters():
            if "bias" in name:
                parameter.zero_()
            else:
                parameter.normal_(std=0.01)

    def pool_features(self, features: Tensor) -> Tensor:
        """Average-pool (H, W, C) `features` to (T, C). Layer normalization removes the backbone's scale."""
        channels_first = features.to(self.orders.device).float().permute(2, 0, 1)
        pooled = F.adaptive_avg_pool2d(channels_first, self.grid_side)
        return F.layer_norm(pooled.flatten(1).T, pooled.shape[:1])

    def forward(self, sequences: Tensor) -> Tensor:
        """Map row-major (B, T, C) `sequences` to (B, S, T, 2) label log-probabilities, in scan order."""
        states = [lstm(sequences[:, order])[0] for lstm, order in zip(self.lstms, self.orders, strict=True)]
        return self.output(torch.stack(states, dim=1)).log_softmax(dim=-1)

    @torch.no_grad()
    def predict_points(self, features: Tensor, size: Size) -> CriticalPoints:
        """Scan (H, W, C) `features`, and return the critical points of their image of `size` in pixels."""
        [log_probabilities] = self(self.pool_features(features)[None])
        return self.locate_points(features, log_probabilities, size)

    def locate_points(self, features: Tensor, log_probabilities: Tensor, size: Size) -> CriticalPoints:
        """Predict one image's critical points, in image pixels.

        Args:
            features: (H, W, C) feature map. Only `centres` uses it.
            log_probabilities: (S, T, 2) output of `forward`.
            size: The image's (width, height) in pixels.
        """
        decoded = self.decode_points(log_probabilities, size)
        if self.foreground is None:
            return decoded
        max_points = EXTRA_POINT_COUNT + POINTS_PER_OBJECT * round(decoded.count)
        return self.foreground.find_centers(features, max_points, decoded.count, size)

    def decode_points(self, log_probabilities: Tensor, size: Size) -> CriticalPoints:
        """Decode each scan's most probable onsets of the object label, as many as its expected count.

        Best-path decoding often returns only blanks, even if the expected count is correct.

        Args:
            log_probabilities: (S, T, 2) output of `forward` for one image.
            size: The image's (width, height) in pixels.

        Returns:
            At least one point per scan, in image pixels, scored by the density of points around it.
        """
        onset_probabilities = compute_onset_probabilities(log_probabilities[..., OBJECT].exp()).numpy(
            force=True
        )
        expected_counts = onset_probabilities.sum(axis=1)
        point_counts = expected_counts.round().clip(1)
        scan_indices, ranks = (np.arange(onset_probabilities.shape[1]) < point_counts[:, None]).nonzero()
        steps = np.argsort(-onset_probabilities, kind="stable")[scan_indices, ranks]
        rows, columns = np.divmod(self.orders.cpu().numpy()[scan_indices, steps], self.grid_side)
        positions = (np.column_stack([columns, rows]) + 0.5) / self.grid_side
        # Each scan emits at one end of an object, so one mean-shift step moves the points toward its center.
        squared_distances = np.square(positions[:, None] - positions).sum(axis=2)
        kernel = np.exp(-squared_distances / (2 * MERGING_SIGMA**2))
        shifted_positions = kernel @ positions / kernel.sum(axis=1, keepdims=True)
        densities = kernel.mean(axis=1)
        order = np.lexsort((-onset_probabilities[scan_indices, steps], -densities))
        return CriticalPoints(
            (shifted_positions * size).astype(np.float32)[order],
            densities.astype(np.float32)[order],
            scan_indices[order],
            float(expected_counts.mean()),
        )


def build_scan_orders(grid_side: int) -> Tensor:
    """Return the (4, T) row-major indices that each scan order visits on a grid of `grid_side`."""
    row_major = torch.arange(grid_side * grid_side)
    column_major = row_major.view(grid_side, grid_side).T.flatten()
    return torch.stack([row_major, column_major, row_major.flip(0), column_major.flip(0)])


def compute_onset_probabilities(probabilities: Tensor) -> Tensor:
    """Return the probability that a label with (..., T) `probabilities` starts at each step."""
    return probabilities * (1 - F.pad(probabilities[..., :-1], (1, 0)))


def compute_count_loss(log_probabilities: Tensor, counts: Tensor) -> Tensor:
    """Compute the CCTC loss: CTC, with the object label repeated once per object as the target sequence.

    Args:
        log_probabilities: (B, S, T, 2) output of `LstmCounter`.
        counts: (B,) non-negative integer object counts.

    Returns:
        The negative log-likelihood, averaged over images and scans.
    """
    _, scan_count, step_count, _ = log_probabilities.shape
    # A blank separates repeated labels, so n objects need 2n − 1 steps. More objects have no alignment.
    target_lengths = counts.cpu().clamp(max=(step_count + 1) // 2).repeat_interleave(scan_count)
    input_lengths = torch.full_like(target_lengths, step_count)
    targets = torch.full((len(target_lengths), step_count), OBJECT, device=log_probabilities.device)
    time_major = log_probabilities.flatten(0, 1).transpose(0, 1)
    return F.ctc_loss(time_major, targets, input_lengths, target_lengths, BLANK, "none").mean()
