"""PASCAL VOC average precision."""

import numpy as np
import pandas as pd

from wsod.geometry import CORNERS, paired_iou

MATCH_IOU = 0.5  # a match must reach this, as in the VOC devkit
RECALL_LEVELS = np.arange(11) / 10  # of the 11-point form


def find_best_matches(detections: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """Find each detection's ground-truth box of highest IoU, in the same image and class.

    Args:
        detections: Rows of `image_id`, `label` and corners.
        truth: Rows of `image_id`, `label` and corners.

    Returns:
        One row for each detection that reaches `MATCH_IOU`, indexed by its position in `detections`, with
        the columns `target` (the position in `truth`) and `iou`.
    """
    keys = ["image_id", "label"]
    indexed_detections = detections[keys].assign(row=range(len(detections)))
    pairs = indexed_detections.merge(truth[keys].assign(target=range(len(truth))))
    rows = pairs["row"].to_numpy(int)
    targets = pairs["target"].to_numpy(int)
    ious = paired_iou(detections[CORNERS].to_numpy(float)[rows], truth[CORNERS].to_numpy(float)[targets])
    matches = pd.DataFrame({"target": targets, "iou": ious}, index=rows)[ious >= MATCH_IOU]
    matches = matches.sort_values(["iou", "target"], ascending=[False, True])
    return matches[~matches.index.duplicated()].sort_index()


def match_detections(detections: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """Match detections to ground-truth boxes at `MATCH_IOU`, as the VOC devkit does.

    Args:
        detections: Rows of `image_id`, `label`, corners and `score`.
        truth: Rows of `image_id`, `label`, corners and `difficult`.

    Returns:
        The detections by descending score, with `true_positive`. Matches of difficult objects are dropped.
    """
    ranked = detections.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    matches = find_best_matches(ranked, truth)
    difficult = truth["difficult"].to_numpy(bool)[matches["target"]]
    first_matches = matches.index[~matches["target"].duplicated()]
    return ranked.assign(true_positive=ranked.index.isin(first_matches)).drop(matches.index[difficult])


def match_tags(detections: pd.DataFrame, tags: pd.DataFrame) -> pd.DataFrame:
    """Treat each image's top detection of each class as a predicted tag. Box positions are ignored.

    Args:
        detections: Rows of `image_id`, `label` and `score`.
        tags: Rows of `image_id` and `label`.

    Returns:
        The top detections by descending score, with `true_positive` where the image has that tag.
    """
    ranked = detections.sort_values("score", ascending=False, kind="stable")
    top_detections = ranked.drop_duplicates(["image_id", "label"])
    merged = top_detections.merge(tags[["image_id", "label"]], how="left", indicator=True)
    return merged.assign(true_positive=merged["_merge"] == "both").drop(columns="_merge")


def compute_precision_recall(true_positives: np.ndarray, target_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Compute precision and recall at each rank.

    Args:
        true_positives: (N,) bool, by descending score.
        target_count: The number of ground-truth objects or tags.

    Returns:
        (N,) precision and (N,) recall, from 0 to 1.
    """
    cumulative = true_positives.cumsum()
    return cumulative / np.arange(1, len(true_positives) + 1), cumulative / target_count


def compute_precision_envelope(true_positives: np.ndarray) -> np.ndarray:
    """Return the highest precision at or after each rank of the (N,) bool `true_positives`."""
    precision, _ = compute_precision_recall(true_positives, 1)
    return np.maximum.accumulate(precision[::-1])[::-1]


def compute_average_precision(true_positives: np.ndarray, target_count: int) -> dict[str, float]:
    """Compute the 11-point and area forms of AP, in percent.

    Args:
        true_positives: (N,) bool, by descending score.
        target_count: The number of ground-truth objects or tags.
    """
    _, recall = compute_precision_recall(true_positives, target_count)
    envelope = np.append(compute_precision_envelope(true_positives), 0)
    return {
        "11-point": 100 * float(envelope[np.searchsorted(recall, RECALL_LEVELS)].mean()),
        "area": 100 * float(np.diff(recall, prepend=0) @ envelope[:-1]),
    }


def compute_class_aps(detections: pd.DataFrame, truth: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Compute both forms of AP of `detections`, for each class with a non-difficult object in `truth`."""
    return compute_matched_aps(match_detections(detections, truth), truth[~truth["difficult"]])


def compute_matched_aps(matches: pd.DataFrame, targets: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Compute both forms of AP from the ranked `matches`, for each class in the rows of `targets`."""
    true_positives = {label: rows["true_positive"].to_numpy() for label, rows in matches.groupby("label")}
    return {
        label: compute_average_precision(true_positives.get(label, np.zeros(0)), count)
        for label, count in targets.groupby("label").size().items()
    }
