"""A fine-tuned backbone (M′ in WSRPN's Algorithm 2): the convolutions and hidden layers of a head."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from wsod.runtime.devices import Device
from wsod.stages.base import ModelNode, Node
from wsod.stages.inputs import Job

if TYPE_CHECKING:
    from wsod.nn.backbones import Backbone


class TunedBackbone(ModelNode["Backbone"]):
    """The backbone that a head fine-tuned: M′ in WSRPN's Algorithm 2."""

    output_type = "backbone"
    needs = {"head": "head"}

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        head_name = self.inputs["head"]
        if not nodes[head_name].tunes_backbone:
            yield f".inputs.head: '{head_name}' must have finetune: true."

    def build(self, job: Job, directory: Path) -> None:
        from wsod.artifacts.checkpoints import read_checkpoint
        from wsod.stages.features.backbone.storage import save_backbone

        checkpoint = read_checkpoint(job.folder_of("head"))
        hidden_layers = {name: tensor for name, tensor in checkpoint.tensors.items() if name.startswith("fc")}
        pooled_shape = checkpoint.facts["pooled_shape"]
        # A linear head has no hidden layers, and those of a head with context read one bin at a time.
        if hidden_layers and hidden_layers["fc6.weight"].shape[1] == math.prod(pooled_shape):
            hidden_layers["fc6.weight"] = hidden_layers["fc6.weight"].unflatten(1, pooled_shape)
        else:
            hidden_layers = {}
        save_backbone(
            checkpoint.facts["trunk"], checkpoint.get_submodule_state("trunk"), hidden_layers, directory
        )

    def load(self, directory: Path, device: Device) -> Backbone:
        from wsod.stages.features.backbone.storage import load_backbone

        return load_backbone(directory, device)
