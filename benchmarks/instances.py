"""Measure the pseudo-labels that `instances` selects, and refit the weights of its cues.

    python -m benchmarks.instances RUN...

The runs are of `fast`, on data sets with ground-truth boxes. Values are AP50 by area on the segmented
training images, whose tags are known. The built-in weights were fitted on fruit, kangaroo, plantdoc and VOC.
Cross-validation holds out one data set at a time.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.logistic import fit_logistic_weights
from benchmarks.tables import print_header, print_row
from wsod import Run
from wsod.geometry import CORNERS, iou
from wsod.metrics.average_precision import compute_class_aps
from wsod.stages.localization.instances.ranking import CUE_WEIGHTS, score_candidates, select_candidates

CUE_NAMES = [name for name in CUE_WEIGHTS if name != "bias"]
TARGET_IOU_RANGE = (0.4, 0.65)  # over which the target rises from 0 to 1
L2_PENALTY = 2e-3


def read_cues(run: Run) -> pd.DataFrame:
    """Return the candidates of `run`, with their regression targets and with weights that sum to 1."""
    cues = run.table("instances/cues")
    truth = run.table("truth").groupby(["image_id", "label"], observed=True)
    ious = np.zeros(len(cues))
    for key, rows in cues.groupby(["image_id", "label"]).indices.items():
        ious[rows] = iou(cues[CORNERS].to_numpy()[rows], truth.get_group(key)[CORNERS].to_numpy()).max(axis=1)
    return cues.assign(target=np.interp(ious, TARGET_IOU_RANGE, (0, 1)), weight=1 / len(cues))


def compute_map(run: Run, detections: pd.DataFrame, cues: pd.DataFrame) -> float:
    """Return the mean AP of `detections` on the images and tags of `run` that occur in `cues`."""
    tags = cues[["image_id", "label"]].drop_duplicates()
    truth = run.table("truth")
    aps = compute_class_aps(detections.merge(tags), truth[truth["image_id"].isin(tags["image_id"])])
    return float(np.mean([forms["area"] for forms in aps.values()]))


def main(*run_directories: str) -> None:
    runs = {run: read_cues(run) for run in map(Run, run_directories)}
    print_header(
        "Pseudo-labels", "Run", "Teacher", "Teacher × mask quality", "Built-in", "Left out of the fit"
    )
    for run, cues in runs.items():
        other_cues = pd.concat([other for other in runs.values() if other is not cues])
        held_out_weights = fit_logistic_weights(other_cues, CUE_NAMES, L2_PENALTY)
        scores = [cues["prior"].to_numpy(), score_candidates(cues), score_candidates(cues, held_out_weights)]
        labels = [run.table("from_tags"), *(select_candidates(cues, values) for values in scores)]
        print_row(run.directory.parent.name, *(f"{compute_map(run, table, cues):.1f}" for table in labels))
    weights = fit_logistic_weights(pd.concat(runs.values()), CUE_NAMES, L2_PENALTY)
    terms = (f"`{name}` {weight:.2f}" for name, weight in weights.items())
    print(f"\nWeights fitted on all of these runs: {', '.join(terms)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
