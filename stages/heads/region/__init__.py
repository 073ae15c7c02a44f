"""Region-based detection heads: WSDDN, OICR, C-MIDN, MIST and Fast R-CNN."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from wsod.config.schedule import Schedule
from wsod.config.settings import Count, NonNegative, UnitInterval
from wsod.runtime.devices import Device
from wsod.stages.base import HeadNode, Node
from wsod.stages.inputs import check_type
from wsod.stages.proposals.counter import Counter
from wsod.stages.proposals.point_boxes import PointBoxes

if TYPE_CHECKING:
    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.stages.heads.region.model import RegionClassifier
    from wsod.stages.heads.region.streams import Streams
    from wsod.stages.training_set import TrainingSet

Method = Literal["wsddn", "oicr", "c-midn", "mist", "fast-rcnn"]
REQUIRED_INPUT_BY_METHOD = {"c-midn": "class_maps", "fast-rcnn": "pseudo_labels"}


class RegionHead(HeadNode):
    """A classifier of region proposals: WSRPN's proposal refinement network M², or its detector M."""

    needs = {
        "features": "features",
        "proposals": "proposals",
        "start": "backbone",
        "class_maps": "class_maps",
        "pseudo_labels": "detections",
        "counter": "counter",
    }
    optional = ("start", "class_maps", "pseudo_labels", "counter")

    method: Method = "oicr"
    """The training method. `c-midn` requires the input `class_maps`, and `fast-rcnn` `pseudo_labels`."""
    pool: Annotated[int, Field(ge=1, le=14)] = 7
    """The number of RoI pooling bins along each side."""
    context: Annotated[float, Field(gt=0, le=2)] | None = None
    """For frozen features: average-pool each box and a context ring around it, in place of max pooling. The
    value is the ring's thickness as a fraction of the box's sides. The detection branch then scores the
    difference between box and ring."""
    contrast: NonNegative = 0
    """With `context`, the weight of a class-agnostic penalty on the detection logits: the cosine similarity
    of a box and its ring. It replaces objectness for proposals without scores."""
    width: Annotated[int, Field(ge=0)] = 4096
    """Units in each of the two hidden layers, fc6 and fc7. Their initial weights are subsampled from those of
    the `start` input. With 0, there are no hidden layers."""
    normalize: bool = False
    """Scale each feature map to a fixed norm, and subtract the mean RoI feature of the top proposals.
    With `context`, features are always centered and scaled."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The dropout probability after each hidden layer."""
    refinements: Annotated[int, Field(ge=1, le=8)] = 3
    """The number of refinement streams. `wsddn` always has none, and `fast-rcnn` one."""
    refinement_rate: NonNegative = 1
    """The learning-rate multiplier of the refinement streams and box regressors."""
    counter_rate: NonNegative = 1
    """The learning-rate multiplier of the `counter` input, which is trained jointly with the head."""
    foreground_iou: UnitInterval = 0.5
    """The minimum IoU with a seed (a pseudo-ground-truth box) at which a proposal gets the seed's class."""
    ignore_iou: UnitInterval = 0.1
    """The refinement losses ignore a proposal whose IoU with every seed is below this."""
    objectness: bool = True
    """In training, weight the MIL stream's proposal scores by the proposals' objectness."""
    sample: Count | None = None
    """The number of proposals sampled from each image in a training step. If null, all are used."""
    finetune: bool = False
    """Fine-tune the backbone. Requires features with `cache: false`."""
    frozen_blocks: Annotated[int, Field(ge=0)] = 2
    """The number of initial backbone blocks that stay frozen with `finetune`."""
    backbone_rate: NonNegative = 1
    """With `finetune`, the learning-rate multiplier of the backbone."""
    mixed_precision: bool = True
    """Run the first layers after pooling in bfloat16 on processors that support it."""
    processes: Annotated[int, Field(ge=1, le=16)] = 1
    """The number of data-parallel processes on one machine, each with a GPU if the run uses GPUs."""
    train: Schedule = Schedule()

    @property
    def reads_counts(self) -> bool:
        return "counter" in self.inputs

    @property
    def devices(self) -> int:
        return self.processes

    @property
    def tunes_backbone(self) -> bool:
        return self.finetune

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        for method, role in REQUIRED_INPUT_BY_METHOD.items():
            if self.method == method and role not in self.inputs:
                yield f".inputs.{role}: method {method} needs this input."
            elif self.method != method and role in self.inputs:
                yield f".inputs.{role}: only method {method} takes this input, but method is {self.method}."
        if "counter" in self.inputs:
            proposer = nodes[self.inputs["proposals"]]
            if not isinstance(proposer, PointBoxes):
                yield f".inputs.proposals: inputs.counter requires kind point_boxes, but got {proposer.kind}."
            if check_type(nodes[self.inputs["counter"]], Counter).emission != "lstm":
                yield ".inputs.counter: joint training requires a counter with emission=lstm."
        if self.context and "start" in self.inputs:
            yield (
                ".inputs.start: a backbone's hidden layers are incompatible with "
                f"context={self.context}. Set either to null."
            )
        if self.processes > self.train.batch:
            yield (
                f".processes: a batch of {self.train.batch} cannot be shared among {self.processes} "
                "processes. Lower `processes`, or raise `train.batch`."
            )

    def build_streams(self, feature_dim: int, class_count: int) -> Streams:
        """Build the output layers. Override it to change seed selection or the losses, as `pcl` does.

        Args:
            feature_dim: The size of the last dimension of the RoI features.
            class_count: The number of foreground classes.
        """
        from wsod.stages.heads.region.streams import Streams

        return Streams(self, feature_dim, class_count)

    def fit(self, data: TrainingSet) -> Checkpoint:
        from wsod.stages.heads.region.training import train_region_head

        return train_region_head(self, data)

    def load(self, directory: Path, device: Device) -> RegionClassifier:
        from wsod.stages.heads.region.model import load_region_classifier

        return load_region_classifier(self, directory, device)
