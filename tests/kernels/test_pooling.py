import numpy as np
import pytest
import torch
import torchvision

from wsod.kernels import roi_max_pool


def torchvision_pool(features, boxes, size, scale):
    channels_first = torch.from_numpy(features).permute(2, 0, 1)[None]
    return torchvision.ops.roi_pool(channels_first, [torch.from_numpy(boxes)], size, scale).permute(
        0, 2, 3, 1
    )


def random_case(shape, count, scale):
    """Boxes on a grid of half cells, where rounding decides: some empty or inverted, some off the map."""
    random = np.random.default_rng(count)
    reach = 2 * max(shape[:2])
    boxes = random.integers(-reach // 4, reach + reach // 4, (count, 2, 2)) / 2 / scale
    boxes[count // 10 :].sort(axis=1)
    return random.standard_normal(shape, np.float32) - 1, boxes.reshape(-1, 4).astype(np.float32)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 40, 5), (48, 64, 19), (130, 100, 2)])
@pytest.mark.parametrize("count", [1, 30, 1500])
@pytest.mark.parametrize("size, scale", [(1, 1.0), (3, 1 / 8), (7, 1 / 14)])
def test_roi_max_pool_matches_torchvision(shape, count, size, scale):
    features, boxes = random_case(shape, count, scale)
    pooled = roi_max_pool(features, boxes, size, scale)
    assert pooled.dtype == np.float32 and np.array_equal(
        pooled, torchvision_pool(features, boxes, size, scale)
    )


def test_roi_max_pool_matches_a_worked_example():
    features = np.arange(16).reshape(4, 4, 1)
    assert roi_max_pool(features, [[0, 0, 6, 6]], 2, 0.5)[0, :, :, 0].tolist() == [[5, 7], [13, 15]]


@pytest.mark.parametrize("threads", [1, 3])
def test_roi_max_pool_does_not_depend_on_the_task_size(threads, use_threads):
    features, boxes = random_case((48, 64, 400), 900, 1 / 8)
    use_threads(threads)
    assert np.array_equal(
        roi_max_pool(features, boxes, 3, 1 / 8), torchvision_pool(features, boxes, 3, 1 / 8)
    )


@pytest.mark.parametrize("shape, count", [((4, 4, 2), 0), ((0, 4, 2), 1), ((4, 0, 2), 1), ((4, 4, 0), 1)])
def test_roi_max_pool_accepts_empty_inputs(shape, count):
    pooled = roi_max_pool(np.ones(shape), np.tile([0, 0, 3, 3], (count, 1)), 3, 1)
    assert pooled.shape == (count, 3, 3, shape[2])
    assert not pooled.any()


@pytest.mark.parametrize(
    "name, value",
    [
        ("features", np.ones((4, 4))),
        ("features", np.full((4, 4, 2), np.nan)),
        ("boxes", np.ones((1, 5))),
        ("boxes", [[0, 0, np.nan, 1]]),
        ("boxes", [[0, 0, 1e30, 1]]),
        ("size", 0),
        ("size", (3, 3)),
        ("scale", 0),
        ("scale", 1e300),
    ],
)
def test_roi_max_pool_names_invalid_input(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        roi_max_pool(
            **{"features": np.ones((4, 4, 2)), "boxes": [[0, 0, 2, 2]], "size": 2, "scale": 1, name: value}
        )
