"""Compute the detection and proposal entries of metrics.json."""

from collections.abc import Callable, Collection, Iterable, Mapping
from statistics import fmean
from typing import Any

import pandas as pd

from wsod.metrics.average_precision import MATCH_IOU, compute_matched_aps, match_detections, match_tags
from wsod.metrics.bootstrap import Bootstrap
from wsod.metrics.corloc import (
    compute_central_box_corloc,
    compute_class_corlocs,
    compute_corlocs_from_matches,
)
from wsod.metrics.recall import Proposals, compute_best_overlaps, compute_proposal_recall
from wsod.metrics.scores import summarize_scores


def compute_metrics(
    images: pd.DataFrame,
    tags: pd.DataFrame,
    truth: pd.DataFrame,
    detection_batches: Iterable[pd.DataFrame],
    top_boxes: pd.DataFrame,
    proposals: Mapping[str, Proposals],
    ap_form: str,
    unchecked: pd.DataFrame | None = None,
    thresholds: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """Compute AP and proposal recall on the test images, and CorLoc on the training images.

    Args:
        images: Rows of `image_id`, `split`, `width` and `height`.
        tags: Rows of `image_id` and `label`.
        truth: Rows of `image_id`, `label`, corners and `difficult`.
        detection_batches: The test images' detections. Each class is entirely in one batch.
        top_boxes: The training images' detections. Only the top one of each image and class counts.
        proposals: The proposals of all images, by node name.
        ap_form: The form that "map" and each class's "ap" report: "11-point" or "area".
        unchecked: Rows of `image_id` and `label` for the classes that were not checked in an image. Their
            detections are ignored.
        thresholds: The minimum score of each class, for precision and recall. With None, all rows count.

    Returns:
        The metrics in percent. One that lacks the ground truth that it needs is None.
    """
    if unchecked is None:
        unchecked = tags[:0]
    training_ids = images.loc[images["split"] == "train", "image_id"]
    test_ids = images.loc[images["split"] == "test", "image_id"]
    unannotated_ids = find_unannotated_images(tags, truth)
    truth = truth[~truth["image_id"].isin(unannotated_ids)]
    is_training = truth["image_id"].isin(training_ids)
    training_truth = truth[is_training]
    test_truth = truth[~is_training]
    test_tags = tags[~tags["image_id"].isin(training_ids)]

    scored_ids = test_ids[~test_ids.isin(unannotated_ids)]
    box_scorer = _Scorer(scored_ids, test_truth, match_detections, thresholds or {}, ap_form)
    tag_scorer = _Scorer(test_ids, test_tags.assign(difficult=False), match_tags, thresholds or {}, "area")
    for batch in detection_batches:
        checked_batch = drop_unchecked(batch, unchecked)
        box_scorer.add_detections(checked_batch)
        tag_scorer.add_detections(checked_batch)
    aps = box_scorer.aps
    # Without a negative test image, every ranking has a tag AP of 100.
    non_negatives = pd.concat([test_tags, unchecked[~unchecked["image_id"].isin(training_ids)]])
    negative_counts = len(test_ids) - non_negatives.groupby("label")["image_id"].nunique()
    tag_aps = {label: ap["area"] for label, ap in tag_scorer.aps.items() if negative_counts[label]}

    corlocs = compute_class_corlocs(top_boxes, training_truth)
    central_box_corloc = round(compute_central_box_corloc(images, training_truth), 2) if corlocs else None
    corloc_baselines = {"central_box": central_box_corloc}
    recall = {}
    for name, node_proposals in proposals.items():
        best_ious = compute_best_overlaps(_keep_top_proposal(node_proposals, set(training_ids)), truth)
        top_box_corlocs = compute_corlocs_from_matches(best_ious[is_training, 0] >= MATCH_IOU, training_truth)
        corloc_baselines[f"{name}_top_box"] = _compute_rounded_mean(top_box_corlocs.values())
        recall[name] = compute_proposal_recall(best_ious[~is_training], test_truth)
    return {
        "map": _compute_rounded_mean(ap[ap_form] for ap in aps.values()),
        "corloc": _compute_rounded_mean(corlocs.values()),
        "tag_map": _compute_rounded_mean(tag_aps.values()),
        "localisation_scored": bool(aps or corlocs),
        "ap_form": ap_form,
        "map_11_point": _compute_rounded_mean(ap["11-point"] for ap in aps.values()),
        "map_area": _compute_rounded_mean(ap["area"] for ap in aps.values()),
        "box_metrics": box_scorer.summarize(),
        "tag_metrics": tag_scorer.summarize(tag_scorer.aps.keys() - tag_aps.keys()) if tag_aps else None,
        "images": images["split"].value_counts().to_dict(),
        "scored_images": {
            "train": training_truth["image_id"].nunique(),
            "test": len(scored_ids) if aps else 0,
        },
        "classes": {
            label: {
                "ap": round(aps[label][ap_form], 2) if label in aps else None,
                "corloc": round(corlocs[label], 2) if label in corlocs else None,
                "tag_ap": round(tag_aps[label], 2) if label in tag_aps else None,
            }
            for label in sorted({*aps, *corlocs, *tags["label"]})
        },
        "corloc_baselines": corloc_baselines,
        "recall": recall,
    }


def drop_unchecked(detections: pd.DataFrame, unchecked: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `detections` whose `image_id` and `label` are not a row of `unchecked`."""
    if unchecked.empty:
        return detections
    keys = ["image_id", "label"]
    is_unchecked = pd.MultiIndex.from_frame(detections[keys]).isin(pd.MultiIndex.from_frame(unchecked[keys]))
    return detections[~is_unchecked]


def find_unannotated_images(tags: pd.DataFrame, truth: pd.DataFrame) -> pd.Series:
    """List the images in which a tag of `tags` has no box in `truth`. Box metrics skip them."""
    merged = tags.merge(truth[["image_id", "label"]].drop_duplicates(), how="left", indicator=True)
    return merged.loc[merged["_merge"] == "left_only", "image_id"]


def _keep_top_proposal(proposals: Proposals, image_ids: set[str]) -> Proposals:
    """Truncate the `proposals` of `image_ids` to the top one, which is all that CorLoc needs."""
    for image_id, boxes in proposals:
        yield image_id, boxes[:1] if image_id in image_ids else boxes


class _Scorer:
    """Accumulates the APs and the bootstrap of boxes or of tags over batches of whole classes.

    Args:
        image_ids: The scored images.
        targets: Their ground-truth boxes or tags, with `difficult`.
        match: `match_detections` or `match_tags`.
        thresholds: The minimum score of each class, for precision and recall.
        ap_form: The form of the AP that gets an interval.
    """

    def __init__(
        self,
        image_ids: pd.Series,
        targets: pd.DataFrame,
        match: Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame],
        thresholds: Mapping[str, float],
        ap_form: str,
    ) -> None:
        self._image_ids = image_ids
        self._targets = targets[targets["image_id"].isin(image_ids)]
        self._counted = self._targets[~self._targets["difficult"]]
        self._match = match
        # A class with targets and no detection scores 0.
        self.aps = {label: {"11-point": 0.0, "area": 0.0} for label in self._counted["label"].unique()}
        self._bootstrap = Bootstrap(list(image_ids), self._counted, thresholds, ap_form) if self.aps else None

    def add_detections(self, detections: pd.DataFrame) -> None:
        if self._bootstrap:
            matches = self._match(detections[detections["image_id"].isin(self._image_ids)], self._targets)
            labels = detections["label"].unique()
            self.aps |= compute_matched_aps(matches, self._counted[self._counted["label"].isin(labels)])
            self._bootstrap.add_matches(matches)

    def summarize(self, excluded_classes: Collection[str] = ()) -> dict[str, Any] | None:
        return summarize_scores(self._bootstrap, excluded_classes) if self._bootstrap else None


def _compute_rounded_mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return round(fmean(values), 2) if values else None
