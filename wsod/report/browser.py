"""The data of the report's image browser, which workflow/templates/browser.js displays.

A table is an object of columns. Its `image` and `label` are indices into the images and the classes.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from wsod.geometry import CORNERS
from wsod.graph.finished_run import Run
from wsod.report.class_maps import render_class_maps
from wsod.report.evaluation import Evaluation
from wsod.report.images import ImageLoader, embed_images, list_public_images
from wsod.report.masks import read_mask_outlines
from wsod.report.outcomes import Outcomes, compute_outcomes
from wsod.report.thresholds import compute_levels, list_thresholds

# With the limits on pixels, masks and class maps, these bound the page's size.
MAX_IMAGE_COUNT = 50_000
MAX_ROW_COUNT = 400_000  # boxes and tags
SPLIT_ORDER = {"test": 0, "train": 1, "untagged": 2}


@dataclass(frozen=True)
class BrowserData:
    content: dict[str, Any]  # the JSON that the script reads
    omitted_image_count: int  # because of the size limits


def build_browser_data(
    run: Run, tag_evaluation: Evaluation, box_evaluation: Evaluation | None, loader: ImageLoader
) -> BrowserData:
    """Collect every public image of a run, with its boxes, masks and class maps.

    Args:
        run: The finished run.
        tag_evaluation: Its evaluation on tags.
        box_evaluation: Its evaluation on ground-truth boxes, if it has any.
        loader: The source of its images. Those that it cannot load are left out.
    """
    thresholds = list_thresholds(run.threshold)
    outcomes = compute_outcomes(run, box_evaluation, thresholds)
    public_ids = list_public_images(run)
    image_ids = _select_images(run, public_ids, outcomes, box_evaluation)
    omitted_image_count = len(public_ids) - len(image_ids)
    masks = read_mask_outlines(run, set(image_ids))
    lacks_masks = ~image_ids.isin(masks["image_id"])
    class_maps = render_class_maps(run, image_ids[np.argsort(lacks_masks, kind="stable")])
    data_uris = embed_images(loader, image_ids, detailed_ids=set(class_maps["image_id"]))
    image_ids = image_ids[~image_ids.isin(list(loader.errors))]

    tables = {
        "detections": outcomes.detections,
        "truth": outcomes.truth.drop(columns="difficult"),
        "tags": outcomes.tags,
        "pseudo_labels": outcomes.pseudo_labels,
        "masks": masks,
        "class_maps": class_maps,
    }
    classes = sorted(
        {*run.metrics["classes"]}.union(*(table["label"].dropna().unique() for table in tables.values()))
    )
    evaluations = [evaluation for evaluation in (box_evaluation, tag_evaluation) if evaluation]
    content = {
        "classes": classes,
        "thresholds": [float(f"{threshold:.3g}") for threshold in thresholds],
        "min_level": outcomes.min_level,
        "default_level": int(compute_levels(run.threshold, thresholds)),
        "class_thresholds": [run.class_thresholds.get(label, run.threshold) for label in classes],
        "evaluations": [_serialize_evaluation(evaluation, classes) for evaluation in evaluations],
        "images": _serialize_images(run, image_ids, data_uris),
        "tables": {name: _serialize_table(table, image_ids, classes) for name, table in tables.items()},
    }
    return BrowserData(content, omitted_image_count)


def _select_images(
    run: Run, public_ids: pd.Index, outcomes: Outcomes, box_evaluation: Evaluation | None
) -> pd.Index:
    """Return the `public_ids` that fit the limits. Evaluated images come first, then the splits in order."""
    is_evaluated = public_ids.isin(box_evaluation.image_ids if box_evaluation else [])
    split_ranks = run.images.loc[public_ids, "split"].map(SPLIT_ORDER).to_numpy()
    image_ids = public_ids[np.lexsort([split_ranks, ~is_evaluated])][:MAX_IMAGE_COUNT]
    tables = (outcomes.detections, outcomes.truth, outcomes.tags, outcomes.pseudo_labels)
    row_counts = sum(table["image_id"].value_counts().reindex(image_ids, fill_value=0) for table in tables)
    return image_ids[np.cumsum(np.asarray(row_counts)) <= MAX_ROW_COUNT]


def _serialize_images(run: Run, image_ids: pd.Index, data_uris: dict[str, str]) -> dict[str, list[Any]]:
    images = run.images.loc[image_ids]
    run_directory = run.directory.resolve()
    return images[["image_id", "split", "width", "height"]].to_dict("list") | {
        "url": [quote(Path(os.path.relpath(path, run_directory)).as_posix()) for path in images["path"]],
        "data_uri": [data_uris.get(image_id) for image_id in image_ids],
    }


def _serialize_table(table: pd.DataFrame, image_ids: pd.Index, classes: list[str]) -> dict[str, list[Any]]:
    table = table[table["image_id"].isin(image_ids)]
    columns = {
        "image": image_ids.get_indexer(table["image_id"]),
        "label": pd.Index(classes).get_indexer(table["label"]),  # -1 for a mask without a class
    }
    for name, values in table.drop(columns=["image_id", "label"]).items():
        if name in CORNERS or values.dtype == bool:
            values = values.astype(float).round().astype(int)
        elif name == "score":
            values = values.astype(float).round(4)
        columns[name] = values
    return {name: values.tolist() for name, values in columns.items()}


def _serialize_evaluation(evaluation: Evaluation, classes: list[str]) -> dict[str, Any]:
    """Return each class's counts at each threshold, followed by the counts at its default threshold."""
    class_counts = []
    for label in classes:
        counts = evaluation.threshold_counts.get(label)
        class_counts.append(
            {
                "targets": int(evaluation.target_counts.get(label, 0)),
                "has_negatives": not evaluation.is_always_tagged(label),
                "predictions": counts.predictions.tolist() if counts else [],
                "true_positives": counts.true_positives.tolist() if counts else [],
            }
        )
    return {"unit": evaluation.unit, "images": evaluation.describe_images(), "classes": class_counts}
