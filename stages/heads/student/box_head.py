"""The student's class-agnostic box head, in which patches vote and attention pools the votes.

A patch knows a nearby edge of its object well and a distant one poorly. So each edge of a box is averaged
from the patches that belong to the same object and lie near that edge, which holds for objects of any size.

Shapes: B images, H × W = A patches with C channels.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsod.nn.linalg import compute_std_mean
from wsod.nn.patch_ops import make_grid_centers

BLOCK_COUNT = 2
EMBEDDING_CHANNELS = 32
INITIAL_OBJECTNESS_LOGIT = -4.0
INITIAL_EDGE_DISTANCE = 2.0  # in patches
MAX_LOG_DISTANCE = 4.0
# These bounds keep every product within the range of float16, and above that of slow subnormal numbers.
LOG_CONFIDENCE_RANGE = (-10, 5)
MIN_LOGIT = -30
CONSENSUS_SHARPNESS = 8


class BoxPredictions(NamedTuple):
    """In pixels of the network's input."""

    boxes: Tensor  # (B, A, 4) xyxy, after pooling
    logits: Tensor  # (B, A) objectness
    locations: Tensor  # (A, 2) xy
    votes: Tensor  # (B, A, 4) xyxy, from each patch alone


def compute_box_distances(boxes: Tensor) -> Tensor:
    """Compare all pairs of boxes.

    Args:
        boxes: (B, A, 4) xyxy boxes, in patches.

    Returns:
        (B, A, A) sums of the squared offsets of the four edges, relative to the size of the row's box.
    """
    scales = (boxes[..., 2:] - boxes[..., :2] + 1).reciprocal()
    distances = boxes.new_zeros(())
    for edge in range(4):
        coordinates = boxes[..., edge : edge + 1]
        offsets = (coordinates - coordinates.mT) * scales[..., edge % 2 : edge % 2 + 1]
        distances = torch.addcmul(distances, offsets, offsets)
    return distances


def compute_consensus(boxes: Tensor) -> Tensor:
    """Return the (B, A) fraction of each of the (B, A, 4) `boxes`, in patches, whose patches agree on it.

    It is low for a box around a group or a part. Unlike objectness, it cannot overfit the training images.
    """
    logits = -CONSENSUS_SHARPNESS * compute_box_distances(boxes)
    agreeing_counts = logits.clamp(min=MIN_LOGIT).exp().sum(dim=2)
    areas = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    return (agreeing_counts / (areas + 1)).clamp(max=1)


class _MixerBlock(nn.Module):
    """A depthwise convolution and an MLP, each residual, on (B, H, W, `width`) values."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = hidden + self.convolution(hidden.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return hidden + self.mlp(hidden)


class BoxHead(nn.Module):
    """Predicts a box and its objectness for each patch.

    Args:
        feature_channels: C.
        width: The hidden channels.
        stride: The backbone's stride in pixels.
    """

    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, feature_channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.register_buffer("feature_mean", torch.zeros(feature_channels))
        self.register_buffer("feature_std", torch.ones(feature_channels))
        blocks = (_MixerBlock(width) for _ in range(BLOCK_COUNT))
        self.neck = nn.Sequential(nn.Linear(feature_channels, width), *blocks, nn.LayerNorm(width))
        self.embedding = nn.Linear(width, EMBEDDING_CHANNELS)
        # Four distances, a confidence in each, and objectness.
        self.output = nn.Linear(width, 9)
        nn.init.normal_(self.output.weight, std=0.01)
        self.output.bias = nn.Parameter(torch.tensor([0.0] * 8 + [INITIAL_OBJECTNESS_LOGIT]))
        # The weights in attention of similar embeddings, of similar votes, and of a nearby edge.
        self.log_attention_weights = nn.Parameter(torch.tensor([2.0, 0.7, 0.7]))

    def fit_standardization(self, features: Tensor) -> None:
        """Standardize each channel of later inputs by its statistics in the (N, H, W, C) `features`."""
        self.feature_std, self.feature_mean = compute_std_mean(features.flatten(0, 2).float())

    def forward(self, features: Tensor) -> BoxPredictions:
        """Predict from (B, H, W, C) float32 `features`."""
        _, height, width, _ = features.shape
        hidden = self.neck((features - self.feature_mean) / self.feature_std).flatten(1, 2)
        outputs = self.output(hidden)
        locations = make_grid_centers(height, width, features.device).flatten(0, 1)
        distances = INITIAL_EDGE_DISTANCE * outputs[..., :4].clamp(max=MAX_LOG_DISTANCE).exp()
        votes = torch.cat([locations - distances[..., :2], locations + distances[..., 2:]], dim=-1)
        boxes = self._pool_votes(votes, distances, outputs[..., 4:8], self.embedding(hidden))
        stride = self.stride
        return BoxPredictions(boxes * stride, outputs[..., 8], locations * stride, votes * stride)

    def _pool_votes(
        self, votes: Tensor, distances: Tensor, edge_logits: Tensor, embeddings: Tensor
    ) -> Tensor:
        """Average each edge of the (B, A, 4) `votes` over the patches of the same object.

        Args:
            votes: xyxy boxes in patches.
            distances: (B, A, 4) distances from each patch to the edges of its vote.
            edge_logits: (B, A, 4) learned confidences in those edges.
            embeddings: (B, A, `EMBEDDING_CHANNELS`) values that are alike within an object.
        """
        embedding_weight, vote_weight, proximity_weight = self.log_attention_weights.exp().unbind()
        embeddings = F.normalize(embeddings, dim=-1)
        logits = embedding_weight * embeddings @ embeddings.mT
        logits = logits - vote_weight * compute_box_distances(votes.detach())
        attention = logits.clamp(min=MIN_LOGIT).softmax(dim=-1)

        log_confidences = edge_logits - proximity_weight * (distances.detach() + 1).log()
        confidences = log_confidences.clamp(*LOG_CONFIDENCE_RANGE).exp()
        sums = attention @ torch.cat([confidences * votes, confidences], dim=-1)
        edges = sums[..., :4] / sums[..., 4:]
        # Opposite edges come from different patches, so they can cross.
        bottom_right = torch.maximum(edges[..., 2:], edges[..., :2] + 1 / self.stride)
        return torch.cat([edges[..., :2], bottom_right], dim=-1)
