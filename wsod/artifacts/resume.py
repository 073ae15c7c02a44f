"""Periodic training checkpoints, from which an interrupted job resumes. Snakemake does not track them."""

import io
import pickle
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from wsod.artifacts.directories import atomic_write
from wsod.runtime.progress import log

PhaseState = dict[str, Any]  # tensors and plain values, which `torch.load` accepts with weights_only=True


@dataclass(frozen=True)
class ResumeStore:
    """One file of training state.

    Attributes:
        directory: Holds all of a job's training state.
        name: The file's name.
        is_writer: Whether this process saves. In distributed training only rank 0 does.
    """

    directory: Path
    name: str = "steps"
    is_writer: bool = True

    def load(self) -> dict[str, Any] | None:
        """Return the saved state, or None if it is missing or damaged."""
        try:
            return torch.load(self.directory / self.name, "cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            return None

    def save(self, state: dict[str, Any]) -> None:
        """Write `state` atomically."""
        if not self.is_writer:
            return
        buffer = io.BytesIO()  # if torch wrote the file, a full disk would not raise OSError
        torch.save(state, buffer)
        with atomic_write(self.directory / self.name) as temp_path:
            temp_path.write_bytes(buffer.getbuffer())

    def with_prefix(self, prefix: str) -> "ResumeStore":
        """Return a separate store named with `prefix`, for one of several training loops in a job."""
        return replace(self, name=f"{prefix} {self.name}")

    def load_or_compute(
        self, phase: str, compute: Callable[[], PhaseState], is_logged: bool = True
    ) -> PhaseState:
        """Return the saved result of `phase`, or else call `compute` and save its result.

        With `is_logged`, a saved result is reported in the log.
        """
        phase_store = replace(self, name=phase)
        state = phase_store.load()
        if state is None:
            state = compute()
            phase_store.save(state)
        elif is_logged:
            log.info(f"resuming after {phase}")
        return state

    def delete_all(self) -> None:
        """Delete all of the job's training state."""
        shutil.rmtree(self.directory, ignore_errors=True)
