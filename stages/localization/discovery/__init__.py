"""Object discovery: the seed masks from which the class maps are trained.

seed_methods.py defines the seed methods. For those that use attention, discriminant.py expands the
backbone's attention into masks, and classification.py assigns the masked objects to the image's tags.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from wsod.config.settings import Count
from wsod.runtime.devices import Device
from wsod.stages.base import TrainedNode
from wsod.stages.localization.survey_result import SurveyResult

if TYPE_CHECKING:
    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.stages.localization.discovery.seed_methods import DiscoveryResult
    from wsod.stages.training_set import TrainingSet

PositiveFloat = Annotated[float, Field(gt=0)]


class Discovery(TrainedNode["DiscoveryResult"]):
    """Seed masks for the class maps, by the seed method that the survey selected."""

    output_type = "discovery"
    needs = {"features": "features", "survey": "survey"}
    uses_gpu = False

    attended_images: Annotated[int, Field(ge=20)] = 200
    """The maximum number of images whose attention maps train the discriminant."""
    max_images: Annotated[int, Field(ge=20)] = 600
    """The maximum number of images that train the object classifier."""
    channels: Count = 128
    """The number of principal components of the last layer that the discriminant uses."""
    shrinkage: PositiveFloat = 1
    """The discriminant's ridge, as a multiple of the mean variance. Higher values give larger masks."""
    rounds: Count = 5
    """Fitting rounds of the discriminant for `peaks`: first on the attention, then on its own masks."""
    naming_ridge: PositiveFloat = 0.05
    """The L2 penalty of the object classifier's ridge regression."""

    def fit(self, data: TrainingSet) -> Checkpoint:
        from wsod.stages.localization.discovery.seed_methods import SEED_METHODS

        survey = data.model("survey", SurveyResult)
        return SEED_METHODS[survey.cue].fit(self, data)

    def load(self, directory: Path, device: Device) -> DiscoveryResult:
        from wsod.artifacts.checkpoints import read_checkpoint
        from wsod.stages.localization.discovery.seed_methods import restore_discovery

        return restore_discovery(read_checkpoint(directory))
