"""Backbone artifacts: the feature extractor, and the fully connected layers that can initialize a head."""

from pathlib import Path

import timm
from torch import Tensor

from wsod.artifacts.checkpoints import (
    HIDDEN_LAYERS_FILE,
    Checkpoint,
    read_checkpoint,
    write_checkpoint,
    write_tensors,
)
from wsod.errors import WsodError, suggest_closest
from wsod.nn.backbones import Backbone, UnsupportedBackboneError, create_backbone, restore_backbone
from wsod.runtime.devices import Device, resolve_torch_device

MAX_REASON_LENGTH = 300


def save_pretrained_backbone(name: str, weights_path: Path, directory: Path) -> None:
    """Convert the file `weights_path` of the timm model `name` to an artifact in `directory`."""
    if not timm.is_model(name):
        raise WsodError(f"timm has no model '{name}'. {suggest_closest(name, timm.list_pretrained())}")
    config_overlay = {"file": str(weights_path), "custom_load": False}
    try:
        backbone, hidden_layers = create_backbone(
            name, pretrained=True, pretrained_cfg_overlay=config_overlay
        )
    except UnsupportedBackboneError:
        raise
    except Exception as error:  # The loaders of the supported formats share no exception class.
        reason = " ".join(str(error).split())[:MAX_REASON_LENGTH]
        raise WsodError(f"{weights_path} cannot be loaded as the weights of {name}: {reason}") from None
    save_backbone(name, backbone.state_dict(), hidden_layers, directory)


def save_backbone(
    name: str, state_dict: dict[str, Tensor], hidden_layers: dict[str, Tensor], directory: Path
) -> None:
    """Write the `state_dict` and `hidden_layers` of the timm model `name` to `directory`."""
    write_checkpoint(directory, Checkpoint(state_dict, {"trunk": name}))
    write_tensors(directory / HIDDEN_LAYERS_FILE, hidden_layers)


def load_backbone(directory: Path, device: Device) -> Backbone:
    """Load the backbone artifact in `directory` onto `device`."""
    checkpoint = read_checkpoint(directory)
    return restore_backbone(checkpoint.facts["trunk"], checkpoint.tensors, resolve_torch_device(device))
