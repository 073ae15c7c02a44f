"""Class maps: per-patch class probabilities, learned from image tags.

model.py is the classifier. training.py self-trains it on the masks of a teacher from teachers.py. The first
teacher is the discovery node's seed model, or else the linear probe of probe.py.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from wsod.config.schedule import Schedule
from wsod.config.settings import Count, NonNegative, UnitInterval
from wsod.runtime.devices import Device
from wsod.stages.base import TrainedNode

if TYPE_CHECKING:
    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.stages.localization.class_maps.model import PatchClassifier
    from wsod.stages.training_set import TrainingSet


class ClassMaps(TrainedNode["PatchClassifier"]):
    """A classifier of individual feature-map patches, trained from image tags."""

    output_type = "class_maps"
    needs = {"features": "features", "discovery": "discovery"}
    optional = ("discovery",)

    top_shares: Annotated[tuple[UnitInterval, ...], Field(min_length=1)] = (0.01, 0.05)
    """The probe's image-level logit is the mean over each of these fractions of top-scoring patches."""
    border_weight: NonNegative = 1.5
    """The weight of the probe's penalty on a tagged class at the image border."""
    cut_sides: Annotated[int, Field(ge=0, le=3)] = 0
    """The number of image sides that may truncate an object. The most activated sides are not penalized."""
    backdrop_margin: NonNegative = 2
    """The logit margin that a patch similar to the image border needs to count toward a tag."""
    rounds: Annotated[int, Field(ge=1, le=5)] = 2
    """Rounds of training on masks. Discovery counts as one round if it provides the seed masks."""
    probe_foreground: UnitInterval = 0.35
    """The foreground threshold, relative to the peak, of the probe's masks, which are partial."""
    foreground: UnitInterval = 0.5
    """The foreground threshold of all other masks."""
    background: UnitInterval = 0.1
    """A patch is background if the mask of every tagged class is below this."""
    width: Count = 256
    """Units in the hidden layer."""
    max_images: Count = 6000
    """The maximum number of images from which patches are sampled. It bounds memory use."""
    probe: Schedule = Schedule(learning_rate=3e-3, min_steps=400, weight_decay=0.01)
    train: Schedule = Schedule(learning_rate=2e-3, batch=512, epochs=2, min_steps=300, weight_decay=0.01)

    def fit(self, data: TrainingSet) -> Checkpoint:
        from wsod.stages.localization.class_maps.training import train_class_maps

        return train_class_maps(self, data)

    def load(self, directory: Path, device: Device) -> PatchClassifier:
        from wsod.stages.localization.class_maps.model import load_classifier

        return load_classifier(directory, device)
