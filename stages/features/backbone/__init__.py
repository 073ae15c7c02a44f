"""A pretrained backbone."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from wsod.errors import WsodError
from wsod.runtime.devices import Device
from wsod.stages.base import ModelNode
from wsod.stages.features.backbone.download import fetch_weights
from wsod.stages.inputs import Job

if TYPE_CHECKING:
    from wsod.nn.backbones import Backbone


class PretrainedBackbone(ModelNode["Backbone"]):
    """A pretrained timm network."""

    output_type = "backbone"
    path_settings = ("weights",)

    name: str
    """The timm model, such as `vgg16.tv_in1k`."""
    weights: Path | None = None
    """A local file of its weights (safetensors or a torch state dict). If null, they are downloaded."""

    def source_files(self, name: str) -> dict[Path, str]:
        if not self.weights:
            path = fetch_weights(f"nodes.{name}", self.name)
            return {path: path.parent.name}
        if not self.weights.is_file():
            raise WsodError(
                f"nodes.{name}.weights: {self.weights} is a directory. Expected the path of a weights file."
            )
        return {self.weights: "local file"}

    def build(self, job: Job, directory: Path) -> None:
        from wsod.stages.features.backbone.storage import save_pretrained_backbone

        save_pretrained_backbone(self.name, job.source_files[0], directory)

    def load(self, directory: Path, device: Device) -> Backbone:
        from wsod.stages.features.backbone.storage import load_backbone

        return load_backbone(directory, device)
