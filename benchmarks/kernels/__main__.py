"""Time the CPU kernels against OpenCV and torchvision on real edge maps, and check that the outputs agree.

    python -m benchmarks.kernels VOC [--images 32]

The edge maps are VGG16's, of VOC's test images, and the two largest are mosaics of them. Times on one thread
are CPU time. Recall is of 10,000 proposals, at IoU 0.5 / 0.7.
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numba
import numpy as np
import torch
import torchvision

from benchmarks.kernels.comparison import Comparison, exit_on_disagreement
from benchmarks.kernels.images import BenchmarkImages, Scene, make_mosaic
from benchmarks.kernels.peers import compute_recall, run_opencv_edge_boxes
from benchmarks.tables import print_header, print_row
from wsod.kernels import edge_boxes, edge_boxes_batch, nms, roi_max_pool

# Box count and IoU threshold.
NMS_CASES = [(100, 0.75), (1000, 0.75), (10_000, 0.3), (10_000, 0.75), (10_000, 0.9), (100_000, 0.3)]
# Box count and output size.
POOLING_CASES = [(100, 3), (10_000, 3), (2000, 7)]
FEATURE_STRIDE = 8
FEATURE_CHANNELS = 512
# The two Edge Boxes searches start from different windows, so their boxes are close but rarely equal.
TOP_BOX_COUNT = 100
AGREEMENT_IOU = 0.8
MIN_AGREEMENT_PERCENT = 80

STARTUP_SCRIPT = """
import time, numba, numpy
start = time.process_time()
from wsod.kernels import edge_boxes, roi_max_pool, thin_edges
boxes, _ = edge_boxes(*thin_edges(numpy.random.default_rng(0).random((64, 64))))
roi_max_pool(numpy.ones((16, 16, 8)), boxes, 3, 0.25)
print(time.process_time() - start)
"""


def benchmark_edge_boxes(comparison: Comparison, batches: Sequence[Sequence[Scene]]) -> None:
    recall_columns = ["Baseline recall", "wsod recall", f"Baseline's top {TOP_BOX_COUNT} matched"]
    columns = ["Long side", "Maps", "Objects", *comparison.time_columns, *recall_columns]
    print_header("Edge Boxes, per edge map", *columns)
    for scenes in batches:
        edges, orientations, ground_truth = zip(*scenes, strict=True)
        expected, actual, cells = comparison.compare_timings(
            partial(_run_opencv_batch, scenes), partial(edge_boxes_batch, edges, orientations), len(scenes)
        )
        baseline_boxes = [boxes for boxes, _ in expected]
        wsod_boxes = [boxes for boxes, _ in actual]
        recalls = [_format_recalls(ground_truth, proposals) for proposals in (baseline_boxes, wsod_boxes)]
        top_baseline_boxes = [boxes[:TOP_BOX_COUNT] for boxes in baseline_boxes]
        agreement = compute_recall(top_baseline_boxes, wsod_boxes, AGREEMENT_IOU)
        long_side = max(edges[0].shape)
        comparison.record_agreement(agreement >= MIN_AGREEMENT_PERCENT, f"Edge Boxes at {long_side} pixels")
        object_count = sum(map(len, ground_truth))
        print_row(f"{long_side:,}", len(scenes), object_count, *cells, *recalls, f"{agreement:.1f}%")


def benchmark_nms(comparison: Comparison, scene: Scene, large_scene: Scene) -> None:
    """Run `comparison` on the unsuppressed proposals of `scene`, or of `large_scene` if those are too few."""
    print_header("NMS", "Boxes", "IoU", "Kept", *comparison.time_columns, "Identical")
    small_pool = edge_boxes(scene.edges, scene.orientation, nms_iou=1, max_boxes=100_000)
    large_pool = edge_boxes(large_scene.edges, large_scene.orientation, nms_iou=1, max_boxes=100_000)
    for box_count, iou_threshold in NMS_CASES:
        pool = small_pool if box_count <= len(small_pool[0]) else large_pool
        boxes, scores = _sample_boxes(box_count, *pool)
        expected, actual, cells = comparison.compare_timings(
            partial(torchvision.ops.nms, torch.from_numpy(boxes), torch.from_numpy(scores), iou_threshold),
            partial(nms, boxes, scores, iou_threshold),
        )
        case = f"NMS of {box_count} boxes at IoU {iou_threshold}"
        agreement = comparison.record_agreement(np.array_equal(expected, actual), case)
        print_row(f"{len(boxes):,}", iou_threshold, f"{len(actual):,}", *cells, agreement)


def benchmark_roi_pooling(comparison: Comparison, scene: Scene) -> None:
    height, width = (side // FEATURE_STRIDE for side in scene.edges.shape)
    title = f"RoI max pooling of a {width}×{height}×{FEATURE_CHANNELS} map"
    print_header(title, "Boxes", "Bins", *comparison.time_columns, "Identical")
    features = np.random.default_rng(0).standard_normal((height, width, FEATURE_CHANNELS), np.float32)
    channels_first = torch.from_numpy(features).permute(2, 0, 1)[None].contiguous()
    proposals = edge_boxes(scene.edges, scene.orientation)
    scale = 1 / FEATURE_STRIDE
    for box_count, output_size in POOLING_CASES:
        boxes, _ = _sample_boxes(box_count, *proposals)
        expected, actual, cells = comparison.compare_timings(
            partial(torchvision.ops.roi_pool, channels_first, [torch.from_numpy(boxes)], output_size, scale),
            partial(roi_max_pool, features, boxes, output_size, scale),
        )
        case = f"RoI pooling of {box_count} boxes to size {output_size}"
        agreement = comparison.record_agreement(np.array_equal(expected.permute(0, 2, 3, 1), actual), case)
        print_row(f"{len(boxes):,}", f"{output_size}×{output_size}", *cells, agreement)


def _run_opencv_batch(scenes: Sequence[Scene]) -> list[tuple[np.ndarray, np.ndarray]]:
    return [run_opencv_edge_boxes(scene.edges, scene.orientation) for scene in scenes]


def _format_recalls(ground_truth: Sequence[np.ndarray], proposals: Sequence[np.ndarray]) -> str:
    return " / ".join(f"{compute_recall(ground_truth, proposals, iou):.1f}" for iou in (0.5, 0.7))


def _sample_boxes(count: int, boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    indices = np.random.default_rng(0).permutation(len(boxes))[:count]
    return boxes[indices], scores[indices]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a VOC directory, whose test split supplies the images")
    parser.add_argument("--images", type=int, default=32, help="images per size (default: 32)")
    arguments = parser.parse_args()
    if arguments.images < 1:
        parser.error("--images must be at least 1")

    images = BenchmarkImages(arguments.data)
    small_scenes = images.compute_scenes(arguments.images, 192)
    scenes = images.compute_scenes(arguments.images, 512)
    mosaic_2x2 = make_mosaic(scenes, 2)
    mosaic_4x4 = make_mosaic(scenes, 4)
    cv2.setNumThreads(1)
    versions = (f"{library.__name__} {library.__version__}" for library in (numba, cv2, torchvision))
    print(f"The versions are {', '.join(versions)}.")

    multi_threaded = Comparison(min(2, numba.config.NUMBA_NUM_THREADS))
    single_threaded = Comparison(1)
    benchmark_edge_boxes(multi_threaded, [small_scenes, scenes, [mosaic_2x2], [mosaic_4x4]])
    benchmark_nms(single_threaded, scenes[0], mosaic_4x4)
    benchmark_roi_pooling(multi_threaded, make_mosaic(scenes, 1))
    seconds = min(float(subprocess.check_output([sys.executable, "-c", STARTUP_SCRIPT])) for _ in range(2))
    print(f"\nAfter importing Numba, loading and calling each cached kernel takes {seconds:.2f} CPU seconds.")
    exit_on_disagreement(multi_threaded, single_threaded)


if __name__ == "__main__":
    main()
