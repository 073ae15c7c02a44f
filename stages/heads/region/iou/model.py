"""The network of an `iou_head` node.

Shapes: R proposals, K classes, C channels, and G × G bins.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from wsod.artifacts.checkpoints import read_checkpoint
from wsod.geometry import Size
from wsod.nn.pooling import normalize_view_boxes
from wsod.runtime.devices import Device, resolve_torch_device
from wsod.stages.base import Head
from wsod.stages.features.centering import FeatureCentering
from wsod.stages.heads.region.context import POOLED_NORM
from wsod.stages.heads.region.iou import IouHead
from wsod.stages.heads.region.iou.grids import GRID_SHAPE, describe_boxes
from wsod.stages.heads.region.seeds import decode_box_deltas
from wsod.values import Boxes, FeatureMap

GRID_MEAN = 0.5
DROPOUT = 0.2


class IouScorer(nn.Module, Head):
    """A linear classifier of a box's embedding, and an MLP on its grids that predicts its IoU and deltas.

    Args:
        settings: The node.
        channels: C.
        classes: The K class names.
    """

    def __init__(self, settings: IouHead, channels: int, classes: list[str]) -> None:
        super().__init__()
        self.settings = settings
        self.classes = classes
        self.centering = FeatureCentering(channels)
        self.classifier = nn.Linear(channels, len(classes) + 1)  # the background is last
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)
        nn.init.constant_(self.classifier.bias[-1:], math.log(len(classes)))
        self.localizer = nn.Sequential(
            nn.Linear(math.prod(GRID_SHAPE), settings.width),
            nn.ReLU(),
            nn.Dropout(DROPOUT),
            nn.Linear(settings.width, settings.width),
            nn.ReLU(),
            nn.Linear(settings.width, 5),
        )

    def describe_view(self, view: FeatureMap, boxes: np.ndarray, size: Size) -> tuple[Tensor, Tensor]:
        """Return the embeddings and the unflipped grids of (R, 4) `boxes` in `view` of an image of `size`."""
        device = self.centering.mean.device
        features = self.centering(torch.from_numpy(view.values).to(device).float())
        attention = (
            torch.zeros(features.shape[:2]) if view.attention is None else torch.from_numpy(view.attention)
        )
        normalized_boxes = torch.from_numpy(normalize_view_boxes(boxes, size, view.flipped))
        embeddings, grids = describe_boxes(features, attention.to(features), normalized_boxes.to(features))
        return embeddings, grids.flip(3) if view.flipped else grids

    def forward(self, embeddings: Tensor, grids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Map `embeddings` and `grids` to (R, K + 1) class logits, (R,) IoU logits and (R, 4) box deltas."""
        outputs = self.localizer(grids.flatten(1) - GRID_MEAN)
        return self.classifier(POOLED_NORM * embeddings), outputs[:, 0], outputs[:, 1:]

    @torch.no_grad()
    def predict(
        self, views: Sequence[FeatureMap], proposals: Boxes, size: Size
    ) -> tuple[np.ndarray, np.ndarray]:
        """Score R `proposals` of an image of `size`, averaging the network's inputs over its `views`.

        Returns:
            (R, 4) xyxy boxes in image pixels, and (R, K) class probabilities times the predicted IoU score.
        """
        boxes = proposals.xyxy.copy()
        scores = np.zeros((len(proposals), len(self.classes)), np.float32)
        top_boxes = boxes[: self.settings.count]
        if not len(top_boxes):
            return boxes, scores
        embeddings, grids = zip(*(self.describe_view(view, top_boxes, size) for view in views), strict=True)
        class_logits, iou_logits, deltas = self(sum(embeddings) / len(views), sum(grids) / len(views))
        top_scores = class_logits.softmax(dim=1)[:, :-1] * iou_logits.sigmoid()[:, None]
        scores[: len(top_boxes)] = top_scores.cpu().numpy()
        if self.settings.regress:
            top_boxes[:] = decode_box_deltas(deltas.cpu().numpy(), top_boxes).clip(0, np.tile(size, 2))
        return boxes, scores


def load_iou_scorer(settings: IouHead, directory: Path, device: Device) -> IouScorer:
    """Load the checkpoint in `directory`, which was trained with `settings`, onto `device` for inference."""
    checkpoint = read_checkpoint(directory)
    head = IouScorer(settings, checkpoint.facts["channels"], checkpoint.facts["classes"])
    head.load_state_dict(checkpoint.tensors)
    return head.to(resolve_torch_device(device)).eval()
