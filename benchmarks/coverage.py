"""Measure how often the 95% intervals from a few annotated test images contain the value on all of them.

    python -m benchmarks.coverage RUN [RUN ...] [--images 30] [--samples 200] [--baseline RUN]

Samples of a run's test images are drawn without replacement, as `wsod review --test` draws them, and with
replacement, which stands for a much larger test set. With `--baseline`, the paired intervals of the
differences from that run are measured too. The intervals' method was chosen on fruit, VOC and plantdoc.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.tables import print_header, print_row
from wsod import Run
from wsod.evaluation.descriptions import METRIC_NAMES
from wsod.evaluation.ground_truth import read_dataset_truth
from wsod.metrics.bootstrap import Bootstrap
from wsod.metrics.intervals import Estimate
from wsod.metrics.scores import bootstrap_boxes, summarize_change, summarize_scores
from wsod.metrics.summary import drop_unchecked

CLASS_AP = "class AP"
EstimateKey = tuple[str, str]  # the metric, and the class or ""


class TestSet:
    """The test detections and boxes of the run in `run_directory`."""

    __test__ = False  # not a pytest class

    def __init__(self, run_directory: Path) -> None:
        self._run = Run(run_directory)
        ground_truth = read_dataset_truth(self._run)
        if ground_truth is None:
            raise SystemExit(f"{run_directory} has no ground-truth test box.")
        self.image_ids = ground_truth.image_ids
        detections = drop_unchecked(self._run.table("detections"), ground_truth.unchecked)
        self._tables = [
            (table, table.groupby("image_id").indices) for table in (detections, ground_truth.truth)
        ]

    def bootstrap_sample(self, image_ids: list[str]) -> Bootstrap:
        """Score `image_ids`. Each repetition of an id counts as an image of its own."""
        new_ids = [f"{index:07}" for index in range(len(image_ids))]
        samples = []
        for table, rows_by_image in self._tables:
            rows = [rows_by_image.get(image_id, np.zeros(0, int)) for image_id in image_ids]
            samples.append(
                table.iloc[np.concatenate(rows)].assign(image_id=np.repeat(new_ids, list(map(len, rows))))
            )
        detections, truth = samples
        return bootstrap_boxes(detections, truth, new_ids, self._run.class_thresholds, self._run.config["ap"])


def compute_estimates(
    test_set: TestSet, baseline: TestSet | None, image_ids: list[str]
) -> dict[EstimateKey, Estimate]:
    """Return every defined estimate of `test_set` on `image_ids`, and of its differences from `baseline`."""
    bootstrap = test_set.bootstrap_sample(image_ids)
    scores = summarize_scores(bootstrap)
    estimates = {(name, ""): scores[key] for key, name in METRIC_NAMES.items()}
    estimates |= {(CLASS_AP, label): values["ap"] for label, values in scores["classes"].items()}
    if baseline:
        change = summarize_change(baseline.bootstrap_sample(image_ids), bootstrap)
        estimates |= {
            (f"{name} difference", ""): change[key]["difference"] for key, name in METRIC_NAMES.items()
        }
    return {key: estimate for key, estimate in estimates.items() if estimate}


def measure_coverage(
    test_set: TestSet, baseline: TestSet | None, image_count: int, sample_count: int, replace: bool
) -> Iterator[tuple[str, float, float, float, float]]:
    """Yield each metric's name, mean true value, bias, mean interval width and coverage, in percent.

    Args:
        test_set: The run to score.
        baseline: The run to compare it with, if any.
        image_count: The size of a sample.
        sample_count: The number of samples.
        replace: Whether to sample with replacement.
    """
    expected = compute_estimates(test_set, baseline, test_set.image_ids)
    generator = np.random.default_rng(0)
    results = defaultdict(list)
    for _ in range(sample_count):
        image_ids = generator.choice(test_set.image_ids, image_count, replace).tolist()
        for key, estimate in compute_estimates(test_set, baseline, image_ids).items():
            true_value = expected[key]["value"]
            is_covered = estimate["low"] <= true_value <= estimate["high"]
            width = estimate["high"] - estimate["low"]
            results[key[0]].append((true_value, estimate["value"] - true_value, width, 100 * is_covered))
    for name, rows in results.items():
        true_value, bias, width, coverage = (fmean(column) for column in zip(*rows, strict=True))
        yield name, true_value, bias, width, coverage


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=30)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--baseline", type=Path)
    arguments = parser.parse_args()
    baseline = TestSet(arguments.baseline) if arguments.baseline else None
    for run_directory in arguments.runs:
        test_set = TestSet(run_directory)
        if len(test_set.image_ids) < arguments.images:
            raise SystemExit(f"{run_directory} has only {len(test_set.image_ids)} test images with boxes.")
        if baseline and baseline.image_ids != test_set.image_ids:
            raise SystemExit(f"{run_directory} and {arguments.baseline} have different test images.")
        sampling = f"{arguments.samples} samples of {arguments.images} of {len(test_set.image_ids)} images"
        title = f"{run_directory.parent.name}: {sampling}"
        print_header(title, "Metric", "On all images", "Bias", "Width", "Coverage, %", "With replacement, %")
        subsets, resamples = (
            {
                name: values
                for name, *values in measure_coverage(
                    test_set, baseline, arguments.images, arguments.samples, replace
                )
            }
            for replace in (False, True)
        )
        for name, values in subsets.items():
            print_row(name, *(f"{value:.1f}" for value in (*values, resamples[name][-1])))


if __name__ == "__main__":
    main()
