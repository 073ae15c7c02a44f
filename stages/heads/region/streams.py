"""The output layers of a region head: MIL streams that learn from tags, and refinement streams.

A MIL stream is WSDDN's multiple instance detection network (MIDN). Each refinement stream is an instance
classifier that learns from seeds: pseudo-ground-truth boxes that the previous stream's scores select.

| Method    | MIL streams | Refinement streams | Seeds of each tagged class                | Box regression |
|-----------|-------------|--------------------|-------------------------------------------|----------------|
| wsddn     | 1           | 0                  |                                           |                |
| oicr      | 1           | several            | The top-scoring proposal                  |                |
| c-midn    | 2           | several            | The same, from both MIL streams           |                |
| mist      | 1           | several            | Top-scoring proposals that do not overlap | yes            |
| fast-rcnn | 0           | 1                  | A teacher's top-scoring detection         | yes            |

Shapes: R proposals, K classes. RoI features are (R, D), or (R, 2, G, D) with context: see context.py.
Column K of a refinement stream is the background. Submodule names are checkpoint keys.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsod.geometry import iou
from wsod.nn.partial_labels import merge_into_background
from wsod.stages.heads.region import RegionHead
from wsod.stages.heads.region.context import INSIDE, RING
from wsod.stages.heads.region.seeds import (
    ProposalTargets,
    Seeds,
    encode_box_deltas,
    match_proposals,
    select_mist_seeds,
    select_top_seeds,
)

MIN_PROBABILITY = 1e-6
MIL_LOSS_NAMES = ("image", "second_image")
# C-MIDN: a top proposal that covers less of its class's mask is a part, and its neighbors are removed.
MIN_MASK_COVERAGE = 0.3
REMOVAL_IOU = 0.3
MIST_FIRST_LOSS_WEIGHT = 3
BACKGROUND_PRIOR_ODDS = 20  # against all classes together, in an untrained refinement stream with context
EMPTY_RING_SIMILARITY = 0.5  # assumed for a box that fills the image
MIL_SCORE_EXPONENT = 0.5  # below 1, so that an image's second instance keeps a useful score


class ImageTargets(NamedTuple):
    """The proposals and labels of one training view. Boxes and masks are flipped if the view is.

    Attributes:
        boxes: (R, 4) xyxy proposals, as fractions of the view's width and height.
        objectness: (R,) proposal weights, with a maximum of 1.
        tags: (K,) bool.
        masks: For C-MIDN, each tagged class's (H, W) bool segmentation mask, by class ID.
        seeds: For Fast R-CNN, the teacher's boxes, in the coordinates of `boxes`.
        unchecked: (K,) bool: the classes for which a missing tag is no negative label.
    """

    boxes: np.ndarray
    objectness: np.ndarray
    tags: np.ndarray
    masks: Mapping[int, np.ndarray] | None = None
    seeds: Seeds | None = None
    unchecked: np.ndarray | None = None


class MixedPrecisionLinear(nn.Linear):
    """A linear layer that multiplies in its input's dtype and returns float32."""

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight.to(features.dtype)).float() + self.bias


