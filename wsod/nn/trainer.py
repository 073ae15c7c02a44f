"""The training loop of every network: deterministic, resumable and optionally data-parallel."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from wsod.config.schedule import Schedule
from wsod.errors import WsodError
from wsod.nn.muon import Muon
from wsod.nn.replicas import Replicas
from wsod.runtime.progress import log, track_progress

SAVE_INTERVAL_SECONDS = 120
MAX_HISTORY_ENTRIES = 100

LossFunction = Callable[[np.ndarray, np.random.Generator], Iterable[Mapping[str, Tensor]]]


class DivergenceError(WsodError):
    """The loss or a weight became NaN or infinite. It holds the last weights known to be finite."""

    def __init__(self, step: int, last_finite_step: int, last_finite_weights: dict[str, Tensor]) -> None:
        super().__init__(
            f"training diverged at step {step}: the loss or a weight is no longer finite. "
            "Lower this node's train.learning_rate."
        )
        self.last_finite_step = last_finite_step
        self.last_finite_weights = last_finite_weights


class StateStore(Protocol):
    """Persists the state from which an interrupted training resumes."""

    def load(self) -> dict[str, Any] | None: ...
    def save(self, state: dict[str, Any]) -> None: ...


def count_steps(schedule: Schedule, example_count: int) -> int:
    """Return the number of optimizer steps that `schedule` prescribes for `example_count` examples."""
    epoch_steps = math.ceil(schedule.epochs * example_count / schedule.batch)
    return schedule.steps or max(schedule.min_steps, epoch_steps)


def compute_learning_rate_factor(schedule: Schedule, step: int, step_count: int) -> float:
    """Return the warmup and decay factor of `schedule` at the zero-based `step` of `step_count`."""
    warmup_factor = min(1, (step + 1) / (schedule.warmup_steps + 1))
    if schedule.drop_at is None:
        return warmup_factor * (1 - step / step_count)
    return warmup_factor * (1 if step < schedule.drop_at * step_count else 0.1)


def train_model(
    model: nn.Module,
    compute_losses: LossFunction,
    example_count: int,
    schedule: Schedule,
    seed: int,
    resume: StateStore | None = None,
    learning_rate_multipliers: Mapping[str, float] | None = None,
) -> list[dict[str, float]]:
    """Train a model in place, and leave it in evaluation mode.

    Args:
        model: The model. Only parameters that require gradients are optimized.
        compute_losses: Takes a batch of example indices and a generator, and yields dicts of named scalar
            losses whose sum is the batch's loss. Each dict is back-propagated as it is yielded, so a batch
            need not fit in memory.
        example_count: The number of examples in an epoch.
        schedule: The optimizer, learning rate, batch size and duration.
        seed: Each step is seeded by this and its index, so a resumed training ends with the same weights.
        resume: Receives the state periodically. Training continues from any state that it holds.
        learning_rate_multipliers: Factors for the parameters whose names start with each key.

    Returns:
        The loss history: at regular intervals, the step and the mean of each named loss.

    Raises:
        DivergenceError: The loss or a weight is not finite.
    """
    step_count = count_steps(schedule, example_count)
    history_interval = math.ceil(step_count / MAX_HISTORY_ENTRIES)
    optimizer = _build_optimizer(model, schedule, learning_rate_multipliers or {})
    first_step = 0
    history: list[dict[str, float]] = []
    recent_losses: dict[str, list[float]] = {}
    state = resume.load() if resume else None
    if state:
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first_step = state["step"]
        history = state["history"]
        recent_losses = state["recent"]
        log.info(f"resuming at step {first_step} of {step_count}")
    replicas = Replicas(model)
    last_save_time = time.monotonic()
    last_finite_step = first_step
    last_finite_weights = _copy_state_dict(model)

    model.train()
    for step in track_progress(range(first_step, step_count), "steps", lambda: _format_last_loss(history)):
        rng = np.random.default_rng([seed, step, replicas.rank])
        torch.manual_seed(rng.integers(2**63))
        for group in optimizer.param_groups:
            group["lr"] = group["initial_lr"] * compute_learning_rate_factor(schedule, step, step_count)
        optimizer.zero_grad()
        global_batch = _get_batch_indices(step, schedule.batch, example_count, seed)
        batch = global_batch[replicas.rank :: replicas.world_size]
        batch_weight = len(batch) * replicas.world_size / schedule.batch
        losses = replicas.average_gradients(_accumulate_gradients(compute_losses(batch, rng), batch_weight))
        if not math.isfinite(sum(losses.values())):
            raise DivergenceError(step + 1, last_finite_step, last_finite_weights)

        # Snapshots precede the update, because the finite loss has validated only the current weights.
        if step > first_step and step % history_interval == 0:
            last_finite_step = step
            last_finite_weights = _copy_state_dict(model)
        if resume and time.monotonic() - last_save_time >= SAVE_INTERVAL_SECONDS:
            state_dicts = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            resume.save({"step": step, "history": history, "recent": recent_losses, **state_dicts})
            last_save_time = time.monotonic()
        optimizer.step()

        for name, loss in losses.items():
            recent_losses.setdefault(name, []).append(loss)
        if (step + 1) % history_interval == 0:
            mean_losses = {name: round(float(np.mean(values)), 5) for name, values in recent_losses.items()}
            history.append({"step": step + 1, **mean_losses})
            recent_losses.clear()

    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise DivergenceError(step_count, last_finite_step, last_finite_weights)
    model.eval()
    return history


def _accumulate_gradients(loss_dicts: Iterable[Mapping[str, Tensor]], weight: float) -> dict[str, float]:
    """Back-propagate each of `loss_dicts` times `weight`, and return the weighted sum of each named loss."""
    totals: dict[str, float] = defaultdict(float)
    for losses in filter(None, loss_dicts):
        (weight * torch.stack(list(losses.values())).sum()).backward()
        for name, loss in losses.items():
            totals[name] += weight * loss.item()
    return totals


def _copy_state_dict(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}


@lru_cache(maxsize=2)
def _shuffle_epoch(example_count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 1]).permutation(example_count)


def _get_batch_indices(step: int, batch_size: int, example_count: int, seed: int) -> np.ndarray:
    positions = np.arange(step * batch_size, (step + 1) * batch_size)
    epochs, offsets = np.divmod(positions, example_count)  # a batch can span several epochs
    indices_by_epoch = [
        _shuffle_epoch(example_count, seed, epoch)[offsets[epochs == epoch]]
        for epoch in range(epochs[0], epochs[-1] + 1)
    ]
    return np.concatenate(indices_by_epoch)


def _build_optimizer(
    model: nn.Module, schedule: Schedule, multipliers: Mapping[str, float]
) -> torch.optim.Optimizer:
    parameters_by_options = defaultdict(list)
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        multiplier = math.prod(factor for prefix, factor in multipliers.items() if name.startswith(prefix))
        learning_rate = schedule.learning_rate * multiplier
        weight_decay = schedule.weight_decay
        if name.endswith("bias"):
            learning_rate *= schedule.bias_rate
            weight_decay = 0
        parameters_by_options[learning_rate, weight_decay].append(parameter)
    groups = [
        {"params": parameters, "initial_lr": learning_rate, "weight_decay": weight_decay}
        for (learning_rate, weight_decay), parameters in parameters_by_options.items()
    ]
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=schedule.momentum, fused=True)
    optimizer_class = Muon if schedule.optimizer == "muon" else torch.optim.AdamW
    return optimizer_class(groups, betas=(schedule.momentum, 0.999), fused=True)


def _format_last_loss(history: list[dict[str, float]]) -> str:
    losses = [loss for name, loss in history[-1].items() if name != "step"] if history else []
    return f"(loss {sum(losses):.3f})" if losses else ""
