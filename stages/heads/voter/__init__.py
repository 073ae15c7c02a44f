"""The default head: each patch regresses the box of its object, and box voting aggregates those votes.

Inference: model.py is the network, and votes.py and box_voting.py decode its votes into detections.
Training: instances.py splits the class masks into instances, copy_paste.py composes crowded images from them,
targets.py samples regression targets from both, and training.py alternates these steps with fitting.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from wsod.config.schedule import Schedule
from wsod.config.settings import Count, NonNegative, UnitInterval
from wsod.runtime.devices import Device
from wsod.stages.base import HeadNode, Node

if TYPE_CHECKING:
    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.stages.heads.voter.model import VotingHead
    from wsod.stages.training_set import TrainingSet


class Voter(HeadNode):
    """A head in which each patch votes for its object's box, trained on class maps and copy-paste images."""

    needs = {"features": "features", "backbone": "backbone", "class_maps": "class_maps", "teacher": "head"}
    optional = ("teacher",)
    finds_boxes = True
    predicts_on_gpu = False  # box voting dominates, and shards run it in parallel on the CPU

    rounds: Annotated[int, Field(ge=1, le=8)] = 2
    """Self-training rounds. Each splits the masks into instances by their votes, and trains a new voter."""
    scenes: NonNegative = 0.2
    """The number of copy-paste images with touching objects, per training image."""
    min_scenes: Annotated[int, Field(ge=0)] = 40
    """The minimum number of copy-paste images, unless `scenes` is 0."""
    scene_weight: NonNegative = 0.6
    """The sample weight of a pasted object. That of a real instance is its confidence, which is below 1."""
    overshoot: NonNegative = 0.5
    """The extra loss weight of predicted area outside the target box, since masks tend to merge objects."""
    first_overshoot: NonNegative = 3
    """`overshoot` for the first voter, whose targets are connected components and often merge objects."""
    pasted_share: UnitInterval = 0.5
    """The fraction of each class's instances, by descending confidence, that copy-paste draws from."""
    instance_score: UnitInterval = 0.35
    """The score above which a mask's additional boxes become separate training instances."""
    voting_share: UnitInterval = 0.4
    """A patch votes for a class if its probability is at least this fraction of the class's image maximum."""
    fill: NonNegative = 0.8
    """A detection has full support when this fraction of its patches vote for it."""
    half_score_votes: NonNegative = 6
    """The number of votes at which a detection's score is halved, regardless of its area."""
    side_quantile: UnitInterval = 0.15
    """Each box edge moves to this quantile, from the inside, of nearby votes, which are biased outward."""
    discovered_side_quantile: UnitInterval = 0.45
    """`side_quantile` if discovery provided the seed masks, which have no such bias."""
    smallness: NonNegative = 0.6
    """Rescoring divides a score by this power of the box's area, as edges and votes favor large boxes."""
    counts: bool = False
    """Split each class's mask into the annotated number of instances. This is supervision beyond tags."""
    sharpen: bool = True
    """Align the masks' boundaries with the image's color edges."""
    width: Count = 512
    """Units in each of the two hidden layers."""
    max_images: Count = 6000
    """The maximum number of images from which patches are sampled. It bounds memory use."""
    train: Schedule = Schedule(
        learning_rate=1.5e-3, batch=256, epochs=3, min_steps=600, warmup_steps=50, weight_decay=0.01
    )

    @property
    def reads_counts(self) -> bool:
        return self.counts

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        teacher = self.inputs.get("teacher")
        if teacher is not None and not isinstance(nodes[teacher], Voter):
            yield f".inputs.teacher: '{teacher}' has kind '{nodes[teacher].kind}', expected 'voter'."

    def fit(self, data: TrainingSet) -> Checkpoint:
        from wsod.stages.heads.voter.training import train_voting_head

        return train_voting_head(self, data)

    def load(self, directory: Path, device: Device) -> VotingHead:
        from wsod.stages.heads.voter.model import load_voting_head

        return load_voting_head(self, directory, device)
