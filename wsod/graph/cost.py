"""Estimate the duration of a run, and of each of its nodes, before it starts."""

from collections.abc import Mapping, Sequence

from wsod.graph.presets import PresetCost
from wsod.stages.base import Node, PerImageNode, TrainedNode
from wsod.values import ImageRecord

DEFAULT_SECONDS_PER_IMAGE = 1  # for a preset without a measured cost
# Rough relative durations. The progress display corrects their scale as the run proceeds.
KIND_WEIGHTS = {
    "features": 30,
    "zoom": 10,
    "segments": 30,
    "instances": 30,
    "voter": 12,
    "student": 40,
}
TRAINING_WEIGHT = 3
PER_IMAGE_WEIGHT = 4
OTHER_WEIGHT = 0.3


def estimate_run_seconds(cost: PresetCost | None, images: Sequence[ImageRecord]) -> float:
    """Return the seconds that a preset with `cost` takes for `images`, on two cores and with no cache."""
    if cost is None:
        return DEFAULT_SECONDS_PER_IMAGE * len(images)
    training_count = sum(image.split == "train" for image in images)
    return (
        cost.seconds + cost.seconds_per_image * len(images) + cost.seconds_per_training_image * training_count
    )


def divide_seconds(total_seconds: float, nodes: Mapping[str, Node]) -> dict[str, float]:
    """Divide `total_seconds` among `nodes`, by name."""
    weights = {name: _get_weight(node) for name, node in nodes.items()}
    return {name: total_seconds * weight / sum(weights.values()) for name, weight in weights.items()}


def _get_weight(node: Node) -> float:
    if node.kind in KIND_WEIGHTS:
        return KIND_WEIGHTS[node.kind]
    if isinstance(node, TrainedNode):
        return TRAINING_WEIGHT
    return PER_IMAGE_WEIGHT if isinstance(node, PerImageNode) else OTHER_WEIGHT
