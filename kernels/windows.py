"""The sliding windows (P⁰) from which Edge Boxes starts."""

import math

import numpy as np

from wsod.kernels.checks import check_float, check_integer
from wsod.kernels.compilation import cpu_kernel

MIN_STRIDE = 2


def compute_stride_ratio(alpha: float) -> float:
    """Return the fraction of its side by which a box can shift and keep an IoU of `alpha` with itself."""
    alpha = check_float("alpha", alpha, 0, 1, exclusive=True)
    return (1 - alpha) / (1 + alpha)


def sliding_windows(
    width: int, height: int, *, alpha: float = 0.65, min_area: float = 1000, max_aspect: float = 3.0
) -> np.ndarray:
    """Generate the windows that Edge Boxes scores.

    Args:
        width: The image's width, in pixels.
        height: The image's height, in pixels.
        alpha: The approximate IoU of windows that are adjacent in position, scale or aspect ratio.
        min_area: The minimum area of a window, in pixels.
        max_aspect: The maximum ratio of a window's sides.

    Returns:
        (N, 4) distinct int32 xyxy windows. There are none if the image is too small.
    """
    width = check_integer("width", width, 0)
    height = check_integer("height", height, 0)
    min_area = check_float("min_area", min_area, 1)
    max_aspect = check_float("max_aspect", max_aspect, 1)
    ratio = compute_stride_ratio(alpha)
    sizes = np.array(_list_window_sizes(width, height, alpha, min_area, max_aspect), np.int64).reshape(-1, 2)
    slack = np.array([width, height]) - sizes
    steps = np.ceil(slack / np.maximum(MIN_STRIDE, np.floor(sizes * ratio))).astype(np.int64)
    windows = np.empty(((steps + 1).prod(axis=1).sum(), 4), np.int32)
    _fill_windows(sizes, slack, steps, windows)
    return windows


def _list_window_sizes(
    width: int, height: int, alpha: float, min_area: float, max_aspect: float
) -> list[tuple[int, int]]:
    """Return each window's width and height, clipped to the image's, smallest first."""
    # Two boxes of one area whose aspects differ by this factor overlap by IoU alpha.
    aspect_step = ((1 + alpha) / (2 * alpha)) ** 2
    # The steps are adjusted to end at max_aspect, so that the narrowest objects get windows too.
    aspects = np.geomspace(1, max_aspect, 1 + round(math.log(max_aspect, aspect_step))).tolist()
    sizes: dict[tuple[int, int], None] = {}
    area = min_area
    while area * alpha < max(width, height) ** 2:
        for aspect in aspects:
            short = math.ceil(math.sqrt(area / aspect))
            long = min(math.ceil(math.sqrt(area * aspect)), int(short * max_aspect))
            for window_width, window_height in ((long, short), (short, long)):
                window_width = min(window_width, width)
                window_height = min(window_height, height)
                if window_width * window_height >= min_area and max(
                    window_width, window_height
                ) <= max_aspect * min(window_width, window_height):
                    sizes[window_width, window_height] = None
        area /= alpha
    return list(sizes)


@cpu_kernel
def _fill_windows(sizes: np.ndarray, slack: np.ndarray, steps: np.ndarray, windows: np.ndarray) -> None:
    """Fill `windows` with each of `sizes` at even `steps` across its `slack`, from border to border."""
    index = 0
    for size in range(len(sizes)):
        lefts = [step * slack[size, 0] // max(steps[size, 0], 1) for step in range(steps[size, 0] + 1)]
        for step in range(steps[size, 1] + 1):
            top = step * slack[size, 1] // max(steps[size, 1], 1)
            for left in lefts:
                windows[index, 0] = left
                windows[index, 2] = left + sizes[size, 0]
                windows[index, 1] = top
                windows[index, 3] = top + sizes[size, 1]
                index += 1
