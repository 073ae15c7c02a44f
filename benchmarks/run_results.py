"""Read and score the results of a finished run."""

from statistics import fmean

import pandas as pd

from wsod import Run
from wsod.metrics.average_precision import compute_class_aps


def get_split_image_ids(run: Run, split: str) -> pd.Index:
    return run.images.index[run.images["split"] == split]


def compute_mean_ap(run: Run, detections: pd.DataFrame, image_ids: pd.Index, form: str = "11-point") -> float:
    """Return the mAP of `detections` on `image_ids` of `run`, in percent. `form` is "11-point" or "area"."""
    ground_truth = run.table("truth")
    ground_truth = ground_truth[ground_truth["image_id"].isin(image_ids)]
    detections = detections[detections["image_id"].isin(image_ids)]
    return fmean(ap[form] for ap in compute_class_aps(detections, ground_truth).values())
