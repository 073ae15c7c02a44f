"""Measure the error rates of the verdict of runs without instances, and refit its logistic regression.

    python -m benchmarks.verdict RUN...

The runs end in a voter, on datasets with ground-truth boxes, or else all in a head that read box
annotations. Cross-validation holds out one dataset at a time.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.logistic import fit_logistic_weights
from benchmarks.run_results import get_split_image_ids
from benchmarks.tables import print_header, print_row
from wsod import Run
from wsod.geometry import CORNERS
from wsod.stages.results.verdict.evidence import TrainingImage, collect_evidence
from wsod.stages.results.verdict.rule import (
    BOX_SUPERVISED_RULE,
    TAGS_ONLY_RULE,
    VerdictRule,
    classify_corloc,
    estimate_corloc,
)
from wsod.values import Boxes

LOW_CORLOC = 25
HIGH_CORLOC = 70
L2_PENALTY = 3


def build_class_table(run: Run, rule: VerdictRule) -> pd.DataFrame:
    """Return one row per class of `run`: its evidence, true CorLoc, estimate by `rule` and sample weight."""
    image_ids = get_split_image_ids(run, "train")
    tags = run.table("tags")
    candidates = run.table("candidates").groupby("image_id")
    tag_matrix = pd.crosstab(tags["image_id"], tags["label"])
    tag_matrix = tag_matrix.reindex(image_ids, columns=run.classes, fill_value=0)
    instance_counts = -tag_matrix.to_numpy(int)  # -1 marks a tag with an unknown count

    def load_image(index: int) -> TrainingImage:
        image_id = image_ids[index]
        rows = candidates.get_group(image_id)
        record = run.get_image_record(image_id)
        boxes = Boxes(rows[CORNERS].to_numpy(), rows["score"].to_numpy(), rows["label"].to_numpy(str))
        return TrainingImage(boxes, (record["width"], record["height"]), run.features(image_id)[0].values)

    evidence = collect_evidence(load_image, run.classes, instance_counts, run.threshold)
    table = pd.DataFrame(evidence).T.assign(dataset=Path(run.config["data"]).name)
    table["corloc"] = [run.metrics["classes"][name]["corloc"] for name in evidence]
    table["estimate"] = [estimate_corloc(class_evidence, rule)[0] for class_evidence in evidence.values()]
    table["weight"] = len(table) ** -0.5  # so that a dataset with many classes does not dominate
    return table.dropna()


def fit_rule(table: pd.DataFrame, feature_names: list[str]) -> pd.Series:
    """Return the weights and the `bias` of a logistic regression of CorLoc on `feature_names` of `table`."""
    samples = table.assign(target=table["corloc"] / 100)
    return pd.Series(fit_logistic_weights(samples, feature_names, L2_PENALTY / len(table)))


def cross_validate(table: pd.DataFrame, feature_names: list[str]) -> np.ndarray:
    """Estimate the CorLoc of each row of `table` from `feature_names`, leaving its dataset out of the fit."""
    estimates = np.zeros(len(table))
    for dataset in table["dataset"].unique():
        is_held_out = (table["dataset"] == dataset).to_numpy()
        weights = fit_rule(table[~is_held_out], feature_names)
        estimates[is_held_out] = expit(table[is_held_out].assign(bias=1)[weights.index] @ weights)
    return estimates


def print_errors(title: str, estimates: np.ndarray, corloc: np.ndarray) -> None:
    verdicts = np.array(list(map(classify_corloc, estimates)))
    outcomes = (
        verdicts[corloc < LOW_CORLOC] == "good",
        verdicts[corloc > HIGH_CORLOC] == "failed",
        verdicts == "doubtful",
    )
    print_row(title, *(f"{outcome.sum()} of {len(outcome)}" for outcome in outcomes))


def main(*run_directories: str) -> None:
    runs = list(map(Run, run_directories))
    rule = BOX_SUPERVISED_RULE if runs[0].config["boxes"] else TAGS_ONLY_RULE
    table = pd.concat([build_class_table(run, rule) for run in runs])
    feature_names = [term.measure for term in rule.terms]
    corloc = table["corloc"].to_numpy()
    columns = (f"CorLoc < {LOW_CORLOC}, rated good", f"CorLoc > {HIGH_CORLOC}, rated failed", "Doubtful")
    print_header("Classes", "Coefficients", *columns)
    print_errors("Built-in", table["estimate"].to_numpy(), corloc)
    if table["dataset"].nunique() > 2:
        print_errors("Leave-one-dataset-out", cross_validate(table, feature_names), corloc)
        weights = fit_rule(table, feature_names)
        means = table[feature_names].mean()
        print(f"\nBias at the means: {weights['bias'] + means @ weights[feature_names]:.2f}")
        print(pd.DataFrame({"weight": weights[feature_names], "mean": means}).round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
