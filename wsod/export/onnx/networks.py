"""Combine a detector's backbones and heads in one torch module, and export it to ONNX."""

from collections.abc import Mapping, Sequence

import onnx
import torch
from torch import Tensor, nn

from wsod.export.onnx.tracing import trace_module
from wsod.nn.backbones import Backbone
from wsod.stages.features.features import Features
from wsod.stages.heads.dense.model import DenseDetector
from wsod.stages.heads.voter.model import VotingHead
from wsod.stages.heads.voter.onnx_model import predict_merged_votes

VOTER_OUTPUTS = ("votes", "patch_centers", "probabilities", "vote_area")
DENSE_OUTPUTS = ("regions", "region_scores")


class DetectorNetworks(nn.Module):
    """Maps the resized pixels of each features node to `VOTER_OUTPUTS` and `DENSE_OUTPUTS`."""

    def __init__(
        self,
        features: Mapping[str, tuple[Features, Backbone]],
        voters: Sequence[tuple[str, VotingHead]],
        dense: tuple[str, DenseDetector] | None,
    ) -> None:
        """Register the networks.

        Args:
            features: The settings and backbone of each features node, by name.
            voters: Any voters, each with the name of the features node that it reads.
            dense: Likewise, the dense head if there is one.
        """
        super().__init__()
        self.features = features
        self.voters = voters
        self.dense = dense
        self.networks = nn.ModuleList(network for _, network in [*features.values(), *voters])
        if dense:
            self.networks.append(dense[1])

    def forward(self, *views: Tensor) -> tuple[Tensor, ...]:
        """Run the networks on `views`, which holds (H, W, 3) pixels for each features node."""
        feature_maps = {}
        for (name, (settings, backbone)), pixels in zip(self.features.items(), views, strict=True):
            layers, _ = backbone(pixels, settings.earlier)
            feature_maps[name] = torch.cat(layers, dim=-1)
        outputs: list[Tensor] = []
        if self.voters:
            outputs += predict_merged_votes([(feature_maps[name], head) for name, head in self.voters])
        if self.dense:
            name, dense_head = self.dense
            outputs += dense_head(feature_maps[name])
        return tuple(outputs)

    def export_model(self) -> onnx.ModelProto:
        """Export with dynamic input sizes. Inputs are named after the features nodes."""
        example_views = []
        dynamic_shapes = []
        for index, (_, backbone) in enumerate(self.features.values()):
            stride = backbone.stride
            # All example sides differ, so that the exporter assumes no two to be equal.
            example_views.append(torch.zeros((17 + index) * stride, (23 + index) * stride, 3))
            rows = torch.export.Dim(f"rows_{index}")
            columns = torch.export.Dim(f"columns_{index}")
            dynamic_shapes.append({0: stride * rows, 1: stride * columns})
        output_names: list[str] = []
        if self.voters:
            output_names += VOTER_OUTPUTS
        if self.dense:
            output_names += DENSE_OUTPUTS
        inputs = dict(zip(self.features, example_views, strict=True))
        return trace_module(self, inputs, output_names, {"views": tuple(dynamic_shapes)})
