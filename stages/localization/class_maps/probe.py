"""A linear probe trained on image tags by top-k multiple-instance learning, for the seed method `tags`.

Shapes: H × W patches, K classes.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wsod.nn.patch_ops import compute_border_prior
from wsod.nn.trainer import train_model
from wsod.runtime.parallel import thread_map
from wsod.stages.localization.class_maps import ClassMaps
from wsod.stages.localization.class_maps.model import PatchClassifier, compute_feature_scale
from wsod.stages.training_set import TrainingSet, memoize

SCALE_IMAGE_COUNT = 32  # images from which the feature scale is estimated


def train_probe(settings: ClassMaps, data: TrainingSet) -> tuple[PatchClassifier, list[dict[str, float]]]:
    """Train a probe with `settings` on the tags of `data`. Return it and its loss history."""

    def read_features(image_index: int) -> np.ndarray:
        return data.image(image_index).features()[0].values

    feature_maps = [torch.from_numpy(read_features(index)) for index in data.sample(SCALE_IMAGE_COUNT)]
    patches = torch.cat([feature_map.flatten(0, 1) for feature_map in feature_maps])
    torch.manual_seed(data.seed)
    probe = PatchClassifier(patches.shape[1], len(data.classes), 0, compute_feature_scale(patches))
    probe.to(data.device)

    # Without the copy, a cached view would keep every layer in memory.
    read_cached_features = memoize(lambda image_index: read_features(image_index).copy())

    def load_inputs(image_index: int) -> Tensor:
        return probe.normalize_features(read_cached_features(image_index))

    def compute_prior(image_index: int) -> Tensor:
        return compute_border_prior(load_inputs(image_index))

    image_indices = data.sample(settings.max_images)
    tags = torch.from_numpy(data.tags[image_indices]).float().to(data.device)
    checked = torch.from_numpy(~data.unchecked[image_indices]).float().to(data.device)
    border_priors = list(thread_map(compute_prior, image_indices, "border priors"))

    def compute_losses(batch: np.ndarray, _rng: np.random.Generator) -> Iterator[dict[str, Tensor]]:
        for row in batch:
            logits = probe.linear(load_inputs(image_indices[row]))
            margins = settings.backdrop_margin * border_priors[row]
            losses = compute_probe_losses(logits, tags[row], margins, settings, checked[row])
            yield {name: loss / len(batch) for name, loss in losses.items()}

    history = train_model(probe, compute_losses, len(image_indices), settings.probe, data.seed, data.resume)
    return probe, history


def compute_probe_losses(
    logits: Tensor, tags: Tensor, margins: Tensor, settings: ClassMaps, checked: Tensor | None = None
) -> dict[str, Tensor]:
    """Compute the probe's losses for one image.

    Args:
        logits: (H, W, K) patch logits.
        tags: (K,) 1 for the tagged classes and 0 for the others.
        margins: (H, W) values subtracted from the logits of the tagged classes.
        settings: Supplies `top_shares`, `cut_sides` and `border_weight`.
        checked: (K,) loss weights: 0 for classes whose absence was not verified, and 1 for the others.

    Returns:
        `tags`, the binary cross-entropy of the top-k mean logits, and `border`, a penalty on tagged classes
        at the image border, which objects touch less often than their background does.
    """
    patch_logits = (logits - margins[..., None] * tags).flatten(0, 1)
    top_counts = [max(1, int(fraction * len(patch_logits))) for fraction in settings.top_shares]
    top_logits = patch_logits.topk(max(top_counts), dim=0).values
    tag_loss = sum(
        F.binary_cross_entropy_with_logits(top_logits[:count].mean(dim=0), tags, checked, reduction="sum")
        for count in top_counts
    )
    border_loss = _compute_border_activation(logits, settings.cut_sides) @ tags / tags.sum().clamp(min=1)
    return {
        "tags": torch.as_tensor(tag_loss) / len(top_counts),
        "border": settings.border_weight * border_loss,
    }


def _compute_border_activation(logits: Tensor, ignored_side_count: int) -> Tensor:
    """Return the (K,) mean softplus of `logits` at the border, without the `ignored_side_count` top sides.

    A truncated object touches one or two sides of the image, whereas sky or water touches more.
    """
    sides = (logits[0], logits[-1], logits[:, 0], logits[:, -1])
    activations = torch.stack([F.softplus(side).mean(dim=0) for side in sides])
    ascending_activations = activations.sort(dim=0).values
    return ascending_activations[: len(sides) - ignored_side_count].mean(dim=0)
