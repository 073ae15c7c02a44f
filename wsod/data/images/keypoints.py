"""Decide whether two images show one scene, shifted, cropped, rotated or mirrored.

ORB keypoints propose a similarity transform by RANSAC. The aligned images must then correlate over their
whole overlap, which rejects the same object in front of another background.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg

from wsod.data.images.decoding import REDUCTIONS, load_image

DETECTION_SIDE = 320  # the long side at which keypoints are detected, in pixels
PREVIEW_SCALE = 0.5  # of that size, for the correlation
MAX_KEYPOINTS = 300  # with 200, a fifth of the matches between real photographs are lost
LEVEL_COUNT = 5  # of the image pyramid
FAST_THRESHOLD = 10
PATCH_SIZE = 19
MAX_HAMMING_DISTANCE = 64  # of 256 bits
RANSAC_ITERATIONS = 300
MIN_INLIERS = 10
INLIER_CELL_SIZE = 4  # inliers in one cell of this many preview pixels count once
MIN_OVERLAP = 0.25  # of each image's area
MIN_CORRELATION = 0.7
MIN_BAND_PASS_CORRELATION = 0.45
BAND_PASS_SIGMAS = (1, 5)  # in preview pixels


class Keypoints(NamedTuple):
    points: np.ndarray  # (N, 2) xy in pixels of `preview`
    descriptors: np.ndarray  # (N, 32) uint8
    preview: np.ndarray  # (H, W) uint8


class SceneFeatures:
    """The keypoints of the (H, W) uint8 `pixels` and of their mirror image, each detected on first use."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._pixels = pixels
        self._keypoints: dict[bool, Keypoints] = {}

    def get_keypoints(self, mirrored: bool) -> Keypoints:
        """Return the keypoints of the image, which is flipped horizontally if `mirrored`."""
        if mirrored not in self._keypoints:
            self._keypoints[mirrored] = _detect_keypoints(
                cv2.flip(self._pixels, 1) if mirrored else self._pixels
            )
        return self._keypoints[mirrored]


@contextmanager
def disable_opencv_threads() -> Iterator[None]:
    """Run OpenCV serially in the block. On small inputs its thread pool costs more than it saves."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)


def extract_scene_features(path: Path, long_side: int) -> SceneFeatures:
    """Load the image at `path`, whose long side is `long_side` pixels, for keypoint matching."""
    pixels = _decode_grayscale(path, long_side)
    scale = DETECTION_SIDE / max(pixels.shape)
    if scale < 1:
        size = [max(round(side * scale), 1) for side in pixels.shape[::-1]]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return SceneFeatures(pixels)


def is_same_scene(first: SceneFeatures, second: SceneFeatures) -> bool:
    """Return whether `first`, as it is or mirrored, aligns with `second`."""
    target = second.get_keypoints(mirrored=False)
    for mirrored in (False, True):
        source = first.get_keypoints(mirrored)
        transform = _estimate_transform(source, target)
        if transform is not None and _is_aligned(source.preview, target.preview, transform):
            return True
    return False


def _decode_grayscale(path: Path, long_side: int) -> np.ndarray:
    if path.suffix.lower() in (".jpg", ".jpeg"):
        # Decodes only the luma. EXIF orientation is ignored, since matching is invariant to it.
        with suppress(ValueError):
            content = path.read_bytes()
            height, width, *_ = simplejpeg.decode_jpeg_header(content)
            min_size = {"min_width" if width > height else "min_height": DETECTION_SIDE}
            return simplejpeg.decode_jpeg(content, "gray", **min_size)[..., 0]
    reduction = next((factor for factor in REDUCTIONS if long_side >= factor * DETECTION_SIDE), 1)
    return np.asarray(load_image(path, reduction).convert("L"))


def _detect_keypoints(pixels: np.ndarray) -> Keypoints:
    if min(pixels.shape) > 2 * PATCH_SIZE:
        detector = cv2.ORB.create(
            MAX_KEYPOINTS,
            nlevels=LEVEL_COUNT,
            edgeThreshold=PATCH_SIZE,
            patchSize=PATCH_SIZE,
            fastThreshold=FAST_THRESHOLD,
        )
        keypoints, descriptors = detector.detectAndCompute(pixels, None)
        if keypoints:
            points = np.array([keypoint.pt for keypoint in keypoints], np.float32) * PREVIEW_SCALE
            preview = cv2.resize(
                pixels, None, fx=PREVIEW_SCALE, fy=PREVIEW_SCALE, interpolation=cv2.INTER_AREA
            )
            return Keypoints(points, descriptors, preview)
    return Keypoints(np.empty((0, 2), np.float32), np.empty((0, 32), np.uint8), pixels)


def _match_keypoints(source: Keypoints, target: Keypoints) -> tuple[np.ndarray, np.ndarray]:
    """Return the (M,) indices in `source` and in `target` of the descriptor matches."""
    distances, nearest = cv2.batchDistance(
        source.descriptors, target.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=1
    )
    order = np.argsort(distances[:, 0], kind="stable")
    order = order[distances[order, 0] < MAX_HAMMING_DISTANCE]
    # Each target keypoint keeps its closest match, or RANSAC would collapse the image onto a point.
    target_indices, first_matches = np.unique(nearest[order, 0], return_index=True)
    return order[first_matches], target_indices


def _estimate_transform(source: Keypoints, target: Keypoints) -> np.ndarray | None:
    """Return the (2, 3) similarity transform from `source` to `target`, if enough matches support one."""
    if min(len(source.points), len(target.points)) < MIN_INLIERS:
        return None
    source_indices, target_indices = _match_keypoints(source, target)
    if len(source_indices) < MIN_INLIERS:
        return None
    target_points = target.points[target_indices]
    transform, is_inlier = cv2.estimateAffinePartial2D(
        source.points[source_indices], target_points, ransacReprojThreshold=2.5, maxIters=RANSAC_ITERATIONS
    )
    if transform is None or np.count_nonzero(is_inlier) < MIN_INLIERS:
        return None
    inlier_cells = np.unique(target_points[is_inlier.ravel() > 0] // INLIER_CELL_SIZE, axis=0)
    return transform if len(inlier_cells) >= MIN_INLIERS else None


def _is_aligned(source: np.ndarray, target: np.ndarray, transform: np.ndarray) -> bool:
    size = target.shape[::-1]
    overlap = cv2.warpAffine(np.ones_like(source), transform, size) > 0
    warped_area = source.size * np.linalg.det(transform[:, :2])
    if overlap.sum() < MIN_OVERLAP * max(target.size, warped_area):
        return False
    warped = cv2.warpAffine(source, transform, size, borderMode=cv2.BORDER_REPLICATE)
    if _correlate(warped[overlap], target[overlap]) < MIN_CORRELATION:
        return False
    band_pass_correlation = _correlate(_filter_band(warped)[overlap], _filter_band(target)[overlap])
    return band_pass_correlation >= MIN_BAND_PASS_CORRELATION


def _filter_band(pixels: np.ndarray) -> np.ndarray:
    """Remove illumination and noise by a difference of Gaussians."""
    fine, coarse = (cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), sigma) for sigma in BAND_PASS_SIGMAS)
    return fine - coarse


def _correlate(first: np.ndarray, second: np.ndarray) -> float:
    return float(
        np.mean((first - first.mean()) * (second - second.mean())) / (first.std() * second.std() + 1e-9)
    )
