"""Pretrain LSTM-CCTC on the training images' object counts."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wsod.artifacts.checkpoints import Checkpoint, read_checkpoint
from wsod.nn.trainer import train_model
from wsod.runtime.devices import Device, resolve_torch_device
from wsod.stages.proposals.counter import Counter
from wsod.stages.proposals.counter.local import LocalCounter, compute_label_count_loss
from wsod.stages.proposals.counter.model import LstmCounter, compute_count_loss
from wsod.stages.training_set import TrainingSet, memoize

DISCRIMINANT_IMAGE_COUNT = 200
# The schedule suits the linear evidence, which starts at zero and has inputs of unit scale.
LOCAL_RATE_MULTIPLIERS = {"lstm": 0.1, "rate": 0.1, "evidence.bias": 0.3}


def train_counter(settings: Counter, data: TrainingSet) -> Checkpoint:
    """Train the counter that `settings` describes on the images of `data` whose total count is known."""
    views = data.image(0).features()
    torch.manual_seed(data.seed)
    build_counter = _build_local_counter if settings.emission == "local" else _build_lstm_counter
    counter = build_counter(settings, data, views[0].values.shape[2])
    counted_indices = np.flatnonzero(data.totals >= 0)

    @memoize
    def load_sequence(image_index: int, view_index: int) -> Tensor:
        view = data.image(image_index).features()[view_index]
        if isinstance(counter, LocalCounter):
            return counter.encode_view(view).half().cpu()
        return counter.pool_features(torch.from_numpy(view.values)).half().cpu()

    def compute_batch_losses(batch: np.ndarray, rng: np.random.Generator) -> Iterator[dict[str, Tensor]]:
        image_indices = counted_indices[batch]
        sequences = torch.stack([load_sequence(index, rng.integers(len(views))) for index in image_indices])
        outputs = counter(sequences.to(data.device).float())
        totals = torch.from_numpy(data.totals[image_indices])
        if isinstance(counter, LocalCounter):
            counts = torch.from_numpy(data.counts[image_indices]) if settings.per_class else totals[:, None]
            yield {"count": compute_label_count_loss(outputs, counts)}
        else:
            yield {"count": compute_count_loss(outputs, totals)}

    rate_multipliers = LOCAL_RATE_MULTIPLIERS if settings.emission == "local" else None
    loss_history = train_model(
        counter,
        compute_batch_losses,
        len(counted_indices),
        settings.train,
        data.seed,
        data.resume,
        rate_multipliers,
    )
    return Checkpoint(counter.state_dict(), {"counter": counter.init_arguments, "losses": loss_history})


def load_counter(settings: Counter, directory: Path, device: Device) -> LstmCounter | LocalCounter:
    """Load the checkpoint in `directory`, which was trained with `settings`, onto `device` for inference."""
    checkpoint = read_checkpoint(directory)
    counter_class = LocalCounter if settings.emission == "local" else LstmCounter
    counter = counter_class(**checkpoint.facts["counter"])
    counter.load_state_dict(checkpoint.tensors)
    return counter.to(resolve_torch_device(device)).eval()


def _build_lstm_counter(settings: Counter, data: TrainingSet, channels: int) -> LstmCounter:
    counter = LstmCounter(channels, settings.grid, settings.scans, settings.width, settings.centres)
    counter.to(data.device).initialize_weights(settings.start)
    if counter.foreground:
        counter.foreground.fit_mean(_iter_sampled_features(data))
        counter.foreground.fit_direction(_iter_sampled_features(data))
    return counter


def _build_local_counter(settings: Counter, data: TrainingSet, channels: int) -> LocalCounter:
    label_count = len(data.classes) if settings.per_class else 1
    counter = LocalCounter(channels, settings.grid, settings.scans, settings.width, label_count)
    counter.centering.fit_mean(data)
    return counter.to(data.device)


def _iter_sampled_features(data: TrainingSet) -> Iterator[Tensor]:
    for image_index in data.sample(DISCRIMINANT_IMAGE_COUNT):
        yield torch.from_numpy(data.image(image_index).features()[0].values)
