"""Error analysis at the score threshold: false positives by type, false negatives and class confusions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from wsod.geometry import CORNERS, paired_iou
from wsod.metrics.average_precision import MATCH_IOU, find_best_matches

MIN_LOCALIZATION_IOU = 0.1
CLASSIFICATION_ERROR = "classification error"


@dataclass(frozen=True)
class DetectionErrors:
    false_positives: pd.DataFrame  # detections, with `error_type`, and `true_label` for classification errors
    false_negatives: pd.DataFrame  # ground-truth boxes or tags

    def count_confusions(self, limit: int) -> list[tuple[str, str, int]]:
        """Return the `limit` most frequent confusions, as (true class, predicted class, count)."""
        confused = self.false_positives[self.false_positives["error_type"] == CLASSIFICATION_ERROR]
        counts = confused.value_counts(["true_label", "label"]).head(limit)
        return [(true_label, label, count) for (true_label, label), count in counts.items()]


def analyze_box_errors(matches: pd.DataFrame, truth: pd.DataFrame) -> DetectionErrors:
    """Assign each false positive an error type, and list the objects that no detection matches.

    Args:
        matches: The rows of `match_detections` that reach the score threshold.
        truth: The ground-truth boxes. Difficult objects are never false negatives.
    """
    false_positives = matches[~matches["true_positive"]].reset_index(drop=True)
    true_boxes = truth[["image_id", "label", *CORNERS]].add_prefix("true_")
    pairs = false_positives.reset_index(names="row").merge(
        true_boxes, left_on="image_id", right_on="true_image_id"
    )
    true_corners = [f"true_{corner}" for corner in CORNERS]
    overlap = paired_iou(pairs[CORNERS].to_numpy(float), pairs[true_corners].to_numpy(float))
    same_class = (pairs["label"] == pairs["true_label"]).to_numpy()
    conditions = {
        "duplicate": same_class & (overlap >= MATCH_IOU),
        CLASSIFICATION_ERROR: overlap >= MATCH_IOU,
        "localization error": same_class & (overlap >= MIN_LOCALIZATION_IOU),
    }
    ranks = np.select(list(conditions.values()), range(len(conditions)), len(conditions))
    pairs = pairs.assign(iou=overlap, rank=ranks)
    nearest = pairs[ranks < len(conditions)].sort_values(["rank", "iou"], ascending=[True, False])
    nearest = nearest.drop_duplicates("row").set_index("row")
    nearest["error_type"] = np.array(list(conditions))[nearest["rank"]]
    false_positives = false_positives.join(nearest[["error_type", "true_label"]])
    is_matched = np.isin(np.arange(len(truth)), find_best_matches(matches, truth)["target"])
    false_negatives = truth[~is_matched & ~truth["difficult"]]
    return DetectionErrors(false_positives.fillna({"error_type": "background"}), false_negatives)


def analyze_tag_errors(matches: pd.DataFrame, tags: pd.DataFrame) -> DetectionErrors:
    """List false positive and false negative tags. One of each in an image is a classification error.

    Args:
        matches: The rows of `match_tags` that reach the score threshold.
        tags: The images' tags.
    """
    merged = tags[["image_id", "label"]].merge(matches[["image_id", "label"]], how="left", indicator=True)
    false_negatives = merged[merged["_merge"] == "left_only"].drop(columns="_merge")
    true_labels = false_negatives.drop_duplicates("image_id").rename(columns={"label": "true_label"})
    false_positives = matches[~matches["true_positive"]].merge(true_labels, how="left")
    error_types = np.where(false_positives["true_label"].isna(), "class not tagged", CLASSIFICATION_ERROR)
    return DetectionErrors(false_positives.assign(error_type=error_types), false_negatives)
