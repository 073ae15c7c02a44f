"""Model checkpoints as safetensors weights and JSON metadata. Nothing is pickled."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from wsod.artifacts.directories import BOX_TABLE_FILE, METADATA_FILE, read_json, write_json
from wsod.errors import WsodError

WEIGHTS_FILE = "weights.safetensors"
# A backbone's fully connected layers only initialize heads, so a model directory omits them.
HIDDEN_LAYERS_FILE = "hidden_layers.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """A trained node's artifact.

    Attributes:
        tensors: The state dict.
        facts: JSON metadata: what else is needed to rebuild the model, and its training history.
        tables: Box tables by name, which are written beside the weights and are not read back with them.
    """

    tensors: dict[str, Tensor]
    facts: dict[str, Any]
    tables: dict[str, pa.Table] = field(default_factory=dict)

    def get_submodule_state(self, module: str) -> dict[str, Tensor]:
        """Return the state dict of the submodule named `module`."""
        prefix = f"{module}."
        return {
            name.removeprefix(prefix): tensor
            for name, tensor in self.tensors.items()
            if name.startswith(prefix)
        }


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    """Write `tensors` to the safetensors file `path`."""
    # `save_file` would create a file that only its owner can read.
    path.write_bytes(save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}))


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read the safetensors file `path` onto the CPU."""
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise WsodError(f"{path} cannot be read: {error}") from None


def write_checkpoint(directory: Path, checkpoint: Checkpoint) -> None:
    """Write the weights, metadata and tables of `checkpoint` to `directory`."""
    write_tensors(directory / WEIGHTS_FILE, checkpoint.tensors)
    write_json(directory / METADATA_FILE, checkpoint.facts)
    for name, table in checkpoint.tables.items():
        (directory / name).mkdir()
        pq.write_table(table, directory / name / BOX_TABLE_FILE, write_page_checksum=True)


def read_checkpoint(directory: Path) -> Checkpoint:
    """Read the checkpoint in `directory`."""
    metadata = read_json(directory / METADATA_FILE)
    return Checkpoint(read_tensors(directory / WEIGHTS_FILE), metadata)
