"""Compare the CPU time of prediction on one thread with the part of it that the networks take.

    python -m benchmarks.predict RUN...

The images are a run's first test images: as they are, and upscaled to 12-megapixel JPEGs with sensor-like
noise, without tiling. The first image is excluded, and so is loading the model, which the last table times.
"""

import os

os.environ |= {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}  # before the libraries read them

import math
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image
from torch import nn

from benchmarks.run_results import get_split_image_ids
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timed_runs import WSOD_COMMAND, time_command
from wsod import Detector, Run, predict
from wsod.geometry import scaled_size
from wsod.nn.backbones import Backbone

IMAGE_COUNT = 8
LARGE_IMAGE_COUNT = 3
LARGE_PIXEL_COUNT = 12_000_000
NOISE_AMPLITUDE = 12


def measure_cpu_seconds(function: Callable[[], object]) -> tuple[float, float]:
    """Return the CPU seconds of `function`, and those of its outermost calls of torch modules."""
    network_seconds = 0.0
    depth = 0

    def wrap_method(method: Callable) -> Callable:
        def call_timed(*arguments: object, **options: object) -> object:
            nonlocal depth, network_seconds
            start_time = time.thread_time()
            depth += 1
            result = method(*arguments, **options)
            depth -= 1
            if depth == 0:
                network_seconds += time.thread_time() - start_time
            return result

        return call_timed

    with (
        patch.object(nn.Module, "__call__", wrap_method(nn.Module.__call__)),
        patch.object(Backbone, "forward_batch", wrap_method(Backbone.forward_batch)),
    ):
        start_time = time.process_time()
        function()
        return time.process_time() - start_time, network_seconds


def write_large_image(image: Image.Image, path: Path) -> Path:
    """Upscale `image` to LARGE_PIXEL_COUNT, add noise, and save it as a JPEG at `path`."""
    size = scaled_size(image.size, math.sqrt(LARGE_PIXEL_COUNT / math.prod(image.size)), 1)
    pixels = np.array(image.resize(size)).clip(max=255 - NOISE_AMPLITUDE)
    pixels += np.random.default_rng(0).integers(NOISE_AMPLITUDE, size=(*pixels.shape[:2], 1), dtype=np.uint8)
    Image.fromarray(pixels).save(path, quality=92)
    return path


def print_image_times(run: Run, temp_directory: Path) -> None:
    image_ids = get_split_image_ids(run, "test")[:IMAGE_COUNT]
    paths = [Path(path) for path in run.images.loc[image_ids, "path"]]
    large_paths = [
        write_large_image(run.image(image_id), temp_directory / f"{index}.jpg")
        for index, image_id in enumerate(image_ids[:LARGE_IMAGE_COUNT])
    ]
    detector = Detector.load(run.directory / "model", "cpu")
    detector(paths[0])

    def run_command(sources: Sequence[Path]) -> None:
        with patch.object(Detector, "load", return_value=detector):
            predict(run.directory / "model", sources, to=temp_directory / "boxes.csv", tile=0)

    cases = [
        ("`Detector`", "Original", partial(detector, tile=0), paths),
        ("`wsod predict`", "Original", run_command, paths),
        ("`wsod predict`", "12 megapixels", run_command, large_paths),
    ]
    run_command(paths[:1])
    for interface, size, function, sources in cases:
        seconds, network_seconds = measure_cpu_seconds(partial(function, sources))
        milliseconds = [format_milliseconds(value / len(sources)) for value in (network_seconds, seconds)]
        print_row(get_run_name(run), interface, size, *milliseconds, f"{seconds / network_seconds:.2f}")


def get_run_name(run: Run) -> str:
    return f"{run.directory.parent.name}, `{Path(run.config['preset']).stem}`"


def measure_command_cpu_seconds(*command: object) -> float:
    def get_children_seconds() -> float:
        cpu_times = psutil.Process().cpu_times()
        return cpu_times.children_user + cpu_times.children_system

    start_seconds = get_children_seconds()
    time_command(*command)
    return get_children_seconds() - start_seconds


def main(*run_directories: str) -> None:
    runs = [Run(directory) for directory in run_directories]
    with tempfile.TemporaryDirectory() as temp_directory:
        print_header("Each further image", "Model", "Interface", "Images", "Networks, ms", "All, ms", "Ratio")
        for run in runs:
            print_image_times(run, Path(temp_directory))

        arguments = [runs[0].directory / "model", runs[0].images["path"].iloc[0], "--tile", 0]
        arguments += ["--to", Path(temp_directory, "boxes.csv")]
        commands = {
            f"`wsod predict` of one image, with {get_run_name(runs[0])}": [
                *WSOD_COMMAND,
                "predict",
                *arguments,
            ],
            "`import torch, timm`": [sys.executable, "-c", "import torch, timm"],
        }
        print_header("Start-up", "Command", "CPU seconds")
        for name, command in commands.items():
            print_row(name, f"{measure_command_cpu_seconds(*command):.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
