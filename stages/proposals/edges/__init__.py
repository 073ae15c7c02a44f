"""Edge maps, from which Edge Boxes generates P¹: the output of M¹ in WSRPN's Algorithm 1."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from wsod.config.settings import CanvasSide, Count
from wsod.stages.base import Node, PerImageNode
from wsod.stages.inputs import ImageInputs
from wsod.values import EdgeMap


class Edges(PerImageNode[EdgeMap]):
    """Edge strength and orientation, thinned by non-maximum suppression."""

    output_type = "edges"
    needs = {"features": "features"}
    optional = ("features",)

    source: Literal["responses", "likeness", "gradient"] = "responses"
    """`responses` sums a CNN's response maps (WSRPN, Eq. 1). `likeness` weights the color gradient by the
    cosine distance of adjacent features. `gradient` is the color gradient alone, and takes no features."""
    blocks: Annotated[tuple[Count, ...], Field(min_length=1)] = (2, 3, 4)
    """With `responses`, the CNN blocks whose response maps are summed, counted from 1."""
    size: CanvasSide = 512
    """The long side of the edge map (the canvas), in pixels."""

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        if self.source == "gradient" and "features" in self.inputs:
            yield f".inputs.features: source `gradient` takes none, but got '{self.inputs['features']}'."
        elif self.source != "gradient" and "features" not in self.inputs:
            yield f".inputs.features: source `{self.source}` needs this input."

    def compute(self, image: ImageInputs) -> EdgeMap:
        from wsod.stages.proposals.edges.maps import compute_edge_map

        return compute_edge_map(self, image)

    def store(self, directory: Path, image_ids: Sequence[str], values: Iterable[EdgeMap]) -> None:
        from wsod.artifacts.arrays import write_edges

        write_edges(directory, image_ids, values, self.size)
