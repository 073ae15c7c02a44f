"""Train an object detector from image tags."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wsod.api.checking import DatasetReport, check
    from wsod.api.cleaning import clean
    from wsod.api.comparing import compare, compare_presets
    from wsod.api.demo import make_demo
    from wsod.api.display import Metrics
    from wsod.api.drawing import draw
    from wsod.api.evaluation import evaluate
    from wsod.api.prediction import predict
    from wsod.api.run import Run
    from wsod.api.training import train
    from wsod.errors import WsodError
    from wsod.inference.predictor import Detector

# Git without symbolic links, as on Windows, checks out wsod/stages as a text file.
if Path(__file__).with_name("stages").is_file():
    __path__.append(str(Path(__file__).parents[1]))
# torch reads this on import, and then runs the operators that MPS lacks on the CPU.
if sys.platform == "darwin":
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")

__all__ = [
    "DatasetReport",
    "Detector",
    "Metrics",
    "Run",
    "WsodError",
    "check",
    "clean",
    "compare",
    "compare_presets",
    "draw",
    "evaluate",
    "make_demo",
    "predict",
    "train",
]
_LAZY_MODULES = {
    "DatasetReport": "wsod.api.checking",
    "Detector": "wsod.inference.predictor",
    "Metrics": "wsod.api.display",
    "Run": "wsod.api.run",
    "WsodError": "wsod.errors",
    "check": "wsod.api.checking",
    "clean": "wsod.api.cleaning",
    "compare": "wsod.api.comparing",
    "compare_presets": "wsod.api.comparing",
    "draw": "wsod.api.drawing",
    "evaluate": "wsod.api.evaluation",
    "make_demo": "wsod.api.demo",
    "predict": "wsod.api.prediction",
    "train": "wsod.api.training",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__", "kernels"]


def __getattr__(name: str) -> Any:
    """Import `name` on first use: planning and `wsod --help` must not wait for torch."""
    if name == "__version__":
        return import_module("importlib.metadata").version("wsod")
    if name == "kernels":
        return import_module("wsod.kernels")
    if name in _LAZY_MODULES:
        return getattr(import_module(_LAZY_MODULES[name]), name)
    raise AttributeError(f"module 'wsod' has no attribute {name!r}")
