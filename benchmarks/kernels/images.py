"""Compute edge maps of real images, as the pipeline does."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from wsod.config.schema import Config
from wsod.data.dataset.loading import read_dataset
from wsod.data.images.decoding import LazyImage
from wsod.geometry import canvas_size, rescale
from wsod.kernels.thinning import thin_edges
from wsod.nn.backbones import create_backbone
from wsod.stages.proposals.edges.maps import compute_block_response

VGG_BLOCKS = (2, 3, 4)


class Scene(NamedTuple):
    edges: np.ndarray  # (H, W)
    orientation: np.ndarray  # (H, W)
    boxes: np.ndarray  # (N, 4) xyxy ground truth, excluding difficult objects


class BenchmarkImages:
    """The test split of a VOC directory, with a VGG16 that computes its edge maps."""

    def __init__(self, data: Path) -> None:
        annotations = read_dataset(data, Config()).annotations
        self.annotations = [
            annotation for _, annotation in sorted(annotations.items()) if annotation.split == "test"
        ]
        self.backbone, _ = create_backbone("vgg16.tv_in1k", pretrained=True)

    def compute_scenes(self, count: int, long_side: int) -> list[Scene]:
        """Return the edge maps and boxes of the first `count` images, resized to `long_side` pixels."""
        scenes = []
        for annotation in self.annotations[:count]:
            image = LazyImage(annotation.path)
            canvas = canvas_size(image.size, long_side)
            with torch.inference_mode():
                _, blocks = self.backbone(torch.from_numpy(image.resized(canvas)))
            channel_means = [block.mean(dim=0).numpy() for block in blocks]
            response = compute_block_response(channel_means, VGG_BLOCKS, canvas)
            corners = [(box.x1, box.y1, box.x2, box.y2) for box in annotation.boxes if not box.difficult]
            boxes = rescale(np.array(corners).reshape(-1, 4), image.size, canvas)
            scenes.append(Scene(*thin_edges(response), boxes))
        return scenes


def make_mosaic(scenes: Sequence[Scene], grid_side: int) -> Scene:
    """Tile the `scenes` of the most common size in a `grid_side` × `grid_side` grid, repeating if needed.

    The result is a large edge map with a realistic edge density.
    """
    shapes = [scene.edges.shape for scene in scenes]
    height, width = max(shapes, key=shapes.count)
    same_size_scenes = [scene for scene in scenes if scene.edges.shape == (height, width)]
    tiles = same_size_scenes * math.ceil(grid_side**2 / len(same_size_scenes))
    rows = [tiles[row * grid_side : (row + 1) * grid_side] for row in range(grid_side)]
    boxes = [
        tile.boxes + np.tile([x * width, y * height], 2)
        for y, row in enumerate(rows)
        for x, tile in enumerate(row)
    ]
    return Scene(
        np.block([[tile.edges for tile in row] for row in rows]),
        np.block([[tile.orientation for tile in row] for row in rows]),
        np.concatenate(boxes),
    )
