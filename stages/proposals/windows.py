"""P⁰, WSRPN's initial proposals: sliding windows, which do not depend on the data set."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from wsod.config.settings import CanvasSide
from wsod.geometry import CANVAS_STEP, Size, canvas_size, rescale
from wsod.runtime.devices import Device
from wsod.stages.base import ModelNode
from wsod.stages.inputs import Job


class WindowTable:
    """Precomputed sliding windows.

    Args:
        alpha: The IoU of adjacent windows.
        long_side: The long side of every canvas in `windows_by_size`, in pixels.
        windows_by_size: (N, 4) int32 xyxy windows, by the canvas's (width, height).
    """

    def __init__(self, alpha: float, long_side: int, windows_by_size: Mapping[Size, np.ndarray]) -> None:
        self.alpha = alpha
        self._long_side = long_side
        self._windows_by_size = windows_by_size

    def get_windows(self, canvas: Size) -> np.ndarray:
        """Return (N, 4) int32 xyxy windows for `canvas`, rescaled if its long side is not the table's."""
        stored_canvas = canvas_size(canvas, self._long_side)
        windows = self._windows_by_size[stored_canvas]
        if stored_canvas == canvas:
            return windows
        return rescale(windows, stored_canvas, canvas).round().astype(np.int32)


class Windows(ModelNode[WindowTable]):
    """P⁰: sliding windows for every canvas, the resized image on which edges are computed."""

    output_type = "windows"

    size: CanvasSide = 512
    """The long side of the canvas, in pixels."""
    alpha: Annotated[float, Field(ge=0.1, le=0.85)] = 0.65
    """The IoU of adjacent windows, which determines the step in position, scale and aspect ratio."""
    min_area: Annotated[int, Field(ge=100)] = 1000
    """The minimum area of a window, in canvas pixels."""
    max_aspect: Annotated[float, Field(ge=1, le=10)] = 3
    """The maximum ratio of a window's long side to its short side."""

    def build(self, job: Job, directory: Path) -> None:
        from wsod.artifacts.box_tables import write_windows
        from wsod.kernels.windows import sliding_windows

        short_sides = range(CANVAS_STEP, self.size + 1, CANVAS_STEP)
        landscape_sizes = {(self.size, side) for side in short_sides}
        portrait_sizes = {(side, self.size) for side in short_sides}
        canvases = sorted(landscape_sizes | portrait_sizes)
        options = self.model_dump(include={"alpha", "min_area", "max_aspect"})
        write_windows(directory, ((canvas, sliding_windows(*canvas, **options)) for canvas in canvases))

    def load(self, directory: Path, device: Device) -> WindowTable:
        from wsod.artifacts.box_tables import WindowReader

        return WindowTable(self.alpha, self.size, WindowReader(directory))
