"""Score a run on its annotations, or any model's table of boxes on ground truth."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from wsod.api.display import Metrics, build_class_table
from wsod.api.evaluation_set import EvaluationSet, load_evaluation_set, select_test_images
from wsod.api.run import Run
from wsod.api.settings import PathLike, collect_settings
from wsod.artifacts.run_record import RUN_FILE
from wsod.data.annotations.dataframes import group_boxes_by_image
from wsod.data.annotations.predictions.matching import convert_to_pixels, match_class_names, match_image_ids
from wsod.data.annotations.predictions.table import read_box_table
from wsod.errors import WsodError
from wsod.evaluation.descriptions import describe_scores
from wsod.graph.presets import load_config, resolve_existing_path
from wsod.metrics.coco import compute_coco_ap
from wsod.metrics.recall import compute_best_overlaps, compute_proposal_recall
from wsod.metrics.summary import compute_metrics, drop_unchecked, find_unannotated_images
from wsod.runtime.progress import ensure_logging, log
from wsod.runtime.text import pluralize

DETECTION_METRICS = (
    *("map", "map_11_point", "map_area", "tag_map", "corloc"),
    *("images", "classes", "box_metrics", "tag_metrics"),
)


def evaluate(
    data: PathLike,
    table: PathLike | pd.DataFrame | None = None,
    *,
    boxes: PathLike | None = None,
    threshold: float | None = None,
    **settings: Any,
) -> Metrics:
    """Score a run on its annotations, or a table of any model's boxes, as `wsod evaluate` does.

    Args:
        data: The ground truth: a dataset as for `train`, a `Run` or its directory, or its corrections.csv.
        table: Detections, as a file or a DataFrame with `image_id`. Without a `label` column it holds
            proposals, and gets recall. With None, this is `Run.evaluate` of the run `data`.
        boxes: Test annotations that are first added to those of the run `data`.
        threshold: The minimum score for the precision and recall of `table`. By default, every row counts.
        **settings: The settings that describe the dataset, such as `test_split` or `unchecked`.
    """
    ensure_logging()
    if table is None or boxes is not None:
        if not Path(data, RUN_FILE).is_file():
            requirement = "a TABLE of detections is needed" if boxes is None else "--boxes cannot be used"
            raise WsodError(f"{Path(data)} is not a run directory, so {requirement}.")
        if table is None and (settings or threshold is not None):
            raise WsodError(
                "a run is scored with its own settings and thresholds. To change them, give a TABLE."
            )
        run_metrics = (data if isinstance(data, Run) else Run(data)).evaluate(boxes)
        if table is None:
            return run_metrics
    settings = collect_settings(data=data, **settings)
    if not isinstance(table, pd.DataFrame):
        return _evaluate_table(settings, Path(table), threshold)
    with tempfile.TemporaryDirectory() as temp_directory:  # so that it is read by the rules of a file
        table_path = Path(temp_directory, "table.parquet")
        table.to_parquet(table_path, index=False)
        return _evaluate_table(settings, table_path, threshold)


def _evaluate_table(settings: Mapping[str, Any], table: Path, threshold: float | None) -> Metrics:
    config, _ = load_config(settings)
    table_path = resolve_existing_path(table, "TABLE")
    boxes = read_box_table(table_path)
    if boxes.empty:
        raise WsodError(f"{table} has no box.")
    dataset = load_evaluation_set(config)
    boxes = match_image_ids(boxes, dataset.images, table)
    boxes = convert_to_pixels(boxes, dataset.images, table)
    if "label" in boxes:
        boxes = match_class_names(boxes, {*dataset.tags["label"], *dataset.truth["label"]}, table)

    detected_ids = set(boxes["image_id"].unique())
    dataset = select_test_images(dataset, detected_ids, config, table_path, "holdout" in settings)
    dataset = _drop_uncovered_images(dataset, detected_ids)
    if dataset.images.empty:
        raise WsodError(f"{table} has no box in an image that has ground truth.")
    test_ids = dataset.get_image_ids("test")
    scored_ids = test_ids - set(find_unannotated_images(dataset.tags, dataset.truth))
    test_truth = dataset.truth[dataset.truth["image_id"].isin(scored_ids)]
    in_test = boxes["image_id"].isin(test_ids)
    if "label" in boxes:
        thresholds = None if threshold is None else dict.fromkeys(boxes["label"].unique(), threshold)
        tables = (dataset.images, dataset.tags, dataset.truth)
        metrics = compute_metrics(
            *tables, [boxes[in_test]], boxes[~in_test], {}, config.ap, dataset.unchecked, thresholds
        )
        scored = drop_unchecked(boxes[boxes["image_id"].isin(scored_ids)], dataset.unchecked)
        coco = compute_coco_ap(scored, test_truth) if len(scored) and len(test_truth) else None
        result: dict[str, Any] = {"coco": coco, **{name: metrics[name] for name in DETECTION_METRICS}}
    elif in_test.any():
        overlaps = compute_best_overlaps(group_boxes_by_image(boxes[in_test]).items(), test_truth)
        result = {"recall": compute_proposal_recall(overlaps, test_truth)}
    else:
        raise WsodError(f"{table} has no box in a test image. Choose them with --set test_split=NAME.")

    summary = f"{pluralize(len(test_ids), 'image')}: {dataset.description}" if test_ids else "no test image"
    if unannotated_count := len(test_ids - scored_ids):
        summary += f"; {unannotated_count:,} of them lack ground-truth boxes and count only in tag_map"
    lines = [f"Scored {summary}."]
    if scores := result.get("box_metrics"):
        rows = "all rows" if threshold is None else f"the rows with a score of at least {threshold:g}"
        lines.append(describe_scores(scores, pluralize(scores["images"], "image")))
        lines.append(f"Parentheses hold 95% intervals. Precision and recall are over {rows}.")
    return Metrics({**result, "scored": summary}, lines, build_class_table(result))


def _drop_uncovered_images(dataset: EvaluationSet, detected_ids: set[str]) -> EvaluationSet:
    """Keep the training images in `detected_ids`, and every test image if any is in `detected_ids`."""
    training_ids = dataset.get_image_ids("train")
    test_ids = dataset.get_image_ids("test")
    splits = dict.fromkeys(training_ids & detected_ids, "train")
    if 0 < len(splits) < len(training_ids):
        log.info(
            f"CorLoc is over the {len(splits):,} of {len(training_ids):,} training images "
            "in which the table has a box."
        )
    if test_ids & detected_ids:
        splits |= dict.fromkeys(test_ids, "test")
        if undetected_ids := test_ids - detected_ids:
            log.info(
                f"The table has no box in {len(undetected_ids):,} of {len(test_ids):,} test images. "
                "Their objects count as false negatives."
            )
    return dataset.assign_splits(splits, dataset.description)
