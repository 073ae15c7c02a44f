"""A counter whose emissions are tied to local evidence: a scan can suppress a label, but cannot move it.

CTC does not constrain where a free LSTM emits, and most of its labels fall on a scan's first or last steps.
Here a cell's emission probability is

    evidence × exp(−rate × nearby evidence that the scan has passed),

where the evidence is a linear function of the cell's features, and the LSTM sets only the rate. An object's
emissions then sum to about 1 whatever its size, and lie on the side from which the scan enters it.

Shapes: B images, S scan orders, C channels, K labels, and T = G × G cells of a grid of side G.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsod.nn.patch_ops import compute_border_prior, smooth_by_similarity
from wsod.stages.features.centering import FeatureCentering
from wsod.stages.proposals.counter.model import (
    build_scan_orders,
    compute_count_loss,
    compute_onset_probabilities,
)
from wsod.values import FeatureMap

FEATURE_NORM = 4
BORDER_PRIOR_WEIGHT = 2.5
ATTENTION_PRIOR_WEIGHT = 0.75
ATTENTION_OFFSET = 0.1  # bounds the logarithm
EVIDENCE_LOGIT_OFFSET = -7
# Gaussian windows over the passed evidence, in normalized coordinates.
SUPPRESSION_SIGMA = 0.25
NEIGHBOR_SIGMA = 0.06
MAX_LOG_RATE = 1
MIN_PROBABILITY = 1e-6


class LocalCounter(nn.Module):
    """Linear evidence for each label, and an LSTM that all scans share. Checkpoints store the arguments.

    Args:
        channels: C.
        grid: G.
        scans: S: the first 1, 2 or 4 of row-major, column-major, and each of those in reverse.
        width: The LSTM's hidden size.
        labels: K: the number of classes, or 1 for total counts.
    """

    orders: Tensor  # (S, T): the row-major grid index of each time step

    def __init__(self, channels: int, grid: int, scans: int, width: int, labels: int) -> None:
        super().__init__()
        self.grid_side = grid
        self.init_arguments = {
            "channels": channels,
            "grid": grid,
            "scans": scans,
            "width": width,
            "labels": labels,
        }
        self.register_buffer("orders", build_scan_orders(grid)[:scans])
        self.centering = FeatureCentering(channels)
        self.evidence = nn.Linear(channels, labels)
        nn.init.zeros_(self.evidence.weight)
        nn.init.zeros_(self.evidence.bias)
        self.lstm = nn.LSTM(3, width, batch_first=True)
        self.rate = nn.Linear(width, 1)

    def _pool_to_grid(self, values: np.ndarray) -> Tensor:
        """Average-pool (H, W, D) `values` to (G, G, D)."""
        channels_first = torch.from_numpy(values).to(self.orders.device).float().permute(2, 0, 1)
        return F.adaptive_avg_pool2d(channels_first, self.grid_side).permute(1, 2, 0)

    def encode_view(self, view: FeatureMap) -> Tensor:
        """Return the (T, C + 1) input of `forward` for `view`: features, then a class-agnostic prior logit.

        Both are averaged over similar cells, which spreads the evidence from a part to the whole object.
        """
        features = self.centering(self._pool_to_grid(view.values))
        prior = -BORDER_PRIOR_WEIGHT * compute_border_prior(features)[..., None]
        if view.attention is not None:
            attention = self._pool_to_grid(view.attention[..., None])
            prior += ATTENTION_PRIOR_WEIGHT * (attention + ATTENTION_OFFSET).log()
        cells = torch.cat([FEATURE_NORM * features, prior], dim=2)
        return smooth_by_similarity(features, cells).flatten(0, 1)

    def forward(self, cells: Tensor) -> Tensor:
        """Map (B, T, C + 1) `cells` to (B, S, K, T) emission probabilities, in scan order."""
        logits = self.evidence(cells[..., :-1]) + cells[..., -1:] + EVIDENCE_LOGIT_OFFSET
        evidence = logits.sigmoid().mT[:, :, self.orders].transpose(1, 2)
        passed_evidence = self._sum_passed_evidence(evidence, SUPPRESSION_SIGMA)
        with torch.no_grad():
            # The LSTM sees neither features nor classes, so it cannot memorize an image's count.
            total_evidence = evidence.sum(dim=2)
            label_weights = evidence / total_evidence[:, :, None].clamp(min=MIN_PROBABILITY)
            label_evidence = (label_weights * passed_evidence).sum(dim=2)
            neighbor_evidence = self._sum_passed_evidence(total_evidence, NEIGHBOR_SIGMA)
            steps = torch.stack([total_evidence, label_evidence, neighbor_evidence], dim=-1).log1p()
        states, _ = self.lstm(steps.flatten(0, 1))
        log_rates = MAX_LOG_RATE * self.rate(states).tanh().view(len(cells), len(self.orders), 1, -1)
        return evidence * (-log_rates.exp() * passed_evidence).exp()

    @torch.no_grad()
    def predict_onsets(self, view: FeatureMap) -> np.ndarray:
        """Return the (S, K, G, G) probability that each scan starts each label at each cell of `view`."""
        [emissions] = self(self.encode_view(view)[None])
        onsets = compute_onset_probabilities(emissions)
        step_indices = self.orders.argsort(dim=1)[:, None].expand_as(onsets)
        return onsets.gather(2, step_indices).unflatten(2, (self.grid_side, -1)).cpu().numpy()

    def _sum_passed_evidence(self, evidence: Tensor, sigma: float) -> Tensor:
        """Sum (..., T) `evidence` over the earlier steps, weighted by a Gaussian of `sigma` on the grid."""
        positions = torch.arange(self.grid_side, device=evidence.device) / self.grid_side
        kernel = (-0.5 * ((positions[:, None] - positions) / sigma) ** 2).exp()
        kernel = F.threshold(kernel, MIN_PROBABILITY, 0)  # denormal floats are slow
        lines = evidence.unflatten(-1, (self.grid_side, -1))
        earlier_lines = kernel.tril(-1) @ (lines @ kernel)
        same_line = lines @ kernel.triu(1)
        return (earlier_lines + same_line).flatten(-2)


def compute_label_count_loss(emissions: Tensor, counts: Tensor) -> Tensor:
    """Compute the CCTC loss of each label separately, since counts do not give the labels' order.

    Args:
        emissions: (B, S, K, T) output of `LocalCounter`.
        counts: (B, K) non-negative integers.

    Returns:
        The negative log-likelihood, summed over labels, and averaged over images and scans.
    """
    probabilities = emissions.transpose(1, 2).clamp(max=1 - MIN_PROBABILITY)
    is_present = (counts > 0).to(emissions.device)
    # An absent label has one alignment, all blanks, which is much cheaper than CTC's recursion.
    loss = -(-probabilities[~is_present]).log1p().sum() / emissions.shape[1]
    if is_present.any():
        present = probabilities[is_present] + MIN_PROBABILITY**2
        log_probabilities = torch.stack([1 - present, present], dim=-1).log()
        loss = loss + len(present) * compute_count_loss(log_probabilities, counts[counts > 0])
    return loss / len(emissions)
