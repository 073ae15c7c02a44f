"""The dense detector: an FCOS-style proposal head, a box refiner and a linear region classifier.

Shapes: B images; H and W of the feature map; C channels; D principal components; U = `UPSAMPLING_FACTOR`;
R regions; K classes. Boxes are xyxy, in patches. All that `DenseDetector.forward` calls must export to ONNX.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_iou, nms

from wsod.artifacts.checkpoints import read_checkpoint
from wsod.geometry import Size, rescale
from wsod.nn.patch_ops import make_grid_centers
from wsod.nn.precision import mixed_precision
from wsod.runtime.devices import Device, resolve_torch_device
from wsod.stages.base import Head
from wsod.stages.heads.dense import DenseHead
from wsod.stages.heads.dense.refiner import BoxRefiner, clip_boxes_to_grid, compute_pooling_weights
from wsod.values import Boxes, FeatureMap

# Each patch predicts for U × U locations, since its features encode the layout within it.
UPSAMPLING_FACTOR = 2
PRIOR_LOGIT = -3
PRIOR_LOG_DISTANCE = 1
MAX_LOG_DISTANCE = 5
MAX_VOTING_LOCATIONS = 600  # only the top locations take part in box voting
NMS_IOU = 0.6  # also the threshold of box voting
MIN_RELATIVE_OBJECTNESS = 0.1  # a fraction of the image's top objectness
CONTEXT_WEIGHT = 0.5  # the norm of the image-level half of a region's features
CLASSIFIER_INPUT_SCALE = 10  # region features have about unit norm


class Projection(nn.Module):
    """A PCA projection of the features."""

    mean: Tensor  # (C,)
    basis: Tensor  # (C, D)
    mirror: Tensor  # (D, D), which only training read

    def __init__(self, channels: int, components: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("basis", torch.zeros(channels, components))
        self.register_buffer("mirror", torch.eye(components))

    def forward(self, features: Tensor) -> Tensor:
        """Project (H, W, C) `features` to an (H, W, D) float32 feature map."""
        with mixed_precision(self.mean.device):
            centered = features.to(self.mean.device).float() - self.mean
            return (centered @ self.basis).float()


class ProposalHead(nn.Module):
    """A class-agnostic dense box regressor made of residual dilated convolutions."""

    def __init__(self, components: int, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.stem = nn.Linear(components, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in dilations)
        self.convolutions = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation) for dilation in dilations
        )
        self.out = nn.Linear(width, 5 * UPSAMPLING_FACTOR**2)
        nn.init.normal_(self.out.weight, std=0.01)
        nn.init.zeros_(self.out.bias)

    def forward(self, feature_maps: Tensor) -> tuple[Tensor, Tensor]:
        """Predict a box at each location.

        Args:
            feature_maps: (B, H, W, D) projected features.

        Returns:
            (B, H × U, W × U) objectness logits, which combine centerness and IoU, and (B, H × U, W × U, 4)
            distances to the left, top, right and bottom edges, in patches.
        """
        with mixed_precision(feature_maps.device):
            hidden = self.stem(feature_maps)
            for norm, convolution in zip(self.norms, self.convolutions, strict=True):
                activations = F.relu(norm(hidden))
                hidden = hidden + convolution(activations.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        outputs = self.out(F.relu(hidden.float()))
        outputs = F.pixel_shuffle(outputs.permute(0, 3, 1, 2), UPSAMPLING_FACTOR).permute(0, 2, 3, 1)
        distances = (outputs[..., 1:] + PRIOR_LOG_DISTANCE).clamp(max=MAX_LOG_DISTANCE).exp()
        return outputs[..., 0] + PRIOR_LOGIT, distances


def decode_box_distances(centers: Tensor, distances: Tensor) -> Tensor:
    """Return the (..., 4) boxes whose edges lie at (..., 4) `distances` from (..., 2) `centers`."""
    return torch.cat([centers - distances[..., :2], centers + distances[..., 2:]], dim=-1)


def pool_roi_features(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """Pool the (H, W, D) `feature_map` in (R, 4) `boxes`, and append the image's mean. Returns (R, 2 D)."""
    box_features = compute_pooling_weights(feature_map, boxes) @ feature_map.flatten(0, 1)
    context = feature_map.mean(dim=(0, 1)).expand_as(box_features)
    return torch.cat([F.normalize(box_features, dim=1), CONTEXT_WEIGHT * F.normalize(context, dim=1)], dim=1)


class ClassificationHead(nn.Linear):
    """A linear region classifier."""

    def forward(self, roi_features: Tensor) -> Tensor:
        """Map (R, 2 D) `roi_features` to (R, K + 1) logits, with the background last."""
        return super().forward(CLASSIFIER_INPUT_SCALE * roi_features)


