import numpy as np
import pytest

from wsod.geometry import area, iou
from wsod.kernels import sliding_windows


@pytest.mark.parametrize("size", [(512, 384), (33, 33), (600, 40), (97, 301)])
@pytest.mark.parametrize(
    "settings", [{}, {"alpha": 0.5, "min_area": 200, "max_aspect": 5}, {"max_aspect": 1}]
)
def test_windows_are_distinct_inside_the_image_and_within_the_limits(size, settings):
    windows = sliding_windows(*size, **settings)
    sides = windows[:, 2:] - windows[:, :2]
    assert windows.dtype == np.int32
    assert len(np.unique(windows, axis=0)) == len(windows) > 0
    assert windows.min(axis=0)[:2].tolist() == [0, 0]
    assert windows.max(axis=0)[2:].tolist() == list(size)
    assert area(windows).min() >= settings.get("min_area", 1000)
    assert (sides.max(axis=1) <= settings.get("max_aspect", 3) * sides.min(axis=1)).all()


@pytest.mark.parametrize("alpha", [0.5, 0.65, 0.75])
def test_every_box_in_range_has_a_window_near_it(alpha):
    random = np.random.default_rng(0)
    sides = random.uniform(45, 100, (100, 1)) * random.uniform(0.75, 1.4, (100, 2))
    corners = random.random((100, 2)) * ([200, 150] - sides)
    best = iou(np.hstack([corners, corners + sides]), sliding_windows(200, 150, alpha=alpha)).max(axis=1)
    assert best.min() > alpha - 0.1
    assert best.mean() > alpha


def test_windows_include_the_full_image_and_extreme_aspects():
    windows = sliding_windows(512, 384)
    aspects = (windows[:, 2] - windows[:, 0]) / (windows[:, 3] - windows[:, 1])
    assert [0, 0, 512, 384] in windows.tolist()
    assert (aspects.min(), aspects.max()) == (1 / 3, 3)


@pytest.mark.parametrize("size", [(0, 0), (31, 31), (1, 5000), (0, 100)])
def test_tiny_image_has_no_windows(size):
    assert sliding_windows(*size).shape == (0, 4)


@pytest.mark.parametrize(
    "name, value",
    [("width", -1), ("height", 9.5), ("alpha", 1), ("alpha", 0), ("min_area", 0), ("max_aspect", np.nan)],
)
def test_sliding_windows_names_an_invalid_setting(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        sliding_windows(**{"width": 64, "height": 64, name: value})
