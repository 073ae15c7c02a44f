"""The boxes of the image browser, each with its outcome.

Detections are matched in descending order of score, so an outcome holds at every threshold. A ground-truth
box or tag gets the `level` of the detection that matches it, and is a false negative above that level.
`is_detected` says whether a detection, or that match, reaches its class's default threshold.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.dataset as ds

from wsod.artifacts.directories import BOX_TABLE_FILE
from wsod.evaluation.ground_truth import read_unchecked
from wsod.geometry import CORNERS
from wsod.graph.finished_run import Run
from wsod.metrics.average_precision import find_best_matches, match_detections
from wsod.metrics.summary import drop_unchecked, find_unannotated_images
from wsod.report.errors import analyze_box_errors
from wsod.report.evaluation import Evaluation
from wsod.report.thresholds import compute_levels, count_at_thresholds, reaches_default_threshold

MAX_LOW_SCORE_DETECTIONS = 100_000  # below the run's threshold
UNMATCHED = {"level": -1, "is_detected": 0}
KEYS = ["image_id", "label"]


@dataclass(frozen=True)
class Outcomes:
    """Tables with `image_id` and `label`. Only default detections are kept below `min_level`."""

    min_level: int
    detections: pd.DataFrame  # corners, `score`, `level`, `is_detected`, `outcome` and `is_untagged`
    truth: pd.DataFrame  # corners, `level`, `is_detected` and `is_evaluated`
    tags: pd.DataFrame  # `level` and `is_detected`
    pseudo_labels: pd.DataFrame  # corners and `score`


def compute_outcomes(run: Run, box_evaluation: Evaluation | None, thresholds: np.ndarray) -> Outcomes:
    """Match the detections of every image to its ground truth and its tags.

    Args:
        run: The finished run.
        box_evaluation: The source of the test images' ground truth, if they have any.
        thresholds: The ascending thresholds that levels index.
    """
    min_level, detections = _read_detections(run, thresholds)
    tags = run.table("tags")[KEYS]
    unchecked = read_unchecked(run)
    detections["is_untagged"] = _find_untagged_detections(run, detections, pd.concat([tags, unchecked]))
    tags = _fill_unmatched(tags.join(detections.groupby(KEYS)[list(UNMATCHED)].max(), on=KEYS))

    annotations = _read_training_annotations(run)
    truth, evaluated_ids = _collect_ground_truth(run, tags, annotations, box_evaluation)
    if box_evaluation:
        unchecked = pd.concat(
            [unchecked[~unchecked["image_id"].isin(box_evaluation.image_ids)], box_evaluation.unchecked]
        )
    evaluated = drop_unchecked(detections[detections["image_id"].isin(evaluated_ids)], unchecked)
    outcomes, truth = _match_boxes(evaluated, truth)
    detections["outcome"] = outcomes.reindex(detections.index, fill_value="")
    truth["is_evaluated"] = truth["image_id"].isin(evaluated_ids) & ~truth["difficult"]
    pseudo_labels = run.table("pseudo_labels")
    # The rows of an annotated image are the user's boxes.
    pseudo_labels = pseudo_labels[~pseudo_labels["image_id"].isin(annotations["image_id"])]
    return Outcomes(min_level, detections, truth, tags, pseudo_labels)


def _read_detections(run: Run, thresholds: np.ndarray) -> tuple[int, pd.DataFrame]:
    """Return the lowest level that `MAX_LOW_SCORE_DETECTIONS` allows, and the detections that reach it."""
    dataset = ds.dataset(
        [str(run.directory / name / BOX_TABLE_FILE) for name in ("detections", "candidates")]
    )
    counts = np.zeros(len(thresholds), int)
    for batch in dataset.to_batches(columns=["score"]):
        counts += count_at_thresholds(batch["score"], thresholds)
    default_count = counts[compute_levels(run.threshold, thresholds)]
    min_level = int(np.argmax(counts - default_count <= MAX_LOW_SCORE_DETECTIONS))
    min_score = np.float32(min(thresholds[min_level], *run.class_thresholds.values()))
    detections = dataset.to_table(filter=ds.field("score") >= float(min_score)).to_pandas()
    detections["level"] = compute_levels(detections["score"], thresholds)
    detections["is_detected"] = reaches_default_threshold(run, detections).astype(int)
    return min_level, detections.query("is_detected == 1 or level >= @min_level").reset_index(drop=True)


def _fill_unmatched(targets: pd.DataFrame) -> pd.DataFrame:
    return targets.fillna(UNMATCHED).astype(dict.fromkeys(UNMATCHED, int))


def _find_untagged_detections(run: Run, detections: pd.DataFrame, possible_tags: pd.DataFrame) -> np.ndarray:
    """Return whether each of `detections` is in a tagged split, with a class that its image lacks."""
    has_tags = detections["image_id"].map(run.images["split"]) != "untagged"
    return detections.index.isin(drop_unchecked(detections[has_tags], possible_tags).index)


def _read_training_annotations(run: Run) -> pd.DataFrame:
    return run.table("given_boxes") if run.config.get("boxes") else run.table("truth")[:0]


def _collect_ground_truth(
    run: Run, tags: pd.DataFrame, annotations: pd.DataFrame, box_evaluation: Evaluation | None
) -> tuple[pd.DataFrame, pd.Index]:
    """Return the boxes to draw as ground truth, and the ids of the images that are evaluated on them."""
    truth = run.table("truth")
    evaluated_ids = run.images.index[:0]
    if run.metrics["corloc"] is not None:
        training_ids = run.images.index[run.images["split"] == "train"]
        evaluated_ids = training_ids.difference(find_unannotated_images(tags, truth))
    has_truth = annotations["image_id"].isin(truth["image_id"]) | annotations["image_id"].isin(evaluated_ids)
    parts = [truth, annotations[~has_truth].dropna().assign(difficult=False)]
    if box_evaluation:
        parts = [part[~part["image_id"].isin(box_evaluation.image_ids)] for part in parts]
        parts.append(box_evaluation.targets)
        evaluated_ids = evaluated_ids.union(box_evaluation.image_ids)
    truth = pd.concat(parts, ignore_index=True)[[*KEYS, *CORNERS, "difficult"]]
    return truth.astype({"difficult": bool}), evaluated_ids


def _match_boxes(detections: pd.DataFrame, truth: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    """Return the outcomes of `detections` by their index, and `truth` with the levels of its matches."""
    matches = match_detections(detections.reset_index(names="detection"), truth)
    true_positives = matches[matches["true_positive"]]
    false_positives = analyze_box_errors(matches, truth).false_positives
    labeled = pd.concat([true_positives.assign(error_type="true positive"), false_positives])
    target_indices = find_best_matches(true_positives, truth)["target"].to_numpy()
    matched_truth = truth.join(true_positives[list(UNMATCHED)].set_axis(target_indices))
    return labeled.set_index("detection")["error_type"], _fill_unmatched(matched_truth)
