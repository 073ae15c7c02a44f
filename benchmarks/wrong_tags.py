"""Measure how many corrupted training tags rank among a run's most suspect tags.

    python -m benchmarks.wrong_tags RUN [RUN_ARGUMENT ...]

5% of a run's training tags are replaced by another class, and `fast` is trained on the result in the same
output directory.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.tables import print_header, print_row
from benchmarks.timed_runs import time_wsod_command
from wsod import Run

CORRUPTED_FRACTION = 0.05
INSPECTED_FRACTION = 0.1
RUN_NAME = "wrong-tags"


def corrupt_tags(run: Run) -> pd.DataFrame:
    """Return the tags of `run` with label noise in the training split, marked in `is_corrupted`."""
    rng = np.random.default_rng(0)
    tags = run.table("tags").join(run.images[["path", "split"]], on="image_id").astype({"label": str})
    tags["is_corrupted"] = False
    for row in tags.query("split == 'train'").sample(frac=CORRUPTED_FRACTION, random_state=rng).index:
        image_labels = tags.loc[tags["image_id"] == tags.at[row, "image_id"], "label"]
        tags.at[row, "label"] = rng.choice(np.setdiff1d(run.classes, image_labels))
        tags.at[row, "is_corrupted"] = True
    return tags


def main(run_directory: str, *run_arguments: str) -> None:
    run = Run(run_directory)
    output_directory = run.directory.parent
    tags = corrupt_tags(run)
    tags_path = output_directory / f"{RUN_NAME}.csv"
    tags[["path", "label", "split"]].rename(columns={"path": "image"}).to_csv(tags_path, index=False)
    time_wsod_command("run", tags_path, "--out", output_directory, "--name", RUN_NAME, *run_arguments)

    noisy_run = Run(output_directory / RUN_NAME)
    suspects = noisy_run.table("suspect_tags").join(noisy_run.images["path"], on="image_id")
    top_suspects = suspects.head(round(INSPECTED_FRACTION * len(suspects)))
    corrupted_tags = tags.query("is_corrupted")
    detected_tags = top_suspects.merge(corrupted_tags, on=["path", "label"])
    print_header(output_directory.name, "Corrupted tags", f"Among the {INSPECTED_FRACTION:.0%} most suspect")
    print_row(len(corrupted_tags), len(detected_tags))


if __name__ == "__main__":
    main(*sys.argv[1:])
