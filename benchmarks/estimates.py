"""Compare the verdict's estimates, which use no box, with the precision and recall on test images.

    python -m benchmarks.estimates RUN...

The runs have an `instances` node, on data sets with ground-truth boxes. The estimate of recall uses any
instance counts of the data set.
"""

import sys

from benchmarks.tables import print_header, print_row
from wsod import Run

RATES = ("precision", "recall")


def count_covered_rates(run: Run) -> tuple[int, int]:
    """Return the number of class rates of `run` that lie in their estimated intervals, and the total."""
    outcomes = []
    for label, measured in run.metrics["box_metrics"]["classes"].items():
        for rate in RATES:
            interval = run.metrics["classes"][label].get(f"estimated_{rate}_interval")
            if interval and measured.get(rate):
                outcomes.append(interval[0] <= measured[rate]["value"] <= interval[1])
    return sum(outcomes), len(outcomes)


def main(*run_directories: str) -> None:
    columns = [f"{rate.capitalize()}, estimated / measured" for rate in RATES]
    print_header("Verdicts", "Run", "Verdict", "mAP", *columns, "Class rates in their intervals")
    for run in map(Run, run_directories):
        metrics = run.metrics
        rates = [
            f"{metrics[f'estimated_{rate}']} / {metrics['box_metrics'][rate]['value']:.0f}" for rate in RATES
        ]
        coverage = "{} of {}".format(*count_covered_rates(run))
        print_row(run.directory.parent.name, metrics["verdict"], f"{metrics['map']:.1f}", *rates, coverage)


if __name__ == "__main__":
    main(*sys.argv[1:])
