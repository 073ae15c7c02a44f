"""Turn a blurry response, such as a network's mean activation, into thin oriented edges."""

import math

import numpy as np
from numpy.typing import ArrayLike

from wsod.kernels.checks import check_finite_array, check_float, check_integer
from wsod.kernels.compilation import cpu_kernel

# A response that varies by less than this fraction of its magnitude is flat, up to rounding.
FLATNESS_TOLERANCE = 1e-5


def thin_edges(
    response: ArrayLike,
    *,
    normal_sigma: float = 2.5,
    background_sigma: float = 5.0,
    margin: int = 3,
    saturation: float = 0.99,
    contrast: float = 1.25,
) -> tuple[np.ndarray, np.ndarray]:
    """Thin edges in 0..1 and the angle of their normals in [0, π): float32 maps of the response's shape.

    An edge is a ridge of the response, and its strength is the ridge's height above its surroundings. The
    response's scale and offset do not matter. The defaults suit VGG16 on an image 512 pixels long.

    Args:
        response: (H, W), high along contours.
        normal_sigma: the blur, in pixels, before the direction of a ridge is measured.
        background_sigma: the blur that gives a ridge's surroundings.
        margin: pixels along the border that hold no edge, since a network's padding makes ridges there.
        saturation: the quantile of the ridges' heights that becomes strength 1.
        contrast: exponent of the strengths; higher suppresses texture.
    """
    response = check_finite_array("response", response, ("H", "W"))
    normal_sigma = check_float("normal_sigma", normal_sigma, 0, exclusive=True)
    background_sigma = check_float("background_sigma", background_sigma, 0, exclusive=True)
    margin = check_integer("margin", margin, 0)
    saturation = check_float("saturation", saturation, 0, 1)
    contrast = check_float("contrast", contrast, 0, exclusive=True)

    edges = np.zeros_like(response)
    low, high = (float(response.min()), float(response.max())) if response.size else (0.0, 0.0)
    if high - low <= FLATNESS_TOLERANCE * max(abs(low), abs(high)):
        return edges, np.zeros_like(response)
    response = ((response.astype(np.float64) - low) / (high - low)).astype(np.float32)
    orientation = _compute_ridge_normals(_apply_gaussian_blur(response, normal_sigma))
    prominence = response - _apply_gaussian_blur(response, background_sigma)
    ridge_pixels = _find_ridge_pixels(response, prominence, np.cos(orientation), np.sin(orientation), margin)
    if len(ridge_pixels):
        heights = prominence.ravel()[ridge_pixels]
        edges.ravel()[ridge_pixels] = np.minimum(heights / np.quantile(heights, saturation), 1) ** contrast
    return edges, orientation


def _apply_gaussian_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Blur `image` by `sigma` pixels, with mirrored borders."""
    radius = math.ceil(3 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return _convolve_separable(
        np.pad(image, radius, mode="symmetric"), (taps / taps.sum()).astype(np.float32)
    )


@cpu_kernel
def _convolve_separable(padded: np.ndarray, taps: np.ndarray) -> np.ndarray:
    height = padded.shape[0] - len(taps) + 1
    width = padded.shape[1] - len(taps) + 1
    result = np.zeros((height, width), np.float32)
    line = np.empty(padded.shape[1], np.float32)
    for y in range(height):
        line[:] = 0
        for tap in range(len(taps)):
            weight = taps[tap]
            for x in range(len(line)):
                line[x] += weight * padded[y + tap, x]
        for tap in range(len(taps)):
            weight = taps[tap]
            for x in range(width):
                result[y, x] += weight * line[np.uint64(x + tap)]
    return result


def _compute_ridge_normals(image: np.ndarray) -> np.ndarray:
    """Return the angle of the most negative curvature at each pixel of `image`."""
    padded = np.pad(image, 1, mode="edge")
    xx = padded[1:-1, 2:] + padded[1:-1, :-2] - 2 * image
    yy = padded[2:, 1:-1] + padded[:-2, 1:-1] - 2 * image
    xy = (padded[2:, 2:] + padded[:-2, :-2] - padded[2:, :-2] - padded[:-2, 2:]) / 4
    # The Hessian's larger eigenvalue belongs to the direction along the ridge; the normal is across it.
    angle = np.arctan2(2 * xy, xx - yy) / 2 + np.float32(math.pi / 2)
    return np.where((angle > 0) & (angle < np.float32(math.pi)), angle, np.float32(0))


@cpu_kernel
def _sample_bilinear(image: np.ndarray, x: float, y: float) -> float:
    """Interpolate `image` at (`x`, `y`), with replicated borders."""
    x = min(max(x, 0.0), image.shape[1] - 1.0)
    y = min(max(y, 0.0), image.shape[0] - 1.0)
    left = int(x)
    top = int(y)
    right = min(left + 1, image.shape[1] - 1)
    bottom = min(top + 1, image.shape[0] - 1)
    upper = image[top, left] + (x - left) * (image[top, right] - image[top, left])
    lower = image[bottom, left] + (x - left) * (image[bottom, right] - image[bottom, left])
    return upper + (y - top) * (lower - upper)


@cpu_kernel
def _find_ridge_pixels(
    image: np.ndarray, prominence: np.ndarray, normal_x: np.ndarray, normal_y: np.ndarray, margin: int
) -> np.ndarray:
    """Return the flat positions of the maxima of `image` along (`normal_x`, `normal_y`).

    They must have a positive `prominence`, and lie at least `margin` pixels from the border.
    """
    height, width = image.shape
    ridge_pixels = np.empty(image.size + 1, np.int64)
    count = 0
    for y in range(margin, height - margin):
        for x in range(margin, width - margin):
            if prominence[y, x] > FLATNESS_TOLERANCE:
                dx = normal_x[y, x]
                dy = normal_y[y, x]
                if dx + dy < 0:  # Normals of 0 and almost π must agree on which side is ahead.
                    dx = -dx
                    dy = -dy
                ahead = _sample_bilinear(image, x + dx, y + dy)
                behind = _sample_bilinear(image, x - dx, y - dy)
                ridge_pixels[count] = y * width + x
                # Strict on one side only, so that a ridge two pixels wide keeps one of them.
                count += (image[y, x] >= ahead) & (image[y, x] > behind)
    return ridge_pixels[:count]
