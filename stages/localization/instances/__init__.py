"""Instance-level pseudo-labels: a segmenter's masks inside a teacher's boxes, selected by the tags.

prompting.py segments one image, and candidates.py measures its masks. cues.py compares the candidates within
and across images, ranking.py scores and suppresses them, and training.py runs these steps on a sample of the
training images.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from wsod.config.settings import Count, UnitInterval
from wsod.runtime.devices import Device
from wsod.stages.base import TrainedNode
from wsod.values import Boxes

if TYPE_CHECKING:
    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.stages.training_set import TrainingSet

LABELS_TABLE = "labels"
CUES_TABLE = "cues"


class InstanceLabels(dict[str, Boxes]):
    """The selected boxes, with their classes and masks, of each segmented image, by image ID."""


class Instances(TrainedNode[InstanceLabels]):
    """One box and mask for each object in a sample of training images, chosen among a segmenter's masks."""

    output_type = "instances"
    needs = {
        "segmenter": "segmenter",
        "teacher": "detections",
        "features": "features",
        "class_maps": "class_maps",
    }

    min_images: Count = 400
    """The number of images that are segmented even if that exceeds `image_fraction`."""
    image_fraction: UnitInterval = 0.4
    """The fraction of the tagged images that are segmented, favoring rare tags."""
    max_images: Count = 2000
    """The maximum number of images that are segmented."""
    point_count: Count = 8
    """The number of point prompts in a round."""
    box_count: Annotated[int, Field(ge=0)] = 4
    """The maximum number of the teacher's boxes in a round that are prompts, and candidates themselves."""
    max_rounds: Count = 6
    """The maximum number of rounds in an image. From the second, one that finds no new object is the last."""

    def fit(self, data: TrainingSet) -> Checkpoint:
        from wsod.stages.localization.instances.training import select_instances

        return select_instances(self, data)

    def load(self, directory: Path, device: Device) -> InstanceLabels:
        from wsod.artifacts.box_tables import read_boxes_by_image
        from wsod.artifacts.directories import BOX_TABLE_FILE

        return InstanceLabels(read_boxes_by_image(directory / LABELS_TABLE / BOX_TABLE_FILE))