class DenseDetector(nn.Module, Head):
    """The trained model of a `dense_head` node. Its attribute names are keys of stored weights.

    Attributes:
        finder: The proposal head.
        namer: The classification head.
        teacher_shares: (K,) fusion weights of the teacher in `blend`, in [0, 1].
        teacher_scales: (K,) factors that calibrate the teacher's scores to this head's.
    """

    teacher_shares: Tensor
    teacher_scales: Tensor

    def __init__(self, settings: DenseHead, channels: int, classes: list[str]) -> None:
        """Build the networks of `settings` for features with `channels`, and for the sorted `classes`."""
        super().__init__()
        components = min(settings.channels, channels)
        self.classes = classes
        self.settings = settings
        self.projection = Projection(channels, components)
        self.finder = ProposalHead(components, settings.width, settings.dilations)
        self.refiner = BoxRefiner(components)
        self.namer = ClassificationHead(2 * components, len(classes) + 1)
        self.register_buffer("teacher_shares", torch.zeros(len(classes)))
        self.register_buffer("teacher_scales", torch.zeros(len(classes)))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return (R, 4) boxes and their (R, K) class scores for (H, W, C) `features`."""
        feature_map = self.projection(features)
        boxes, objectness = self.propose_boxes(feature_map)
        return boxes, self.classify_regions(pool_roi_features(feature_map, boxes), objectness)

    def classify_regions(self, roi_features: Tensor, objectness: Tensor) -> Tensor:
        """Return (R, K) scores: class probabilities of (R, 2 D) `roi_features` times (R,) `objectness`."""
        return objectness[:, None] * self.namer(roi_features).softmax(dim=1)[:, :-1]

    def propose_boxes(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """Return (R, 4) class-agnostic boxes and their descending (R,) objectness for `feature_map`."""
        boxes, objectness = self._decode_peaks(feature_map)
        boxes, predicted_ious = self.refiner.refine_boxes(feature_map, boxes, self.settings.refinements)
        objectness = objectness * predicted_ious
        keep_indices = nms(boxes, objectness, NMS_IOU)
        return boxes[keep_indices], objectness[keep_indices]

    def _decode_peaks(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """Return the boxes and scores at the objectness peaks of `feature_map`, after NMS and box voting."""
        height, width, _ = feature_map.shape
        logits, distances = self.finder(feature_map[None])
        centers = make_grid_centers(height, width, feature_map.device, UPSAMPLING_FACTOR)
        boxes = clip_boxes_to_grid(decode_box_distances(centers, distances[0]).flatten(0, 1), feature_map)
        score_map = logits.sigmoid()
        scores = score_map.flatten()

        is_peak = (score_map == F.max_pool2d(score_map, 3, stride=1, padding=1)).flatten()
        is_confident = scores >= MIN_RELATIVE_OBJECTNESS * scores.max()
        peak_indices = (is_peak & is_confident).nonzero()[:, 0]
        top_peaks = nms(boxes[peak_indices], scores[peak_indices], NMS_IOU)[: self.settings.candidates]
        keep_indices = peak_indices[top_peaks]
        peak_boxes = boxes[keep_indices]

        voter_indices = scores.argsort(descending=True)[:MAX_VOTING_LOCATIONS]
        voter_boxes = boxes[voter_indices]
        vote_weights = (box_iou(peak_boxes, voter_boxes) > NMS_IOU) * scores[voter_indices] ** 2
        peak_weights = scores[keep_indices, None] ** 2 + 1e-12
        weighted_sums = vote_weights @ voter_boxes + peak_weights * peak_boxes
        weight_sums = vote_weights.sum(dim=1, keepdim=True) + peak_weights
        return weighted_sums / weight_sums, scores[keep_indices]

    @torch.no_grad()
    def predict(
        self, views: Sequence[FeatureMap], proposals: Boxes, size: Size
    ) -> tuple[np.ndarray, np.ndarray]:
        """Detect in the first of `views`, and scale the boxes to the image's `size`. Ignores `proposals`."""
        features = views[0].stacked()
        height, width, _ = features.shape
        boxes, scores = self(torch.from_numpy(features))
        return rescale(boxes.cpu().numpy(), (width, height), size), scores.cpu().numpy()


def load_dense_detector(settings: DenseHead, directory: Path, device: Device) -> DenseDetector:
    """Load the checkpoint in `directory`, which was trained with `settings`, onto `device`."""
    checkpoint = read_checkpoint(directory)
    detector = DenseDetector(settings, checkpoint.facts["channels"], checkpoint.facts["classes"])
    detector.load_state_dict(checkpoint.tensors)
    return detector.to(resolve_torch_device(device)).eval()