class MilStream(nn.Module):
    """WSDDN's product of a classification branch (`classify`) and a detection branch (`select`).

    Args:
        feature_dim: D.
        class_count: K.
    """

    def __init__(self, feature_dim: int, class_count: int) -> None:
        super().__init__()
        # A softmax over one class is constant, so a single class gets a background column.
        self.classify = MixedPrecisionLinear(feature_dim, max(class_count, 2))
        self.select = MixedPrecisionLinear(feature_dim, class_count)

    def forward(self, roi_features: Tensor, removal_mask: Tensor | None = None) -> Tensor:
        """Multiply a softmax over classes by a softmax over proposals.

        Args:
            roi_features: The features of all R proposals of one image.
            removal_mask: (R, K) bool: the proposals to exclude from each class's detection softmax.

        Returns:
            (R, K) scores. Each column sums to the image-level probability of its class.
        """
        class_logits, detection_logits = self.compute_logits(roi_features)
        if removal_mask is not None:
            detection_logits = detection_logits.masked_fill(removal_mask, -1e4)
        class_count = detection_logits.shape[1]
        return class_logits.softmax(dim=1)[:, :class_count] * detection_logits.softmax(dim=0)

    def compute_logits(self, roi_features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (R, max(K, 2)) classification and (R, K) detection logits of `roi_features`."""
        return self.classify(roi_features), self.select(roi_features)


class ContextMilStream(MilStream):
    """ContextLocNet's contrastive model: the detection branch reads a box's features minus its ring's.

    Args:
        feature_dim: D.
        class_count: K.
        contrast_weight: The weight of the box-to-ring cosine similarity, subtracted from detection logits.
    """

    def __init__(self, feature_dim: int, class_count: int, contrast_weight: float) -> None:
        super().__init__(feature_dim, class_count)
        self.contrast_weight = contrast_weight

    def compute_logits(self, roi_features: Tensor) -> tuple[Tensor, Tensor]:
        inside = roi_features[:, INSIDE].mean(dim=1)
        ring = roi_features[:, RING].mean(dim=1)
        detection_logits = self.select(inside - ring)
        if self.contrast_weight:
            similarity = F.cosine_similarity(inside.float(), ring.float())
            similarity = similarity.masked_fill(ring.norm(dim=1) < 1, EMPTY_RING_SIMILARITY)
            detection_logits = detection_logits - self.contrast_weight * similarity[:, None]
        return self.classify(inside), detection_logits


class Streams(nn.Module):
    """The MIL streams (`miners`), refinement streams (`refine`) and box regressors (`regress`) of a method.

    A subclass may override `select_seeds` and `compute_proposal_losses`.

    Args:
        settings: The node.
        feature_dim: D.
        class_count: K.
    """

    def __init__(self, settings: RegionHead, feature_dim: int, class_count: int) -> None:
        super().__init__()
        self.settings = settings
        self.class_count = class_count
        self.vectors_per_roi = 2 * settings.pool**2 if settings.context else 1
        mil_count = {"fast-rcnn": 0, "c-midn": 2}.get(settings.method, 1)
        refinement_count = {"wsddn": 0, "fast-rcnn": 1}.get(settings.method, settings.refinements)
        regressor_count = refinement_count if settings.method in ("mist", "fast-rcnn") else 0
        flat_dim = self.vectors_per_roi * feature_dim
        build_mil_stream = (
            partial(ContextMilStream, contrast_weight=settings.contrast) if settings.context else MilStream
        )
        self.miners = nn.ModuleList(build_mil_stream(feature_dim, class_count) for _ in range(mil_count))
        self.refine = nn.ModuleList(
            MixedPrecisionLinear(flat_dim, class_count + 1) for _ in range(refinement_count)
        )
        self.regress = nn.ModuleList(MixedPrecisionLinear(flat_dim, 4) for _ in range(regressor_count))
        self._initialize_weights()

    @property
    def needs_all_proposals(self) -> bool:
        """Whether inference uses a MIL stream's softmax over proposals, and so cannot run in chunks."""
        return not self.refine or bool(self.settings.context and self.miners)

    def forward(self, roi_features: Tensor) -> Tensor:
        """Return (R, K) probabilities for `roi_features`: the refinement streams' mean, or WSDDN's scores."""
        if not self.refine:
            return self.miners[0](roi_features)
        logits = torch.stack([layer(roi_features.flatten(1)) for layer in self.refine])
        mil_scores = [stream(roi_features) for stream in self.miners] if self.needs_all_proposals else []
        scores = self._combine_scores(logits.softmax(dim=2).mean(dim=0), mil_scores)
        if not mil_scores:
            return scores
        image_probabilities = torch.stack(mil_scores).mean(dim=0).sum(dim=0)
        return scores * image_probabilities

    def predict_box_deltas(self, roi_features: Tensor) -> Tensor:
        """Return the regressors' mean (R, 4) class-agnostic box deltas for `roi_features`."""
        return torch.stack([layer(roi_features.flatten(1)) for layer in self.regress]).mean(dim=0)

    def compute_losses(self, roi_features: Tensor, targets: ImageTargets) -> dict[str, Tensor]:
        """Compute the losses of every stream on one image.

        Args:
            roi_features: The features of the R proposals in `targets.boxes`.
            targets: The image's proposals and labels.

        Returns:
            Scalar losses: "image" and "second_image" of the MIL streams, and "refinementN" and "boxesN" of
            refinement stream N, counted from 1. A method has only those of its streams.
        """
        losses: dict[str, Tensor] = {}
        device = roi_features.device
        unchecked_mask = np.zeros(self.class_count, bool) if targets.unchecked is None else targets.unchecked
        unchecked = _to_tensor(unchecked_mask, device)
        seeds = targets.seeds
        mil_scores = []
        for stream, loss_name in zip(self.miners, MIL_LOSS_NAMES, strict=False):
            removal_mask = None
            if seeds is not None:
                removal_mask = _to_tensor(_compute_removal_mask(targets, seeds), device)
            scores = stream(roi_features, removal_mask) * _to_tensor(targets.objectness, device)[:, None]
            losses[loss_name] = _compute_image_loss(scores, _to_tensor(targets.tags, device), unchecked)
            mil_scores.append(scores.detach())
            stream_seeds = self.select_seeds(scores.numpy(force=True), targets)
            seeds = stream_seeds if seeds is None else seeds.concatenate_with(stream_seeds)
        assert seeds is not None, "a method without a MIL stream requires targets.seeds"
        return losses | self._compute_refinement_losses(
            roi_features.flatten(1), targets, seeds, mil_scores, unchecked
        )

    def select_seeds(self, scores: np.ndarray, targets: ImageTargets) -> Seeds:
        """Select the next stream's seeds from `targets.boxes`, given a stream's (R, K) `scores`."""
        select = select_mist_seeds if self.settings.method == "mist" else select_top_seeds
        return select(scores, targets.boxes, np.flatnonzero(targets.tags))

    def compute_proposal_losses(self, logits: Tensor, targets: ProposalTargets) -> Tensor:
        """Return the (R,) unweighted classification losses of (R, K + 1) `logits` against `targets`."""
        return F.cross_entropy(logits, _to_tensor(targets.labels, logits.device), reduction="none")

    def _initialize_weights(self) -> None:
        for name, layer in self.named_modules():
            if not isinstance(layer, nn.Linear):
                continue
            nn.init.normal_(layer.weight, std=0.001 if name.startswith("regress") else 0.01)
            nn.init.zeros_(layer.bias)
            # Weights on centered features cannot represent the background prior, and degrade if they must.
            if self.settings.context and name.startswith("refine"):
                nn.init.constant_(layer.bias[-1:], math.log(BACKGROUND_PRIOR_ODDS * self.class_count))

    def _compute_refinement_losses(
        self,
        flat_features: Tensor,
        targets: ImageTargets,
        seeds: Seeds,
        mil_scores: list[Tensor],
        unchecked: Tensor,
    ) -> dict[str, Tensor]:
        settings = self.settings
        device = flat_features.device
        losses = {}
        for index, layer in enumerate(self.refine):
            logits = layer(flat_features)
            matches = match_proposals(
                targets.boxes, seeds, self.class_count, settings.foreground_iou, settings.ignore_iou
            )
            stream_weight = MIST_FIRST_LOSS_WEIGHT if settings.method == "mist" and index == 0 else 1
            # The mean includes ignored proposals. Otherwise the gradient grows as fewer proposals remain.
            weights = _to_tensor(stream_weight * matches.weights / len(logits), device)
            class_losses = self.compute_proposal_losses(merge_into_background(logits, unchecked), matches)
            losses[f"refinement{index + 1}"] = (class_losses * weights).sum()
            if self.regress:
                target_deltas = _to_tensor(encode_box_deltas(matches.boxes, targets.boxes), device)
                deltas = self.regress[index](flat_features)
                box_losses = F.smooth_l1_loss(deltas, target_deltas, reduction="none").sum(dim=1)
                is_foreground = _to_tensor(matches.labels < self.class_count, device)
                losses[f"boxes{index + 1}"] = (box_losses * weights * is_foreground).sum()
            if index + 1 < len(self.refine):
                scores = self._combine_scores(logits.detach().softmax(dim=1), mil_scores)
                seeds = self.select_seeds(scores.numpy(force=True), targets)
        return losses

    def _combine_scores(self, probabilities: Tensor, mil_scores: list[Tensor]) -> Tensor:
        """Convert a refinement stream's (R, K + 1) `probabilities` to (R, K) scores.

        On frozen features, a refinement stream classifies well but localizes worse than the MIL streams. So
        with context, its scores are multiplied by the mean of `mil_scores`, relative to each class's maximum.
        """
        if not self.needs_all_proposals:
            return probabilities[:, :-1]
        mean_scores = torch.stack(mil_scores).mean(dim=0).clamp(min=1e-30)
        return probabilities[:, :-1] * (mean_scores / mean_scores.amax(dim=0)) ** MIL_SCORE_EXPONENT


def _to_tensor(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(values).to(device)


def _compute_image_loss(scores: Tensor, tags: Tensor, unchecked: Tensor) -> Tensor:
    """Compute the binary cross-entropy of summed (R, K) `scores` and (K,) `tags`, 0 where `unchecked`."""
    image_scores = scores.sum(dim=0).clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    # F.binary_cross_entropy would raise on NaN before the trainer can report the divergence.
    log_likelihoods = torch.where(tags, image_scores, 1 - image_scores).log()
    return -log_likelihoods.masked_fill(unchecked, 0).mean()


def _compute_removal_mask(targets: ImageTargets, first_seeds: Seeds) -> np.ndarray:
    """Apply C-MIDN's segmentation-guided proposal removal.

    Args:
        targets: The image's proposals and class masks.
        first_seeds: The first MIL stream's top proposal for each tagged class.

    Returns:
        (R, K) bool: the proposals that the second MIL stream may not select for each class.
    """
    assert targets.masks is not None
    removal_mask = np.zeros((len(targets.boxes), len(targets.tags)), bool)
    for box, class_id in zip(first_seeds.boxes, first_seeds.labels, strict=True):
        mask = targets.masks[class_id]
        x1, y1, x2, y2 = (box * np.tile(mask.shape[::-1], 2)).round().clip(0).astype(int)
        if mask[y1:y2, x1:x2].sum() < MIN_MASK_COVERAGE * mask.sum():
            removal_mask[:, class_id] = iou(targets.boxes, box[None])[:, 0] > REMOVAL_IOU
    return removal_mask
