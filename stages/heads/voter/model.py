"""The voting head: a patch classifier, and a per-patch box regressor whose outputs are the votes.

The regressor's input is a single patch. Unlike a head that pools over boxes, it cannot learn to trace the
class mask, and must read the object's extent from the backbone's features.

Shapes: H × W patches with C channels, N sampled patches, K classes, R boxes.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from wsod.artifacts.checkpoints import read_checkpoint
from wsod.geometry import Size, mirror
from wsod.nn.patch_ops import make_grid_centers
from wsod.nn.precision import mixed_precision
from wsod.runtime.devices import Device, resolve_torch_device
from wsod.stages.base import Head
from wsod.stages.heads.voter import Voter
from wsod.stages.heads.voter.votes import Votes
from wsod.stages.localization.class_maps.model import PatchClassifier, build_classifier
from wsod.values import Boxes, FeatureMap

DROPOUT = 0.1
BATCH_SIZE_MULTIPLE = 32
MAX_LOG_DISTANCE = 5
MIN_FOREGROUND_PROBABILITY = 0.01  # patches below this cast no vote


def get_patch_centers(grid_shape: tuple[int, ...], patch_indices: np.ndarray) -> np.ndarray:
    """Return the (N, 2) xy centers of the row-major `patch_indices` in a grid of `grid_shape` (H, W, ...)."""
    height, width = grid_shape[:2]
    return make_grid_centers(height, width).flatten(0, 1).numpy()[patch_indices]


class BoxVoter(nn.Module):
    """An MLP that regresses a patch's distances to the left, top, right and bottom edges of its object.

    Args:
        channels: C.
        width: Units in each of the two hidden layers.

    Attributes:
        mean: (C,) mean of the input features.
        spread: (C,) their standard deviation. Stored checkpoints use this name.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(channels))
        self.layers = nn.Sequential(
            nn.Linear(channels, width),
            nn.GELU(),
            nn.Dropout(DROPOUT),
            nn.Linear(width, width),
            nn.GELU(),
            nn.Linear(width, 4),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return the (N, 4) positive distances, in patches, for raw (N, C) `features`."""
        standardized = (features.to(self.mean.device).float() - self.mean) / self.spread
        with mixed_precision(standardized.device):
            activations = self.layers[:-1](standardized)
        log_distances = self.layers[-1](activations.float()) + 1
        return log_distances.clamp(max=MAX_LOG_DISTANCE).exp()

    def compute_loss(self, features: Tensor, target_distances: Tensor, overshoot: float) -> Tensor:
        """Compute an asymmetric IoU loss, averaged over the patches.

        Args:
            features: (N, C) raw patch features.
            target_distances: (N, 4) distances to the target box's edges, in patches.
            overshoot: Predicted area outside the target counts `1 + overshoot` times in the union.
        """
        distances = self(features)
        target_distances = target_distances.to(self.mean.device)
        intersections = _compute_areas(torch.minimum(distances, target_distances))
        predicted_areas = _compute_areas(distances)
        target_areas = _compute_areas(target_distances)
        weighted_unions = target_areas + (1 + overshoot) * (predicted_areas - intersections)
        return (1 - intersections / weighted_unions).mean()

    @torch.no_grad()
    def predict_votes(self, features: np.ndarray, patch_indices: np.ndarray) -> np.ndarray:
        """Predict the box of each selected patch.

        Args:
            features: (H, W, C) raw feature map.
            patch_indices: (N,) row-major indices of the patches that vote.

        Returns:
            (H × W, 4) xyxy boxes in patches, clipped to the grid. Rows of other patches are zero.
        """
        height, width, channels = features.shape
        # torch caches a kernel of about 1 MB for each distinct batch size, so pad by repeating indices.
        batch_size = math.ceil(len(patch_indices) / BATCH_SIZE_MULTIPLE) * BATCH_SIZE_MULTIPLE
        padded_indices = np.resize(patch_indices, batch_size)
        batch = torch.from_numpy(features.reshape(-1, channels)[padded_indices])
        distances = self(batch).cpu().numpy()
        centers = get_patch_centers(features.shape, padded_indices)
        boxes = np.zeros((height * width, 4), np.float32)
        boxes[padded_indices] = np.hstack([centers - distances[:, :2], centers + distances[:, 2:]])
        return boxes.clip(0, np.array([width, height, width, height], np.float32))


def _compute_areas(distances: Tensor) -> Tensor:
    return (distances[:, 0] + distances[:, 2]) * (distances[:, 1] + distances[:, 3])


class VotingHead(nn.Module, Head):
    """Detects objects by box voting over the patches of all views.

    Args:
        settings: The decoding settings.
        classifier: Predicts each patch's class probabilities, which weight its vote.
        voter: Predicts each patch's box.
        classes: The K class names.
    """

    def __init__(
        self, settings: Voter, classifier: PatchClassifier, voter: BoxVoter, classes: list[str]
    ) -> None:
        super().__init__()
        if classifier.is_seeded_by_discovery:
            settings = settings.model_copy(update={"side_quantile": settings.discovered_side_quantile})
        self.settings = settings
        self.classifier = classifier
        self.voter = voter
        self.classes = classes

    def predict(
        self, views: Sequence[FeatureMap], proposals: Boxes, size: Size
    ) -> tuple[np.ndarray, np.ndarray]:
        """Detect objects in the `views` of an image of `size`, by box voting that starts at `proposals`."""
        votes = Votes.merge_views(self._predict_votes(views))
        return votes.decode_detections(proposals, size, self.settings)

    def predict_with(
        self,
        other: Self,
        views: Sequence[FeatureMap],
        other_views: Sequence[FeatureMap],
        proposals: Boxes,
        size: Size,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `predict` for `views`, `proposals` and `size`, adding `other`'s votes on `other_views`."""
        votes = Votes.merge_views(self._predict_votes(views) + other._predict_votes(other_views))
        return votes.decode_detections(proposals, size, self.settings)

    def rescore(
        self, views: Sequence[FeatureMap], proposals: Boxes, size: Size, add_head_boxes: bool
    ) -> Boxes:
        """Rescore `proposals` at image `size` by the votes of `views`, which `add_head_boxes` includes."""
        votes = Votes.merge_views(self._predict_votes(views))
        return votes.rescore_proposals(proposals, size, add_head_boxes, self.settings.smallness)

    def _predict_votes(self, views: Sequence[FeatureMap]) -> list[Votes]:
        return [self._predict_view_votes(view) for view in views]

    def _predict_view_votes(self, view: FeatureMap) -> Votes:
        height, width = view.values.shape[:2]
        probabilities = self.classifier.predict_probabilities(view).reshape(-1, len(self.classes))
        foreground_indices = np.flatnonzero(probabilities.sum(axis=1) > MIN_FOREGROUND_PROBABILITY)
        # Every class has at least the vote of its most probable patch.
        patch_indices = np.union1d(foreground_indices, probabilities.argmax(axis=0))
        boxes = self.voter.predict_votes(view.stacked(), patch_indices)[patch_indices]
        centers = get_patch_centers(view.values.shape, patch_indices)
        if view.flipped:
            boxes = mirror(boxes, width)
            centers[:, 0] = width - centers[:, 0]
        return Votes((width, height), len(probabilities), boxes, centers, probabilities[patch_indices])


def load_voting_head(settings: Voter, directory: Path, device: Device) -> VotingHead:
    """Load the checkpoint in `directory`, trained with `settings`, for inference on `device`."""
    checkpoint = read_checkpoint(directory)
    metadata = checkpoint.facts
    voter = BoxVoter(metadata["channels"], settings.width)
    head = VotingHead(settings, build_classifier(metadata["classifier"]), voter, metadata["classes"])
    head.load_state_dict(checkpoint.tensors)
    return head.to(resolve_torch_device(device)).eval()
