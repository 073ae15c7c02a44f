import numpy as np
import pytest

from wsod.data.images.decoding import LazyImage
from wsod.geometry import CORNERS

COMPARED_COUNT = 50  # further down, nearly equal scores decide which boxes reach the limit of 100


def assert_same_detections(onnx_detector, detector, image):
    """Compare the top detections. `image` must need no resizing, whose rounding differs in ONNX."""
    expected = detector(image, threshold=0, tile=0).head(COMPARED_COUNT)
    actual, *_ = onnx_detector.detect_images([LazyImage(image), LazyImage(image.rotate(180))])
    assert len(expected) > 0
    assert actual.scores[:COMPARED_COUNT] == pytest.approx(expected["score"].to_numpy(), rel=0.01)
    # Detections with nearly equal scores can swap, so each is matched by class and position.
    is_same_class = expected["label"].to_numpy(str)[:, None] == actual.labels
    pixel_errors = np.abs(expected[CORNERS].to_numpy()[:, None] - actual.xyxy).max(axis=2)
    assert np.where(is_same_class, pixel_errors, np.inf).min(axis=1).max() < 0.5
