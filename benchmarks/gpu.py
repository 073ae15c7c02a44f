"""Time the GPU kernels: Edge Boxes against the CPU kernels on all cores, and NMS against torchvision's.

    python -m benchmarks.gpu

The edge maps and boxes are synthetic. GPU times run from device arrays to device arrays, except in the column
that includes the copies from and to the host. Each result is compared with the CPU kernel's.
"""

import sys
from collections.abc import Callable
from functools import partial

import numba
import numpy as np

from benchmarks.kernels.scenes import make_clustered_boxes, make_outline_scene
from benchmarks.tables import format_check, format_milliseconds, format_speedup, print_header, print_row
from benchmarks.timing import time_call
from wsod.kernels import cuda_problem, edge_boxes_batch, nms
from wsod.kernels.gpu_backend import GpuBackend, cuda
from wsod.kernels.threads import get_thread_count, map_threads

# The simulator checks small cases, and its times mean nothing.
IS_SIMULATED = bool(numba.config.ENABLE_CUDASIM)
# Width, height and batch size.
BATCHES = [(512, 384, 64), (512, 384, 16), (512, 384, 1), (192, 160, 64), (2048, 1536, 4)]
# Box count and IoU threshold.
NMS_CASES = [(10_000, 0.3), (10_000, 0.75), (10_000, 0.9), (1000, 0.75), (100_000, 0.75)]
if IS_SIMULATED:
    BATCHES = [(44, 40, 2)]
    NMS_CASES = [(30, 0.75)]


def time_on_gpu(function: Callable[[], object]) -> float:
    def call_and_synchronize() -> None:
        function()
        cuda.synchronize()

    call_and_synchronize()  # compiles
    return time_call(call_and_synchronize)[1]


def benchmark_edge_boxes(backend: GpuBackend) -> bool:
    """Print a table of timings, and return whether the proposals of `backend` equal the CPU's."""
    time_columns = [f"CPU on {get_thread_count()} threads, ms", "GPU, ms", "Speedup", "With copies, ms"]
    print_header("Edge Boxes, per edge map", "Map", "Batch", "Identical", *time_columns)
    all_identical = True
    for width, height, batch_size in BATCHES:
        scenes = map_threads(partial(make_outline_scene, width, height), range(batch_size))
        maps = [np.stack([scene[index] for scene in scenes]) for index in range(2)]
        run_on_cpu = partial(edge_boxes_batch, *maps)
        run_with_copies = partial(edge_boxes_batch, *maps, device="cuda")
        run_on_gpu = partial(edge_boxes_batch, *map(backend.xp.asarray, maps), device="cuda")
        is_identical = all(
            np.array_equal(expected, backend.to_host(actual))
            for cpu_arrays, gpu_arrays in zip(run_on_cpu(), run_on_gpu(), strict=True)
            for expected, actual in zip(cpu_arrays, gpu_arrays, strict=True)
        )
        all_identical &= is_identical
        cells = ["simulated"] * len(time_columns)
        if not IS_SIMULATED:
            cpu_seconds = time_call(run_on_cpu)[1] / batch_size
            gpu_seconds = time_on_gpu(run_on_gpu) / batch_size
            copy_seconds = time_on_gpu(run_with_copies) / batch_size
            cells = [*format_timings(cpu_seconds, gpu_seconds), format_milliseconds(copy_seconds)]
        print_row(f"{width} × {height}", batch_size, format_check(is_identical), *cells)
    return all_identical


def benchmark_nms(backend: GpuBackend) -> bool:
    """Print a table of timings, and return whether `backend` keeps the same boxes as the CPU."""
    time_columns = ["torchvision on the GPU, ms", "GPU, ms", "Speedup", "CPU on one thread, ms"]
    print_header("NMS", "Boxes", "IoU", "Identical", *time_columns)
    all_identical = True
    for box_count, iou_threshold in NMS_CASES:
        arrays = make_clustered_boxes(box_count, seed=box_count)
        run_on_cpu = partial(nms, *arrays, iou_threshold)
        run_on_gpu = partial(nms, *map(backend.xp.asarray, arrays), iou_threshold, device="cuda")
        is_identical = np.array_equal(run_on_cpu(), backend.to_host(run_on_gpu()))
        all_identical &= is_identical
        cells = ["simulated"] * len(time_columns)
        if not IS_SIMULATED:
            timings = format_timings(time_torchvision_nms(*arrays, iou_threshold), time_on_gpu(run_on_gpu))
            cells = [*timings, format_milliseconds(time_call(run_on_cpu)[1])]
        print_row(f"{box_count:,}", iou_threshold, format_check(is_identical), *cells)
    return all_identical


def time_torchvision_nms(boxes: np.ndarray, scores: np.ndarray, iou_threshold: float) -> float:
    import torch
    import torchvision

    tensors = [torch.from_numpy(array).cuda() for array in (boxes, scores)]
    return time_on_gpu(partial(torchvision.ops.nms, *tensors, iou_threshold))


def format_timings(baseline_seconds: float, seconds: float) -> list[str]:
    return [*map(format_milliseconds, (baseline_seconds, seconds)), format_speedup(baseline_seconds, seconds)]


def main() -> None:
    if problem := cuda_problem():
        sys.exit(f"The GPU kernels cannot run: {problem}")
    backend = GpuBackend()
    if not IS_SIMULATED:
        print(f"The GPU is an {backend.xp.cuda.runtime.getDeviceProperties(0)['name'].decode()}.")
    if not all([benchmark_nms(backend), benchmark_edge_boxes(backend)]):
        sys.exit("The GPU's results differ from the CPU's.")


if __name__ == "__main__":
    main()
