"""The backbone that a student fine-tuned."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from wsod.runtime.devices import Device
from wsod.stages.base import ModelNode, Node
from wsod.stages.heads.student import Student
from wsod.stages.inputs import Job, check_type

if TYPE_CHECKING:
    from wsod.nn.backbones import Backbone


class StudentBackbone(ModelNode["Backbone"]):
    """The backbone that the input `head`, a student with `finetune`, trained."""

    output_type = "backbone"
    needs = {"head": "student"}

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        if not check_type(nodes[self.inputs["head"]], Student).finetune:
            yield f".inputs.head: '{self.inputs['head']}' must have finetune: true."

    def build(self, job: Job, directory: Path) -> None:
        from wsod.artifacts.checkpoints import read_checkpoint
        from wsod.stages.features.backbone.storage import save_backbone

        checkpoint = read_checkpoint(job.folder_of("head"))
        save_backbone(checkpoint.facts["backbone"], checkpoint.get_submodule_state("backbone"), {}, directory)

    def load(self, directory: Path, device: Device) -> Backbone:
        from wsod.stages.features.backbone.storage import load_backbone

        return load_backbone(directory, device)
