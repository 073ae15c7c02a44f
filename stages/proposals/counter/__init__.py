"""LSTM-CCTC, the proposal network of "Learning from Counting", which is trained on object counts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, field_validator

from wsod.config.schedule import Schedule
from wsod.config.settings import Count
from wsod.runtime.devices import Device
from wsod.stages.base import Node, TrainedNode

if TYPE_CHECKING:
    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.stages.proposals.counter.local import LocalCounter
    from wsod.stages.proposals.counter.model import LstmCounter
    from wsod.stages.training_set import TrainingSet


class Counter(TrainedNode["LstmCounter | LocalCounter"]):
    """LSTM-CCTC: LSTMs that scan the feature map, and learn object locations from counts."""

    output_type = "counter"
    needs = {"features": "features"}

    emission: Literal["lstm", "local"] = "lstm"
    """What decides where a scan emits. `lstm` is the paper's: the LSTM alone. With `local`, each cell's own
    features give the evidence, the LSTM only suppresses repeats, and a point merges the scans' onsets."""
    per_class: bool = True
    """With `local` emission, learn the count of each class. If false, learn the total, as `lstm` does."""
    grid: Annotated[int, Field(ge=2, le=64)] = 12
    """The side of the grid to which the feature map is average-pooled before it is serialized."""
    scans: int = 4
    """The number of scan orders: 1 (row-major), 2 (also column-major) or 4 (also both in reverse)."""
    width: Count = 256
    """Hidden units in each LSTM layer. There are two layers, or one with `local` emission."""
    start: Literal["gaussian", "blank"] = "blank"
    """The initialization with `lstm` emission. `gaussian` is the paper's N(0, 0.01). `blank` is torch's
    default, with an output bias toward CTC's blank label."""
    centres: bool = False
    """With `lstm` emission, use the centers of clusters of foreground patches as critical points, in place of
    the CTC-decoded locations. The predicted count then determines only the number of points."""
    train: Schedule = Schedule(learning_rate=2e-3, batch=16, epochs=6, min_steps=300, weight_decay=0.01)

    @field_validator("scans")
    @classmethod
    def _check_scans(cls, scans: int) -> int:
        if scans not in (1, 2, 4):
            raise ValueError(f"{scans} is not valid. Choose 1, 2 or 4.")
        return scans

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        if self.centres and self.emission == "local":
            yield ".centres=true replaces the points of emission=local. Set emission=lstm, or centres=false."

    @property
    def reads_counts(self) -> bool:
        return True

    def fit(self, data: TrainingSet) -> Checkpoint:
        from wsod.stages.proposals.counter.training import train_counter

        return train_counter(self, data)

    def load(self, directory: Path, device: Device) -> LstmCounter | LocalCounter:
        from wsod.stages.proposals.counter.training import load_counter

        return load_counter(self, directory, device)
