"""Patch classifiers, whose outputs over a feature map are the class maps.

Shapes: H × W patches with C channels, K classes, T tagged classes of an image. Logits have K + 1 channels,
with the background last.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsod.artifacts.checkpoints import read_checkpoint
from wsod.nn.patch_ops import gaussian_pool, smooth_by_similarity
from wsod.nn.precision import mixed_precision
from wsod.runtime.devices import Device, resolve_torch_device
from wsod.stages.localization.masks import normalize_by_peak
from wsod.values import FeatureMap

# A tagged class is present, so its logits are shifted until its top patches average at least this margin.
PEAK_PATCH_COUNT = 5
MIN_PEAK_MARGIN = 3
FEATURE_RMS = 1.3  # features are scaled to this, so that one learning rate suits every backbone
MAX_STATISTICS_PATCHES = 8192


def compute_feature_scale(patches: Tensor) -> float:
    """Return the factor that scales (N, C) `patches` to a root mean square of `FEATURE_RMS`."""
    rms = patches.float().square().mean().sqrt().item()
    return FEATURE_RMS / max(rms, 1e-6)


class PatchClassifier(nn.Module):
    """Classifies last-layer patch features, and smooths the probabilities by feature similarity.

    Args:
        channels: C.
        classes: K.
        width: Units of a hidden layer in parallel with the linear layer. With 0, the model is a linear probe
            whose background logit is fixed at 0.
        scale: Factor applied to the input features.

    Attributes:
        is_seeded_by_discovery: Whether its first training masks came from attention instead of a probe.
        init_arguments: The keyword arguments from which `build_classifier` recreates it.
    """

    is_seeded_by_discovery: ClassVar[bool] = False
    scale: Tensor

    def __init__(self, channels: int, classes: int, width: int, scale: float = 1) -> None:
        super().__init__()
        self.init_arguments: dict[str, float] = {"channels": channels, "classes": classes, "width": width}
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))
        self.linear = nn.Linear(channels, classes + 1 if width else classes)
        self.hidden = None
        if width:
            self.hidden = nn.Sequential(nn.Linear(channels, width), nn.GELU(), nn.Linear(width, classes + 1))
        else:
            nn.init.normal_(self.linear.weight, std=1e-3)
            nn.init.constant_(self.linear.bias, -2)

    def create_student(self, patches: Tensor, class_count: int, width: int) -> "PatchClassifier":
        """Create an untrained classifier of this type for (N, C) `patches`, `class_count` and `width`."""
        return PatchClassifier(patches.shape[1], class_count, width, self.scale.item())

    def select_features(self, view: FeatureMap) -> np.ndarray:
        """Return the (H, W, C) channels of `view` that are this model's input."""
        return view.values

    def normalize_features(self, features: np.ndarray | Tensor) -> Tensor:
        """Convert raw (..., C) `features` to the input of `forward`, on the model's device."""
        return torch.as_tensor(features).to(self.scale.device).float() * self.scale

    def forward(self, features: Tensor) -> Tensor:
        """Return the (..., K + 1) logits of normalized (..., C) `features`."""
        if self.hidden is None:
            return F.pad(self.linear(features), (0, 1))
        with mixed_precision(features.device):
            activations = self.hidden[:-1](features)
        return self.linear(features) + self.hidden[-1](activations.float())

    @torch.no_grad()
    def predict_probabilities(self, view: FeatureMap) -> np.ndarray:
        """Return the (H, W, K) class probabilities of `view`, without using tags."""
        return self.compute_probabilities(torch.from_numpy(self.select_features(view))).cpu().numpy()

    def compute_probabilities(self, layers: Tensor) -> Tensor:
        """Return the (H, W, K) class probabilities of raw `layers`, whose last C channels are the input."""
        features = self.normalize_features(layers[..., -self.linear.in_features :])
        return self._convert_logits(features, self(features))

    @torch.no_grad()
    def compute_margins(self, features: Tensor) -> Tensor:
        """Return the (..., K) class logits minus the background logit, for normalized `features`."""
        logits = self(features)
        return logits[..., :-1] - logits[..., -1:]

    def predict_masks(self, view: FeatureMap, class_ids: np.ndarray) -> np.ndarray:
        """Predict a mask for each tag of a training image.

        Args:
            view: The image's features.
            class_ids: (T,) tagged classes.

        Returns:
            (H, W, T) masks, each with a maximum of 1.
        """
        features = self.normalize_features(self.select_features(view))
        margins = self.compute_margins(features)[..., class_ids]
        patch_margins = margins.flatten(0, 1)
        peak_count = min(PEAK_PATCH_COUNT, len(patch_margins))
        peak_margins = patch_margins.topk(peak_count, dim=0).values.mean(dim=0)
        shifts = (MIN_PEAK_MARGIN - peak_margins).clamp(min=0)
        masks = self._convert_logits(features, F.pad(margins + shifts, (0, 1)))
        return normalize_by_peak(masks, 1e-12).cpu().numpy()

    def _convert_logits(self, features: Tensor, logits: Tensor) -> Tensor:
        """Convert the (H, W, K + 1) `logits` of `features` to spatially smoothed (H, W, K) probabilities."""
        return smooth_by_similarity(features, logits.softmax(dim=-1))[..., :-1]


