"""P¹, WSRPN's coarse proposals: Edge Boxes (Zitnick and Dollár, 2014) on the sliding windows P⁰."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from wsod.config.settings import Count, NonNegative, UnitInterval
from wsod.geometry import rescale
from wsod.runtime.devices import resolve_kernel_device
from wsod.stages.base import Proposer
from wsod.stages.inputs import ImageInputs
from wsod.stages.proposals.windows import WindowTable
from wsod.values import Boxes


class EdgeBoxes(Proposer):
    """P¹: sliding windows, scored and refined on an edge map by Edge Boxes."""

    needs = {"windows": "windows", "edges": "edges"}
    uses_gpu = find_spec("cupy") is not None
    batch = 16

    count: Count = 10_000
    """N¹, the maximum number of proposals per image."""
    nms: UnitInterval = 0.9
    """The IoU threshold of non-maximum suppression."""
    min_score: NonNegative = 0.01
    """The minimum objectness score of a proposal."""

    def compute(self, image: ImageInputs) -> Boxes:
        return self.compute_batch([image])[0]

    def compute_batch(self, images: Sequence[ImageInputs]) -> list[Boxes]:
        from wsod.kernels.devices import is_gpu_faster
        from wsod.kernels.proposals import edge_boxes_batch

        window_table = images[0].model("windows", WindowTable)
        edge_maps = [image.edges() for image in images]
        canvas_sizes = [edge_map.strength.shape[::-1] for edge_map in edge_maps]
        windows_by_canvas = {canvas: window_table.get_windows(canvas) for canvas in set(canvas_sizes)}
        device = images[0].device
        if device == "auto" and not is_gpu_faster(sum(edge_map.strength.size for edge_map in edge_maps)):
            device = "cpu"
        proposals = edge_boxes_batch(
            [edge_map.strength / np.float32(255) for edge_map in edge_maps],
            [edge_map.orientation * np.float32(np.pi / 256) for edge_map in edge_maps],
            [windows_by_canvas[canvas] for canvas in canvas_sizes],
            alpha=window_table.alpha,
            nms_iou=self.nms,
            max_boxes=self.count,
            min_score=self.min_score,
            device=resolve_kernel_device(device),
        )
        return [
            Boxes(rescale(boxes, canvas, image.picture.size), scores)
            for (boxes, scores), canvas, image in zip(proposals, canvas_sizes, images, strict=True)
        ]
