"""CorLoc: the percentage of a class's images in which its top-scoring box matches an instance.

Difficult objects count, in both the numerator and the denominator.
"""

import numpy as np
import pandas as pd

from wsod.geometry import CORNERS, iou
from wsod.metrics.average_precision import MATCH_IOU, find_best_matches

CENTRAL_BOX_SIDES = np.arange(2, 21) / 20  # as fractions of the image's width or height


def compute_class_corlocs(detections: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """Compute the CorLoc of each class in `truth`, from each image's top-scoring `detections`."""
    ranked = detections.sort_values("score", ascending=False, kind="stable")
    top_boxes = ranked.drop_duplicates(["image_id", "label"])
    is_matched = np.isin(np.arange(len(truth)), find_best_matches(top_boxes, truth)["target"])
    return compute_corlocs_from_matches(is_matched, truth)


def compute_corlocs_from_matches(is_matched: np.ndarray, truth: pd.DataFrame) -> dict[str, float]:
    """Compute each class's CorLoc from (N,) `is_matched`: whether a top box matches each row of `truth`."""
    return _compute_corloc_table(is_matched[:, None], truth)[0].to_dict()


def compute_central_box_corloc(images: pd.DataFrame, truth: pd.DataFrame) -> float:
    """Compute the center-box baseline: the mean CorLoc of the best box of fixed relative size.

    Args:
        images: Rows of `image_id`, `width` and `height`.
        truth: Rows of `image_id`, `label` and corners.
    """
    image_sizes = images.set_index("image_id").loc[truth["image_id"], ["width", "height"] * 2].to_numpy()
    normalized_truth = truth[CORNERS].to_numpy() / image_sizes
    best_corlocs = []
    for width in CENTRAL_BOX_SIDES:  # one width at a time, which bounds memory
        sizes = np.column_stack([np.full_like(CENTRAL_BOX_SIDES, width), CENTRAL_BOX_SIDES])
        central_boxes = np.hstack([1 - sizes, 1 + sizes]) / 2
        is_matched = iou(normalized_truth, central_boxes) >= MATCH_IOU
        best_corlocs.append(float(_compute_corloc_table(is_matched, truth).mean().max()))
    return max(best_corlocs)


def _compute_corloc_table(is_matched: np.ndarray, truth: pd.DataFrame) -> pd.DataFrame:
    """Compute CorLoc by class (rows) for each column of (N, M) `is_matched`, whose rows follow `truth`."""
    keys = [truth["label"].to_numpy(), truth["image_id"].to_numpy()]
    is_localized = pd.DataFrame(is_matched).groupby(keys).any()
    return 100 * is_localized.groupby(level=0).mean()
