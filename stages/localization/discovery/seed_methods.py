"""The seed methods: strategies for the first masks of each class. The setting `cue` names one.

| Cue       | Class          | An object is                                                    |
| `tags`    | `TagSeeds`     | whatever predicts its tag, in a linear probe's activation map   |
| `peaks`   | `PeakSeeds`    | a local peak of the backbone's attention                        |
| `subject` | `SubjectSeeds` | the image's whole salient foreground                            |

Shapes: H × W patches, T tagged classes of an image.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wsod.artifacts.checkpoints import Checkpoint
from wsod.stages.localization.discovery import Discovery
from wsod.stages.localization.discovery.model import SeedModel
from wsod.stages.localization.discovery.samples import AttentionSample
from wsod.stages.localization.discovery.training import train_seed_model
from wsod.stages.localization.masks import measure_largest_component, normalize_by_peak
from wsod.stages.localization.survey_result import Cue
from wsod.stages.training_set import TrainingSet

MASK_STEEPNESS = 10  # slope of the sigmoid that converts a normalized score to a soft mask
SUBJECT_ROUNDS = 2
# A peak's threshold, as a fraction of its height, is interpolated by its side in patches. A high threshold
# removes the margin around a small object, and a low one keeps the weaker parts of a large object.
PEAK_SIDES = (5, 9)
PEAK_THRESHOLDS = (0.5, 0.3)


class SeedMethod(ABC):
    """A strategy for the seed masks.

    Attributes:
        cue: Its name in settings and checkpoints.
        description: Its name in logs and reports.
        has_small_objects: Whether the data that it suits gains from higher-resolution features.
        has_varied_objects: Whether the data that it suits varies so much that a supervised head needs more
            box annotations to outperform its teacher.
    """

    cue: ClassVar[Cue]
    description: ClassVar[str]
    has_small_objects: ClassVar[bool] = False
    has_varied_objects: ClassVar[bool] = False

    @abstractmethod
    def fit(self, settings: Discovery, data: TrainingSet) -> Checkpoint:
        """Fit the method with `settings` to the images and tags of `data`."""

    @abstractmethod
    def restore_model(self, checkpoint: Checkpoint) -> SeedModel | None:
        """Return the model in a `checkpoint` from `fit`, or None if the class maps seed themselves."""


class TagSeeds(SeedMethod):
    """Class activation maps. The `class_maps` node trains the probe, so there is nothing to fit here."""

    cue = "tags"
    description = "class activation maps"
    has_varied_objects = True

    def fit(self, settings: Discovery, data: TrainingSet) -> Checkpoint:
        return Checkpoint({}, {"cue": self.cue, "reach": 0})

    def restore_model(self, checkpoint: Checkpoint) -> None:
        return None


class AttentionSeeds(SeedMethod):
    """A method that fits a linear discriminant to the class token's attention, and thresholds its scores.

    Attributes:
        saliency_power: The exponent that converts saliency to the first round's patch weights. A high one
            selects only the peaks.
    """

    saliency_power: ClassVar[int]

    def fit(self, settings: Discovery, data: TrainingSet) -> Checkpoint:
        model = train_seed_model(self, settings, data)
        return Checkpoint(model.tensors, {"cue": self.cue, "reach": model.pooling_sigma})

    def restore_model(self, checkpoint: Checkpoint) -> SeedModel:
        return SeedModel(self, checkpoint.facts["reach"], checkpoint.tensors)

    @abstractmethod
    def get_round_count(self, settings: Discovery) -> int:
        """Return the number of rounds in which the discriminant is fitted under `settings`."""

    @abstractmethod
    def get_foreground_prior(self, sample: AttentionSample) -> Tensor:
        """Return the (H, W) weights in [0, 1] that suppress the background patches of `sample`."""

    @abstractmethod
    def compute_masks(self, scores: Tensor) -> Tensor:
        """Convert (H, W, T) discriminant `scores` to (H, W, T) soft masks in [0, 1]."""

    def compute_training_masks(self, scores: Tensor) -> Tensor:
        """Convert `scores` to the masks on which the discriminant's next round is fitted."""
        return self.compute_masks(scores)


class PeakSeeds(AttentionSeeds):
    """Attention peaks. A mask ends at a fraction of the maximum score."""

    cue = "peaks"
    description = "attention peaks"
    has_small_objects = True
    saliency_power = 4

    def get_round_count(self, settings: Discovery) -> int:
        return settings.rounds

    def get_foreground_prior(self, sample: AttentionSample) -> Tensor:
        return sample.foreground_prior

    def compute_masks(self, scores: Tensor) -> Tensor:
        heights = normalize_by_peak(scores)
        sides = [measure_largest_component(mask.numpy()) for mask in (heights > 0.5).unbind(dim=2)]
        thresholds = torch.tensor(np.interp(sides, PEAK_SIDES, PEAK_THRESHOLDS)).float()
        return _apply_soft_threshold(heights, thresholds)

    def compute_training_masks(self, scores: Tensor) -> Tensor:
        # With a threshold that depends on size, merged masks would grow in every round.
        return _apply_soft_threshold(normalize_by_peak(scores), PEAK_THRESHOLDS[0])


class SubjectSeeds(AttentionSeeds):
    """The salient foreground. A mask ends at Otsu's threshold."""

    cue = "subject"
    description = "salient foreground"
    saliency_power = 1

    def get_round_count(self, settings: Discovery) -> int:
        return SUBJECT_ROUNDS

    def get_foreground_prior(self, sample: AttentionSample) -> Tensor:
        return sample.close_up_prior

    def compute_masks(self, scores: Tensor) -> Tensor:
        background_means, foreground_means = _compute_otsu_means(scores.flatten(0, 1))
        score_ranges = (foreground_means - background_means).clamp(min=1e-9)
        return _apply_soft_threshold((scores - background_means) / score_ranges, 0.5)


PEAK_SEEDS = PeakSeeds()
SUBJECT_SEEDS = SubjectSeeds()
SEED_METHODS: dict[Cue, SeedMethod] = {
    method.cue: method for method in (TagSeeds(), PEAK_SEEDS, SUBJECT_SEEDS)
}


class DiscoveryResult(NamedTuple):
    """A loaded `discovery` node: its seed method, and that method's model if it has one."""

    method: SeedMethod
    model: SeedModel | None


def restore_discovery(checkpoint: Checkpoint) -> DiscoveryResult:
    """Restore the `checkpoint` that any seed method's `fit` returned."""
    method = SEED_METHODS[checkpoint.facts["cue"]]
    return DiscoveryResult(method, method.restore_model(checkpoint))


def _apply_soft_threshold(values: Tensor, threshold: Tensor | float) -> Tensor:
    return torch.sigmoid(MASK_STEEPNESS * (values - threshold))


def _compute_otsu_means(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (T,) means below and above Otsu's threshold for each column of (N, T) `scores`."""
    cumulative_sums = scores.sort(dim=0).values.cumsum(dim=0)
    lower_counts = torch.arange(1, len(scores) + 1)[:, None]
    upper_counts = len(scores) - lower_counts
    lower_means = cumulative_sums / lower_counts
    upper_means = (cumulative_sums[-1] - cumulative_sums) / upper_counts.clamp(min=1)
    between_class_variances = lower_counts * upper_counts * (upper_means - lower_means) ** 2
    split_indices = between_class_variances.argmax(dim=0, keepdim=True)
    return lower_means.gather(0, split_indices)[0], upper_means.gather(0, split_indices)[0]
