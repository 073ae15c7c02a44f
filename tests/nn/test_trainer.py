import os
import subprocess
import sys
from typing import NamedTuple

import pytest
import torch
from torch import nn

from tests.harness import ROOT
from wsod.artifacts.resume import ResumeStore
from wsod.config.schedule import Schedule
from wsod.nn import trainer


class TrainingResult(NamedTuple):
    weight: torch.Tensor
    history: list
    batches: list


def train_with_dropout(schedule, resume=None, interrupt_at_batch=None):
    torch.manual_seed(0)
    inputs = torch.randn(10, 32)
    model = nn.Sequential(nn.Dropout(0.2), nn.Linear(32, 32), nn.Linear(32, 1))
    batches = []

    def compute_losses(batch, rng):
        batches.append(batch)
        if len(batches) == interrupt_at_batch:
            raise KeyboardInterrupt
        targets = inputs[batch, :1] + rng.normal(0, 0.01)
        yield {"error": (model(inputs[batch]) - targets).square().mean()}

    history = trainer.train_model(model, compute_losses, len(inputs), schedule, seed=0, resume=resume)
    return TrainingResult(model[1].weight, history, batches)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_train_model_resumes_to_the_same_weights(tmp_path, monkeypatch, optimizer):
    monkeypatch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
    schedule = Schedule(optimizer=optimizer, steps=20, batch=3, learning_rate=0.005)
    resume = ResumeStore(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train_with_dropout(schedule, resume, interrupt_at_batch=8)
    resumed = train_with_dropout(schedule, resume)
    uninterrupted = train_with_dropout(schedule)
    assert len(resumed.batches) == 14
    assert torch.equal(resumed.weight, uninterrupted.weight)
    assert resumed.history == uninterrupted.history


def test_train_model_visits_each_example_once_per_epoch():
    batches = train_with_dropout(Schedule(epochs=1, batch=5)).batches
    assert sorted(index for batch in batches for index in batch) == list(range(10))


def test_train_model_reports_divergence_with_the_last_finite_weights():
    with pytest.raises(trainer.DivergenceError, match="diverged.*learning_rate") as error:
        train_with_dropout(Schedule(optimizer="sgd", steps=100, learning_rate=1e3))
    assert error.value.last_finite_step > 0
    assert error.value.last_finite_weights["1.weight"].isfinite().all()


def train_replica(rank, world_size, directory):
    if world_size > 1:
        rendezvous = (directory / "rendezvous").as_uri()
        torch.distributed.init_process_group("gloo", rendezvous, world_size=world_size, rank=rank)
    torch.manual_seed(0)
    inputs = torch.randn(10, 4)
    model = nn.Linear(4, 1)

    def compute_losses(batch, _rng):
        for row in inputs[batch]:
            yield {"error": (model(row) - row[0]).square().sum() / len(batch)}

    schedule = Schedule(optimizer="sgd", steps=9, batch=3, learning_rate=0.05)
    history = trainer.train_model(model, compute_losses, len(inputs), schedule, seed=0)
    torch.save({"weight": model.weight, "loss": history[-1]["error"]}, directory / f"{rank}_of_{world_size}")


@pytest.mark.slow
def test_train_model_gives_the_same_weights_in_two_processes(tmp_path):
    script = (
        "import sys, pathlib; from tests.nn.test_trainer import train_replica; "
        "train_replica(int(sys.argv[1]), 2, pathlib.Path(sys.argv[2]))"
    )
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    processes = [
        subprocess.Popen([sys.executable, "-c", script, str(rank), tmp_path], cwd=ROOT, env=environment)
        for rank in range(2)
    ]
    train_replica(0, 1, tmp_path)
    assert [process.wait(120) for process in processes] == [0, 0]
    single, first, second = (torch.load(tmp_path / name) for name in ("0_of_1", "0_of_2", "1_of_2"))
    assert torch.equal(first["weight"], second["weight"])
    torch.testing.assert_close(first, single, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(("step", "expected"), [(0, 1), (39_999, 1), (40_000, 0.1)])
def test_compute_learning_rate_factor_drops_tenfold_at_drop_at(step, expected):
    assert trainer.compute_learning_rate_factor(Schedule(drop_at=0.8), step, 50_000) == expected
