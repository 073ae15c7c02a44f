"""Arrays in, arrays out: the compiled steps of the pipeline, which need NumPy and Numba alone.

Boxes are continuous (x1, y1, x2, y2). Each name loads on first use, so importing one kernel loads no other.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wsod.kernels.devices import cuda_problem
    from wsod.kernels.pooling import roi_max_pool
    from wsod.kernels.proposals import edge_boxes, edge_boxes_batch
    from wsod.kernels.suppression import nms
    from wsod.kernels.thinning import thin_edges
    from wsod.kernels.windows import sliding_windows

__all__ = [
    "cuda_problem",
    "edge_boxes",
    "edge_boxes_batch",
    "nms",
    "roi_max_pool",
    "sliding_windows",
    "thin_edges",
]

_LAZY_MODULES = {
    "cuda_problem": "devices",
    "edge_boxes": "proposals",
    "edge_boxes_batch": "proposals",
    "nms": "suppression",
    "roi_max_pool": "pooling",
    "sliding_windows": "windows",
    "thin_edges": "thinning",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
