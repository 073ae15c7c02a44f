"""The student: a class-agnostic one-stage detector, and a linear classifier of its boxes.

Every labeled box teaches localization to every class, and the classifier needs few examples of each.

Shapes: B images, H × W = A patches with C channels, K classes.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from wsod.artifacts.checkpoints import Checkpoint
from wsod.nn.backbones import Backbone
from wsod.runtime.devices import Device, resolve_torch_device
from wsod.stages.heads.student.box_head import BoxHead, compute_consensus

POOLING_SIGMA = 0.2  # of a box's side
MIN_POOLING_SIGMA = 0.4  # in patches
CLASS_EXPONENT = 2  # ranks a doubtful class below a doubtful box


def pool_boxes(maps: Tensor, boxes: Tensor) -> Tensor:
    """Average feature maps under a Gaussian window in each box.

    Args:
        maps: (B, H, W, C) values.
        boxes: (B, A, 4) xyxy boxes, in patches.

    Returns:
        (B, A, C) weighted means.
    """

    def compute_weights(starts: Tensor, ends: Tensor, length: int) -> Tensor:
        sigmas = (POOLING_SIGMA * (ends - starts)).clamp(min=MIN_POOLING_SIGMA)
        offsets = (torch.arange(length, device=maps.device) + 0.5 - (starts + ends) / 2) / sigmas
        return (-0.5 * offsets * offsets).softmax(dim=-1)

    _, height, width, channels = maps.shape
    column_weights = compute_weights(boxes[..., 0:1], boxes[..., 2:3], width)
    row_weights = compute_weights(boxes[..., 1:2], boxes[..., 3:4], height)
    columns = (row_weights @ maps.flatten(2)).unflatten(2, (width, channels))
    return (columns * column_weights[..., None]).sum(dim=2)


class StudentDetector(nn.Module):
    """Maps a backbone's features to scored boxes.

    Args:
        classes: The K class names.
        feature_channels: C.
        width: The width of the `BoxHead`.
        stride: The backbone's stride in pixels.
        earlier_depths: The backbone's layers that are read besides the last, as fractions of its depth.
        long_side: The long side in pixels to which images are resized.
    """

    def __init__(
        self,
        classes: list[str],
        feature_channels: int,
        width: int,
        stride: int,
        earlier_depths: Sequence[float],
        long_side: int,
    ) -> None:
        super().__init__()
        self.classes = classes
        self.earlier_depths = earlier_depths
        self.long_side = long_side
        self.box_head = BoxHead(feature_channels, width, stride)
        self.classifier = nn.Linear(feature_channels, len(classes) + 1)  # the background is last

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, A, 4) xyxy boxes in input pixels and (B, A, K) scores, for (B, H, W, C) `features`."""
        predictions = self.box_head(features)
        patch_boxes = predictions.boxes / self.box_head.stride
        box_scores = predictions.logits.sigmoid().sqrt() * compute_consensus(patch_boxes)
        # A linear layer commutes with pooling, and its output has far fewer channels than its input.
        class_logits = pool_boxes(self.classifier(features), patch_boxes)
        probabilities = class_logits.softmax(dim=-1)[..., :-1]
        return predictions.boxes, box_scores[..., None] * probabilities**CLASS_EXPONENT


def extract_features(backbone: Backbone, pixels: np.ndarray, earlier_depths: Sequence[float]) -> Tensor:
    """Concatenate the feature maps of several layers of the backbone.

    Args:
        backbone: The backbone.
        pixels: (B, height, width, 3) uint8, with sides that are multiples of the backbone's stride.
        earlier_depths: The layers that are read besides the last, as fractions of the backbone's depth.

    Returns:
        (B, H, W, C) float32 features on the backbone's device.
    """
    return torch.cat(backbone.forward_batch(torch.from_numpy(pixels), earlier_depths, True).maps, dim=-1)


def restore_student(checkpoint: Checkpoint, device: Device) -> StudentDetector:
    """Return the student of `checkpoint`, on `device`."""
    student = StudentDetector(**checkpoint.facts["student"])
    student.load_state_dict(checkpoint.get_submodule_state("student"))
    return student.to(resolve_torch_device(device)).eval()
