"""Run one preset on every dataset in a directory, and print one table.

    python -m benchmarks.domains DOMAINS --out OUT [--preset best] [--only chess kits] [-- RUN_ARGUMENTS]

Each subdirectory of DOMAINS is a dataset with ground-truth boxes, and its run is OUT/SET/PRESET. An
interrupted benchmark resumes. Minutes are the sum over a run's jobs, including cached ones.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.tables import print_header, print_row
from benchmarks.timed_runs import time_wsod_command
from wsod import Run

VERDICTS = ("good", "doubtful", "failed")


def parse_arguments(module: str = "domains", description: str | None = __doc__) -> argparse.Namespace:
    parser = argparse.ArgumentParser(f"python -m benchmarks.{module}", description=description)
    parser.add_argument("domains", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--only", nargs="+", metavar="SET")
    parser.add_argument("run_arguments", nargs="*", metavar="ARGUMENT")
    return parser.parse_intermixed_args()


def list_dataset_names(arguments: argparse.Namespace) -> list[str]:
    return arguments.only or sorted(path.name for path in arguments.domains.iterdir() if path.is_dir())


def compute_column_means(rows: Iterable[Sequence[float]]) -> list[float]:
    return [fmean(column) for column in zip(*rows, strict=True)]


def get_metrics(run: Run) -> list[float]:
    """Return the mAP, CorLoc, center-box baseline CorLoc and total minutes of `run`."""
    metrics = run.metrics
    baseline_corloc = metrics["corloc_baselines"]["central_box"]
    return [metrics["map"], metrics["corloc"], baseline_corloc, sum(run.seconds.values()) / 60]


def format_verdicts(run: Run) -> list[str]:
    """Return the overall verdict of `run`, and its number of classes with each of `VERDICTS`."""
    counts = Counter(class_metrics.get("verdict") for class_metrics in run.metrics["classes"].values())
    return [run.metrics.get("verdict", "–"), " / ".join(str(counts[verdict]) for verdict in VERDICTS)]


def main() -> None:
    arguments = parse_arguments()
    options = ["--preset", arguments.preset, *arguments.run_arguments]
    runs = {}
    for name in list_dataset_names(arguments):
        output_directory = arguments.out / name
        time_wsod_command("run", arguments.domains / name, "--out", output_directory, *options)
        runs[name] = Run(output_directory / Path(arguments.preset).stem)
    columns = ("mAP", "CorLoc", "Center-box CorLoc", "Minutes", "Verdict", f"Classes {' / '.join(VERDICTS)}")
    print_header(arguments.preset, "Dataset", *columns)
    for name, run in runs.items():
        print_row(name, *(f"{value:.1f}" for value in get_metrics(run)), *format_verdicts(run))
    means = compute_column_means(map(get_metrics, runs.values()))
    print_row("Mean", *(f"{mean:.1f}" for mean in means), "", "")


if __name__ == "__main__":
    main()
