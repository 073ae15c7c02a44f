"""The region classifier: RoI pooling, two optional hidden layers, and the output streams.

Shapes: (H, W, C) feature maps, R proposals, K classes.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsod.artifacts.checkpoints import read_checkpoint
from wsod.errors import WsodError
from wsod.geometry import Size
from wsod.nn.pooling import max_pool_rois, normalize_view_boxes
from wsod.nn.precision import has_bfloat16, mixed_precision
from wsod.nn.sparse_linear import SparseLinear
from wsod.nn.views import LazyViews
from wsod.runtime.devices import Device, resolve_torch_device
from wsod.stages.base import Head
from wsod.stages.heads.region import RegionHead
from wsod.stages.heads.region.context import pool_with_context
from wsod.stages.heads.region.seeds import decode_box_deltas
from wsod.stages.heads.region.streams import ImageTargets
from wsod.stages.inputs import ImageInputs
from wsod.stages.proposals.counter.model import LstmCounter
from wsod.values import Boxes, FeatureMap

POOLED_VALUES_PER_CHUNK = 1 << 21
MIN_PROPOSALS_PER_CHUNK = 1000
POOLED_IMAGE_NORM = 20  # with `normalize`, the L2 norm of the whole image's RoI feature
FEATURE_MEAN_PROPOSAL_COUNT = 30


class RegionClassifier(nn.Module, Head):
    """The network of a `region_head` node.

    Args:
        settings: The node.
        channels: C, the number of feature channels.
        classes: The K class names.
        trunk: The head's copy of the backbone if it is fine-tuned, else None.
        counter: The head's copy of the LSTM-CCTC counter if it is trained jointly, else None.
    """

    centre: Tensor  # the mean that is subtracted from the features; the name is a checkpoint key

    def __init__(
        self,
        settings: RegionHead,
        channels: int,
        classes: list[str],
        trunk: nn.Module | None,
        counter: LstmCounter | None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.channels = channels
        self.classes = classes
        self.trunk = trunk
        self.counter = counter
        # With context, the hidden layers are applied to each bin of a box and of its ring separately.
        pooled_dim = channels if settings.context else settings.pool**2 * channels
        self.register_buffer("centre", torch.zeros(pooled_dim))
        if settings.width:
            self.fc6 = SparseLinear(pooled_dim, settings.width)
            self.fc7 = SparseLinear(settings.width, settings.width)
            self.activation = nn.Sequential(nn.ReLU(), nn.Dropout(settings.dropout))
        self.streams = settings.build_streams(settings.width or pooled_dim, len(classes))

    @torch.no_grad()
    def initialize_hidden_layers(self, pretrained: dict[str, Tensor]) -> None:
        """Subsample a backbone's fc6 and fc7 evenly, and rescale them to preserve the activations' magnitude.

        Args:
            pretrained: "fc6.weight" (U, S, S, C), "fc7.weight" (U, U) and their (U,) biases, for U units
                on an S × S pooling grid.

        Raises:
            WsodError: If `pretrained` has fewer units than the setting `width`, or other input channels.
        """
        width = self.settings.width
        pool_size = self.settings.pool
        has_enough_units = 0 < width <= len(pretrained.get("fc6.bias", ()))
        if not has_enough_units or pretrained["fc6.weight"].shape[-1] != self.channels:
            raise WsodError(
                f"the `start` input has no hidden layers with at least width={width} units on "
                f"{self.channels} channels. Only VGG has them: lower `width`, or set `inputs.start` to null."
            )
        pretrained_width, pretrained_pool_size = pretrained["fc6.weight"].shape[:2]
        units = torch.arange(width) * pretrained_width // width
        bins = torch.linspace(0, pretrained_pool_size - 1, pool_size).round().long()
        # Adjacent bins are correlated, so their sum grows linearly. Units are not: theirs grows as a root.
        fc6_gain = (pretrained_pool_size / pool_size) ** 2
        fc7_gain = (pretrained_width / width) ** 0.5
        self.fc6.weight.copy_(fc6_gain * pretrained["fc6.weight"][units][:, bins][:, :, bins].flatten(1))
        self.fc7.weight.copy_(fc7_gain * pretrained["fc7.weight"][units][:, units])
        self.fc6.bias.copy_(pretrained["fc6.bias"][units])
        self.fc7.bias.copy_(pretrained["fc7.bias"][units])

    @torch.no_grad()
    def fit_feature_mean(self, images: Iterable[ImageInputs]) -> None:
        """Estimate the feature mean from `images`, which have the inputs `features` and `proposals`.

        Pooled features share a dominant direction, which max pooling amplifies in large boxes. Without
        centering, a short schedule learns only that large boxes are background, and selects the smallest.
        """
        image_means = []
        for image in images:
            top_boxes = image.boxes("proposals").xyxy[:FEATURE_MEAN_PROPOSAL_COUNT]
            if not len(top_boxes):
                continue
            features, flipped = self.extract_features(image.features(), 0)
            if self.settings.context:
                samples = F.normalize(features, dim=2).flatten(0, 1)
            else:
                normalized_boxes = normalize_view_boxes(top_boxes, image.picture.size, flipped)
                samples = max_pool_rois(features, normalized_boxes, self.settings.pool)
            image_means.append(samples.flatten(1).mean(dim=0))
        self.centre += sum(image_means) / max(len(image_means), 1)

    def compute_losses(self, features: Tensor, targets: ImageTargets) -> dict[str, Tensor]:
        """Compute the scalar losses, by name, for one view's (H, W, C) `features` and its `targets`."""
        roi_features = self._compute_roi_features(features, targets.boxes)
        return self.streams.compute_losses(roi_features, targets)

    @torch.no_grad()
    def predict(
        self, views: Sequence[FeatureMap], proposals: Boxes, size: Size
    ) -> tuple[np.ndarray, np.ndarray]:
        """Classify R `proposals` of an image of `size`, averaging scores and box deltas over its `views`.

        Returns:
            (R, 4) xyxy boxes in image pixels, and (R, K) probabilities.
        """
        if not len(proposals):
            return proposals.xyxy, np.zeros((0, len(self.classes)), np.float32)
        chunk_size = self._get_chunk_size(len(proposals))
        score_chunks = []
        delta_chunks = []
        for view_index in range(len(views)):
            features, flipped = self.extract_features(views, view_index)
            normalized_boxes = normalize_view_boxes(proposals.xyxy, size, flipped)
            for start in range(0, len(proposals), chunk_size):
                roi_features = self._compute_roi_features(
                    features, normalized_boxes[start : start + chunk_size]
                )
                score_chunks.append(self.streams(roi_features).cpu().numpy())
                if self.streams.regress:
                    deltas = self.streams.predict_box_deltas(roi_features).cpu().numpy()
                    if flipped:
                        deltas[:, 0] *= -1
                    delta_chunks.append(deltas)

        def average_views(chunks: list[np.ndarray]) -> np.ndarray:
            return np.concatenate(chunks).reshape(len(views), len(proposals), -1).mean(axis=0)

        boxes = proposals.xyxy
        if delta_chunks:
            boxes = decode_box_deltas(average_views(delta_chunks), boxes)
            boxes = boxes.clip(0, np.array(size * 2, np.float32))
        return boxes, average_views(score_chunks)

    def extract_features(self, views: Sequence[FeatureMap], view_index: int) -> tuple[Tensor, bool]:
        """Read one view's features, or compute them with the fine-tuned backbone.

        Args:
            views: The image's views. With a fine-tuned backbone, they must be `LazyViews`.
            view_index: The view to extract.

        Returns:
            The (H, W, C) feature map, and whether the view is flipped horizontally.
        """
        if self.trunk is None:
            view = views[view_index]
            features = torch.from_numpy(view.values).to(self.centre.device).float()
            flipped = view.flipped
        else:
            assert isinstance(views, LazyViews), "config validation rejects finetune with cached features"
            pixels, flipped = views.load_pixels(view_index)
            [features], _ = self.trunk(pixels, (), views.settings.mixed_precision)
        if self.settings.normalize:
            pooled_image = F.adaptive_max_pool2d(features.permute(2, 0, 1), self.settings.pool)
            features = features * (POOLED_IMAGE_NORM / pooled_image.norm().clamp(min=1e-6))
        return features, flipped

    def _get_chunk_size(self, proposal_count: int) -> int:
        if self.streams.needs_all_proposals:
            return proposal_count
        values_per_proposal = self.streams.vectors_per_roi * len(self.centre)
        return max(POOLED_VALUES_PER_CHUNK // values_per_proposal, MIN_PROPOSALS_PER_CHUNK)

    def _compute_roi_features(self, features: Tensor, normalized_boxes: np.ndarray) -> Tensor:
        settings = self.settings
        if settings.context:
            centered = F.normalize(features, dim=2) - self.centre
            pooled = pool_with_context(centered, normalized_boxes, settings.pool, settings.context)
        else:
            pooled = max_pool_rois(features, normalized_boxes, settings.pool).flatten(1)
            if settings.normalize:
                pooled -= self.centre
        if settings.width:
            with mixed_precision(pooled.device, settings.mixed_precision):
                hidden = self.activation(self.fc6(pooled))
                return self.activation(self.fc7(hidden)).float()
        if settings.mixed_precision and has_bfloat16(pooled.device.type):
            return pooled.bfloat16()
        return pooled


def load_region_classifier(settings: RegionHead, directory: Path, device: Device) -> RegionClassifier:
    """Load the checkpoint in `directory`, which was trained with `settings`, onto `device` for inference."""
    checkpoint = read_checkpoint(directory)
    metadata = checkpoint.facts
    backbone = None
    if metadata["trunk"]:
        from wsod.nn.backbones import restore_backbone  # timm is slow to import

        backbone = restore_backbone(metadata["trunk"], checkpoint.get_submodule_state("trunk"), "cpu")
    counter = LstmCounter(**metadata["counter"]) if metadata["counter"] else None
    channels = metadata["pooled_shape"][-1]
    with torch.device("meta"):
        head = RegionClassifier(settings, channels, metadata["classes"], backbone, counter)
    head.load_state_dict(checkpoint.tensors, assign=True)
    return head.to(resolve_torch_device(device)).eval()
