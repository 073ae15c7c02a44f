"""The thresholds of the report's slider. A score's level is the index of the highest that it reaches."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wsod.graph.finished_run import Run


def reaches_default_threshold(run: Run, detections: pd.DataFrame) -> pd.Series:
    """Return whether the `score` of each of `detections` reaches the threshold of its `label` in `run`."""
    thresholds = detections["label"].map(run.class_thresholds).fillna(run.threshold)
    return detections["score"] >= thresholds.astype(np.float32)


def list_thresholds(default_threshold: float) -> np.ndarray:
    """Return ascending float32 thresholds from 0 to 1, which include `default_threshold`.

    Some heads give very low scores, so the range around a low default is sampled more densely.
    """
    thresholds = np.linspace(0, 1, 101)
    if default_threshold < 0.1:
        thresholds = np.append(thresholds, np.linspace(0, 2, 21) * default_threshold)
    return np.unique(np.append(thresholds, default_threshold).astype(np.float32))


def compute_levels(scores: ArrayLike, thresholds: np.ndarray) -> np.ndarray:
    """Return the (N,) levels of `scores` among the ascending `thresholds`."""
    return (np.searchsorted(thresholds, np.asarray(scores, np.float32), "right") - 1).clip(0)


def count_at_thresholds(scores: ArrayLike, thresholds: np.ndarray) -> np.ndarray:
    """Return how many `scores` reach each of the ascending `thresholds`."""
    histogram = np.bincount(compute_levels(scores, thresholds), minlength=len(thresholds))
    return histogram[::-1].cumsum()[::-1]
