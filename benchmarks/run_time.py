"""Measure how much of a run's time lies outside its networks' forward and backward passes.

    python -m benchmarks.run_time DATA [RUN_ARGUMENTS]

`fast` runs from an empty cache on 300 training and 150 test images. py-spy samples the stack of each running
thread in every process, so a share is of busy thread time. Downloads and compiled kernels stay cached.
"""

import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from benchmarks.tables import print_header, print_row
from benchmarks.timed_runs import WSOD_COMMAND, build_set_options, time_command
from wsod import Run

ASSIGNMENTS = ["max_train_images=300", "max_test_images=150"]
SAMPLES_PER_SECOND = 10
NETWORKS = "Networks, forward and backward"
# A sample belongs to the first category whose pattern is anywhere in its stack.
CATEGORY_PATTERNS = {
    "Imports and compilation": r"importlib|numba/core/",
    NETWORKS: r"_call_impl \(|forward_batch \(|backward \(torch/",
    "Optimizer steps": r"torch/optim/",
    "Planning and scheduling": r"snakemake/|engine/planner",
    "Decoding and resizing images": r"PIL/|images/decoding",
    "Reading and writing artifacts": r"zarr/|pyarrow/|safetensors/|artifacts/",
    "Everything else": "",
}


def count_samples(lines: Iterable[str]) -> Counter[str]:
    """Count the samples of each of CATEGORY_PATTERNS in `lines`, which are in py-spy's raw format."""
    counts = Counter[str]()
    for line in lines:
        stack, _, count = line.replace("\\", "/").rpartition(" ")
        frames = ";".join(frame for frame in stack.split(";") if not frame.startswith("process "))
        category = next(name for name, pattern in CATEGORY_PATTERNS.items() if re.search(pattern, frames))
        counts[category] += int(count)
    return counts


def main(data: str, *run_arguments: str) -> None:
    profiler = shutil.which("py-spy", path=Path(sys.executable).parent)
    if profiler is None:
        sys.exit("py-spy is not installed: install wsod with its `dev` extra.")
    with tempfile.TemporaryDirectory() as temp_directory:
        samples_path = Path(temp_directory, "samples")
        sampling = ["--subprocesses", "--nonblocking", "--format", "raw", "--rate", SAMPLES_PER_SECOND]
        options = ["--out", temp_directory, "--name", "run", *build_set_options(ASSIGNMENTS), *run_arguments]
        seconds = time_command(
            profiler,
            "record",
            *sampling,
            "--output",
            samples_path,
            "--",
            *WSOD_COMMAND,
            "run",
            data,
            *options,
        )
        run = Run(Path(temp_directory, "run"))  # raises if the run failed, which py-spy does not report
        image_count = len(run.images)
        counts = count_samples(samples_path.read_text("utf-8").splitlines())

    print(
        f"The run on {image_count:,} images took {seconds / 60:.1f} minutes, of which "
        f"{1 - counts[NETWORKS] / counts.total():.0%} lay outside the networks."
    )
    print_header("By activity", "Activity", "Share")
    for category, count in counts.most_common():
        print_row(category, f"{count / counts.total():.1%}")
    print_header("By node", "Node", "Seconds, summed over its jobs")
    for name, node_seconds in run.seconds.items():
        print_row(name, f"{node_seconds:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