class ObjectPatchClassifier(PatchClassifier):
    """A patch classifier for discovered objects, which may be very small or similar across classes.

    It reads every stored layer. Smoothing by feature similarity would blur such objects, so each patch
    predicts its own objectness, and only the class logits are pooled over its neighbors.

    Args:
        channels: C, over all layers.
        classes: K.
        width: Units in the hidden layer.
        reach: Sigma of the Gaussian pooling, in patches. Stored checkpoints use this name.
        scale: Factor applied to the centered input features.
    """

    is_seeded_by_discovery = True
    mean: Tensor

    def __init__(self, channels: int, classes: int, width: int, reach: float, scale: float = 1) -> None:
        super().__init__(channels, classes, width, scale)
        self.pooling_sigma = reach
        self.init_arguments["reach"] = reach
        self.register_buffer("mean", torch.zeros(channels))

    @classmethod
    def from_patches(cls, patches: Tensor, class_count: int, width: int, pooling_sigma: float) -> Self:
        """Create an untrained classifier.

        Args:
            patches: (N, C) raw training features, which determine the input normalization.
            class_count: K.
            width: Units in the hidden layer.
            pooling_sigma: Sigma of the Gaussian pooling, in patches.
        """
        step = len(patches) // MAX_STATISTICS_PATCHES + 1
        subset = patches[::step].float()
        mean = subset.mean(dim=0)
        classifier = cls(
            patches.shape[1], class_count, width, pooling_sigma, compute_feature_scale(subset - mean)
        )
        classifier.mean = mean
        return classifier

    def create_student(self, patches: Tensor, class_count: int, width: int) -> PatchClassifier:
        return self.from_patches(patches, class_count, width, self.pooling_sigma)

    def select_features(self, view: FeatureMap) -> np.ndarray:
        return view.stacked()

    def normalize_features(self, features: np.ndarray | Tensor) -> Tensor:
        return super().normalize_features(features).sub_(self.mean * self.scale)

    def _convert_logits(self, features: Tensor, logits: Tensor) -> Tensor:
        objectness = 1 - logits.softmax(dim=-1)[..., -1]
        pooled_logits = gaussian_pool(logits[..., :-1], objectness, self.pooling_sigma)
        return objectness[..., None] * pooled_logits.softmax(dim=-1)


def build_classifier(init_arguments: Mapping[str, Any]) -> PatchClassifier:
    """Create an untrained classifier from the `init_arguments` of another."""
    classifier_class = ObjectPatchClassifier if "reach" in init_arguments else PatchClassifier
    return classifier_class(**init_arguments)


def restore_classifier(
    init_arguments: Mapping[str, Any], state_dict: dict[str, Tensor], device: str
) -> PatchClassifier:
    """Recreate a classifier from its `init_arguments` and `state_dict`, for inference on `device`."""
    classifier = build_classifier(init_arguments)
    classifier.load_state_dict(state_dict)
    return classifier.to(device).eval()


def load_classifier(directory: Path, device: Device) -> PatchClassifier:
    """Load the checkpoint in `directory` for inference on `device`."""
    checkpoint = read_checkpoint(directory)
    return restore_classifier(
        checkpoint.facts["classifier"], checkpoint.tensors, resolve_torch_device(device)
    )
