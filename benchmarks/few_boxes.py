"""Measure mAP against the number of annotated images, simulating the annotator with ground truth.

    python -m benchmarks.few_boxes DOMAINS --out OUT [--preset best] [--only chess kits] [-- RUN_ARGUMENTS]

Each subdirectory of DOMAINS is a dataset with ground-truth boxes. It is trained on tags only, and then with
the boxes of random images, of the first images of the review queue, and of all images. An interrupted
benchmark resumes.
"""

from pathlib import Path

import pandas as pd

from benchmarks.domains import compute_column_means, list_dataset_names, parse_arguments
from benchmarks.tables import print_header, print_row
from benchmarks.timed_runs import time_wsod_command
from wsod import Run

COLUMNS = ("Tags only", "20 random", "First 20 queued", "First 50 queued", "All", "Seconds to retrain on 20")


def write_annotations(run: Run, image_ids: pd.Series, path: Path) -> None:
    """Write the ground truth of `image_ids` in `run` to the CSV file `path`, as `wsod review` does.

    An image with no object has one row with no box.
    """
    ground_truth = run.table("truth").query("not difficult").drop(columns="difficult")
    rows = image_ids.to_frame().merge(ground_truth, how="left")
    rows.rename(columns={"image_id": "image"}).to_csv(path, index=False)


def measure_learning_curve(data: Path, output_directory: Path, options: list[str]) -> list[float]:
    """Return the values of `COLUMNS` for runs on `data` in `output_directory` with command-line `options`."""
    seconds = {}

    def train_run(name: str, *box_options: object) -> Run:
        arguments = [data, "--out", output_directory, "--name", name, *box_options, *options]
        seconds[name] = time_wsod_command("run", *arguments)
        return Run(output_directory / name)

    tags_run = train_run("tags")
    queue = tags_run.table("review")["image_id"]
    subsets = {
        "random20": queue.sort_values().sample(20, random_state=0),
        "queue20": queue[:20],
        "queue50": queue[:50],
    }
    runs = [tags_run]
    for name, image_ids in subsets.items():
        annotations_path = output_directory / f"{name}.csv"
        write_annotations(tags_run, image_ids, annotations_path)
        runs.append(train_run(name, "--boxes", annotations_path))
    runs.append(train_run("all", "--boxes", "all"))
    return [*(run.metrics["map"] for run in runs), seconds["queue20"]]


def main() -> None:
    arguments = parse_arguments("few_boxes", __doc__)
    options = ["--preset", arguments.preset, *arguments.run_arguments]
    curves = {
        name: measure_learning_curve(arguments.domains / name, arguments.out / name, options)
        for name in list_dataset_names(arguments)
    }
    print_header(arguments.preset, "Dataset", *COLUMNS)
    for name, values in [*curves.items(), ("Mean", compute_column_means(curves.values()))]:
        print_row(name, *(f"{value:.1f}" for value in values))


if __name__ == "__main__":
    main()
