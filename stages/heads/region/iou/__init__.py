"""The papers' retraining step on frozen features: a classifier of boxes times a class-agnostic IoU predictor.

Fast R-CNN's linear layers on frozen features learn each class's extent separately, so they reproduce the
teacher's errors for that class, and their box regression adds noise. Here localization is learnt from
similarity grids, which look alike for all classes, so the well-localized classes correct the others.

grids.py describes the boxes, model.py is the network, and training.py fits it.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from wsod.config.schedule import Schedule
from wsod.config.settings import Count, NonNegative
from wsod.runtime.devices import Device
from wsod.stages.base import HeadNode

if TYPE_CHECKING:
    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.stages.heads.region.iou.model import IouScorer
    from wsod.stages.training_set import TrainingSet


class IouHead(HeadNode):
    """A proposal classifier with a class-agnostic IoU predictor, trained on a teacher's detections."""

    needs = {"features": "features", "proposals": "proposals", "pseudo_labels": "detections"}

    count: Count = 300
    """The number of top proposals in each image that are trained on and scored. The others score 0."""
    width: Count = 128
    """Units in each of the IoU predictor's two hidden layers."""
    regress: bool = False
    """Regress the boxes. It helps proposals of fixed shapes, and harms those that follow image edges."""
    object_threshold: NonNegative = 0.5
    """Besides each tag's top box, a detection is an object from this multiple of the median score of its
    class's top boxes."""
    ignore_threshold: NonNegative = 0.2
    """From this multiple up to `object_threshold`, a detection is neither object nor background."""
    train: Schedule = Schedule(learning_rate=3e-3, batch=6, epochs=6, min_steps=1000, weight_decay=0.2)

    def fit(self, data: TrainingSet) -> Checkpoint:
        from wsod.stages.heads.region.iou.training import train_iou_head

        return train_iou_head(self, data)

    def load(self, directory: Path, device: Device) -> IouScorer:
        from wsod.stages.heads.region.iou.model import load_iou_scorer

        return load_iou_scorer(self, directory, device)
