"""Compare the GPU kernels with the CPU's, on inputs small enough for the simulator."""

from unittest.mock import patch

import numpy as np
import pytest

from benchmarks.kernels.scenes import make_clustered_boxes, make_outline_scene
from wsod.kernels import edge_boxes_batch, nms, sliding_windows
from wsod.kernels.devices import is_device_array
from wsod.kernels.gpu_backend import GpuBackend


def check_edge_boxes():
    maps = [make_outline_scene(100, 80, 0)[:2], np.zeros((2, 40, 40)), make_outline_scene(70, 90, 1)[:2]]
    edges, orientations = zip(*maps, strict=True)
    windows = [sliding_windows(*edge_map.shape[::-1], min_area=400)[::-7] for edge_map in edges]
    settings = {"min_score": 0, "max_boxes": 25}
    # The small capacity makes searches overflow, and the small count prunes windows.
    with (
        patch("wsod.kernels.affinities.INITIAL_PATH_CAPACITY", 4),
        patch("wsod.kernels.proposals.MIN_REFINED_WINDOWS", 0),
    ):
        expected = edge_boxes_batch(edges, orientations, windows, **settings)
        results = edge_boxes_batch(edges, orientations, windows, **settings, device="cuda")
    assert [len(scores) > 15 for _, scores in expected] == [True, False, True]
    assert not is_device_array(results[0][0])
    np.testing.assert_equal(results, expected)
    assert edge_boxes_batch(edges[1:2], orientations[1:2], device="cuda")[0][0].shape == (0, 4)
    assert edge_boxes_batch([], [], device="cuda") == []


def check_device_arrays(launches=None):
    """Stacked device arrays give device arrays, in as many `launches` for three maps as for one."""
    xp = GpuBackend().xp
    edges, orientation, _ = make_outline_scene(48, 44, 2)
    [expected] = edge_boxes_batch([edges], [orientation], min_score=0)
    assert len(expected[0]) > 3
    launch_counts = []
    for batch_size in (1, 3):
        stacks = [xp.asarray(np.stack([values] * batch_size)) for values in (edges, orientation)]
        boxes, scores = edge_boxes_batch(*stacks, min_score=0, device="cuda")[-1]
        np.testing.assert_equal((boxes.get(), scores.get()), expected)
        launch_counts.append(len(launches or ()))
    assert launch_counts[1] == 2 * launch_counts[0]
    np.testing.assert_equal(nms(boxes, scores, 0.7, device="cuda").get(), nms(*expected, 0.7))


def check_nms():
    random = np.random.default_rng(0)
    grid = np.sort(random.integers(5, size=(40, 2, 2)), axis=1).reshape(-1, 4).astype(np.float32)
    # Each box of the chain depends on the one before, across words and segments.
    chain = np.arange(200, dtype=np.float32)[:, None] * np.float32([3, 0, 3, 0]) + np.float32([0, 0, 10, 10])
    boxes, scores = make_clustered_boxes(200, 0)
    cases = [
        (boxes, scores, 0.7, None),
        (boxes.astype(float), scores, 0.8, 70),
        (boxes[:0], scores[:0], 0.5, None),
        (grid, np.ones(40), 0, None),
        (grid, np.ones(40), 0.5, None),
        (chain, np.arange(200), 0.5, None),
    ]
    with patch("wsod.kernels.gpu_suppression.MAX_MASK_BYTES", 128**2 // 8):
        for *arguments, limit in cases:
            np.testing.assert_equal(nms(*arguments, limit=limit, device="cuda"), nms(*arguments, limit=limit))
    for box, score, message in [
        ([5, 0, 1, 1], 1, "x1 <= x2"),
        ([0, 0, 1, 1], np.nan, "^scores must be finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            nms([box], [score], 0.5, device="cuda")


def run_in_simulator(case):
    from tests.kernels.mock_cupy import install_mock_cupy

    launches = install_mock_cupy()
    # The simulator polls its threads, so small blocks are much faster.
    with patch("wsod.kernels.gpu_suppression.THREADS_PER_SET", 128):
        globals()[case](*([launches] if case == "check_device_arrays" else []))
