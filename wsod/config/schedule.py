"""Optimizer and learning rate schedule of one training run."""

from typing import Annotated, Literal

from pydantic import Field

from wsod.config.settings import Count, NonNegative, Settings, UnitInterval


class Schedule(Settings):
    optimizer: Literal["sgd", "adamw", "muon"] = "adamw"
    """The optimizer. `muon` updates the linear layers, and leaves the rest to AdamW."""
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    """The peak learning rate, after warmup and before decay."""
    batch: Count = 8
    """The batch size: images, or patch tokens for a per-patch network."""
    epochs: Annotated[float, Field(gt=0)] = 3
    """The number of passes over the training samples."""
    min_steps: Count = 1
    """The minimum number of optimizer steps. Small datasets get more epochs to reach it."""
    steps: Count | None = None
    """The exact number of optimizer steps. It overrides `epochs` and `min_steps`."""
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    """The number of steps of linear learning rate warmup."""
    drop_at: UnitInterval | None = None
    """The fraction of steps after which the learning rate drops tenfold. If null, it decays linearly to 0."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """The momentum of SGD and Muon, and AdamW's β₁."""
    weight_decay: NonNegative = 5e-4
    """The weight decay coefficient. It does not apply to biases."""
    bias_rate: NonNegative = 1
    """The learning rate multiplier for biases."""
