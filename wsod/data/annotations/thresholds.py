"""Apply a score threshold for each class to detections."""

from collections.abc import Mapping
from numbers import Real

import numpy as np

from wsod.errors import WsodError, suggest_closest
from wsod.values import Boxes

ClassThresholds = Mapping[str, float]


def resolve_thresholds(
    override: float | ClassThresholds | None, defaults: ClassThresholds
) -> dict[str, float]:
    """Return the minimum score of each class.

    Args:
        override: One score for all classes, the scores of some classes by name, or None.
        defaults: The score of every class, which applies where `override` gives none.

    Raises:
        WsodError: `override` names an unknown class, or holds a value that is not a number.
    """
    if override is None:
        return dict(defaults)
    overrides = override if isinstance(override, Mapping) else dict.fromkeys(defaults, override)
    for label, score in overrides.items():
        if label not in defaults:
            raise WsodError(
                f"threshold: the model has no class '{label}'. {suggest_closest(label, defaults)}"
            )
        if not isinstance(score, Real) or np.isnan(score):
            raise WsodError(f"threshold={score!r} is invalid: it must be a number from 0 to 1.")
    return {**defaults, **overrides}


def get_box_thresholds(boxes: Boxes, thresholds: ClassThresholds) -> np.ndarray:
    """Return the (N,) entry of `thresholds` for the class of each of `boxes`, in the type of their scores."""
    return np.array([thresholds[label] for label in np.asarray(boxes.labels).tolist()], boxes.scores.dtype)


def select_confident_boxes(boxes: Boxes, thresholds: ClassThresholds) -> Boxes:
    """Select the `boxes` whose score is at least their class's entry in `thresholds`."""
    return boxes[boxes.scores >= get_box_thresholds(boxes, thresholds)]
