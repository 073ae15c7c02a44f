"""Kill and restart a run at random times until it finishes, and compare it with an uninterrupted run.

    python -m benchmarks.kills OUT [KILLS]

Each kill sends SIGKILL or SIGTERM to the process group, or only to its leader, which orphans the jobs.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.timed_runs import WSOD_COMMAND, build_set_options

SMALL_RUN_ASSIGNMENTS = [
    "demo={train_images: 12, test_images: 4}",
    "nodes={features: {scales: [140]}, p0: {size: 128}, edges: {size: 128}, survey: {zooms: false}}",
    "nodes.class_maps={probe: {min_steps: 40}, train: {min_steps: 40}}",
    "every.voter={min_scenes: 4, width: 64, train: {min_steps: 60}}",
    "nodes.segmenter.size=256",
    "nodes.instances={point_count: 1, box_count: 1, max_rounds: 2}",
    "nodes.student={long_side: 140, patch_count: 3000, train: {min_steps: 60}}",
]
COMPARED_FILES = [
    "model/student/weights.safetensors",
    "refiner/weights.safetensors",
    "detections/boxes.parquet",
]
KILL_DELAY_FRACTIONS = (0.05, 0.4)  # of the uninterrupted run's duration


def start_run(output_directory: Path) -> subprocess.Popen:
    options = ["--out", str(output_directory), *build_set_options(SMALL_RUN_ASSIGNMENTS)]
    command = [*WSOD_COMMAND, "run", "demo", *options]
    with Path(f"{output_directory}.log").open("a") as log_file:
        return subprocess.Popen(command, stdout=log_file, stderr=log_file, start_new_session=True)


def run_with_kills(
    output_directory: Path, max_kills: int, run_seconds: float, rng: random.Random
) -> tuple[int, int]:
    """Restart a run in `output_directory` until it exits, killing it as `rng` draws up to `max_kills` times.

    The delays are fractions of `run_seconds`, the duration of an uninterrupted run.

    Returns:
        The final exit status and the number of kills.
    """
    for kill_count in range(max_kills):
        process = start_run(output_directory)
        try:
            return process.wait(run_seconds * rng.uniform(*KILL_DELAY_FRACTIONS)), kill_count
        except subprocess.TimeoutExpired:
            send_signal = rng.choice([os.kill, os.killpg, os.killpg])
            send_signal(process.pid, rng.choice([signal.SIGKILL, signal.SIGTERM]))
            process.wait()
            time.sleep(0.2)
    return start_run(output_directory).wait(), max_kills


def read_results(output_directory: Path) -> list[bytes]:
    return [(output_directory / "fast" / name).read_bytes() for name in COMPARED_FILES]


def main(output_directory: str, kills: str = "20") -> None:
    reference_directory = Path(output_directory, "reference")
    interrupted_directory = Path(output_directory, "interrupted")
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    shutil.rmtree(reference_directory, ignore_errors=True)
    start_time = time.monotonic()
    if start_run(reference_directory).wait():
        sys.exit(f"The uninterrupted run failed: see {reference_directory}.log")
    run_seconds = time.monotonic() - start_time
    rng = random.Random(0)
    total_kills = 0
    while total_kills < int(kills):
        shutil.rmtree(interrupted_directory, ignore_errors=True)
        exit_status, kill_count = run_with_kills(
            interrupted_directory, int(kills) - total_kills, run_seconds, rng
        )
        total_kills += kill_count
        if exit_status:
            sys.exit(f"A run failed after {total_kills} kills: see {interrupted_directory}.log")
        if read_results(interrupted_directory) != read_results(reference_directory):
            sys.exit(f"The results differ after {total_kills} kills.")
        print(f"After {total_kills} kills, the weights and detections are identical.")


if __name__ == "__main__":
    main(*sys.argv[1:])
