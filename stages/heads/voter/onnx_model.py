"""The voter's networks as a function that torch can export. onnx_ops.py decodes its outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from wsod.nn.patch_ops import make_grid_centers
from wsod.stages.heads.voter.model import VotingHead


def predict_merged_votes(voters: Sequence[tuple[Tensor, VotingHead]]) -> tuple[Tensor, ...]:
    """Predict every patch's vote, and merge the votes on the first voter's grid as `Votes.merge_views` does.

    Args:
        voters: Pairs of (H, W, C) features and the head that reads them.

    Returns:
        (V, 4) xyxy votes, (V, 2) patch centers, (V, K) class probabilities, and the area that each vote
        represents. All are in patches of the first grid.
    """
    votes = []
    centers = []
    probabilities = []
    grid_sizes = []
    for features, head in voters:
        height, width, _ = features.shape
        patch_centers = make_grid_centers(height, width, features.device).flatten(0, 1)
        grid_size = patch_centers[-1] + 0.5
        grid_sizes.append(grid_size)
        scale = grid_sizes[0] / grid_size
        distances = head.voter(features.flatten(0, 1))
        top_left = (patch_centers - distances[:, :2]).clamp(min=0)
        bottom_right = (patch_centers + distances[:, 2:]).minimum(grid_size)
        votes.append(torch.cat([top_left * scale, bottom_right * scale], dim=1))
        centers.append(patch_centers * scale)
        probabilities.append(head.classifier.compute_probabilities(features).flatten(0, 1))
    patch_counts = torch.stack(grid_sizes).prod(dim=1)
    vote_area = patch_counts[0] / patch_counts.sum()
    return torch.cat(votes), torch.cat(centers), torch.cat(probabilities), vote_area
