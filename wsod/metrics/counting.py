"""A counter's count error and point localization, with baselines that ignore the image's content."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from wsod.geometry import CORNERS
from wsod.metrics.baselines import NINE_POINTS
from wsod.values import CriticalPoints

UNIFORM_GRID_SIDE = 12  # for the probability that a uniformly drawn point is inside an object
CENTER_REGION_RATIO = 1 / 3  # the central part of an object's width and height that counts as its center

Metrics = dict[str, float | None]


def compute_counter_metrics(
    points: Mapping[str, CriticalPoints], images: pd.DataFrame, tags: pd.DataFrame, truth: pd.DataFrame
) -> Metrics:
    """Evaluate a counter on the test images.

    Args:
        points: The counter's output, by image ID.
        images: Rows of `image_id`, `split`, `width` and `height`.
        tags: Rows of `image_id` and `count`. An image with a null count has no count error.
        truth: Rows of `image_id` and corners.

    Returns:
        Mean absolute count errors, the percentages of points inside an object, and the percentages of objects
        with a point at their center. A metric is None if no test image has the labels that it needs.
    """
    images = images.set_index("image_id")
    test_truth = truth[truth["image_id"].isin(images.index[images["split"] == "test"])]
    return _compute_count_errors(points, images, tags) | _compute_point_metrics(points, images, test_truth)


def _compute_count_errors(
    points: Mapping[str, CriticalPoints], images: pd.DataFrame, tags: pd.DataFrame
) -> Metrics:
    totals = tags.groupby("image_id")["count"].sum().reindex(images.index, fill_value=0)
    totals = totals.drop(tags.loc[tags["count"].isna(), "image_id"])
    splits = images.loc[totals.index, "split"]
    training_median = totals[splits == "train"].median()
    errors = [
        (abs(round(points[image_id].count) - total), abs(training_median - total))
        for image_id, total in totals[splits == "test"].items()
    ]
    return _compute_column_means(errors, ("count_error", "count_error_of_a_constant"))


def _compute_point_metrics(
    points: Mapping[str, CriticalPoints], images: pd.DataFrame, truth: pd.DataFrame
) -> Metrics:
    uniform_grid = (np.indices((UNIFORM_GRID_SIDE,) * 2).reshape(2, -1).T + 0.5) / UNIFORM_GRID_SIDE
    image_rows = []
    object_rows = []
    for image_id, objects in truth.groupby("image_id"):
        size = images.loc[image_id, ["width", "height"]].to_numpy(float)
        boxes = objects[CORNERS].to_numpy()
        predicted = points[image_id].xy
        nine_points = NINE_POINTS * size
        point_sets = (predicted[:1], predicted, size[None] / 2, uniform_grid * size, nine_points)
        image_rows.append([100 * _is_inside(xy, boxes).any(axis=1).mean() for xy in point_sets])
        is_centered = [
            _is_inside(xy, boxes, CENTER_REGION_RATIO).any(axis=0) for xy in (predicted, nine_points)
        ]
        object_rows += (100 * np.transpose(is_centered)).tolist()
    point_set_names = ("strongest", "points", "centre", "any_cell", "nine_points")
    return {
        **_compute_column_means(image_rows, [f"{name}_on_object" for name in point_set_names]),
        **_compute_column_means(object_rows, ("objects_centred", "objects_centred_by_nine_points")),
    }


def _is_inside(xy: np.ndarray, boxes: np.ndarray, scale: float = 1) -> np.ndarray:
    """(N, M) bool: whether (N, 2) `xy` are in (M, 4) `boxes`, with their sides multiplied by `scale`."""
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    sizes = boxes[:, 2:] - boxes[:, :2]
    return (np.abs(xy[:, None] - centers) <= scale * sizes / 2).all(axis=2)


def _compute_column_means(rows: list, names: Sequence[str]) -> Metrics:
    if not rows:
        return dict.fromkeys(names)
    return dict(zip(names, np.mean(rows, axis=0).round(2).tolist(), strict=True))
