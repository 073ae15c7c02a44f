"""Measure the start-up cost of a small run and of each command.

    python -m benchmarks.startup OUT

Times are CPU seconds (user and system, of all processes), and multiples of one `import torch, timm` in the
same environment. P¹ is computed for ten built-in scenes from an empty cache, with compiled kernels and
downloaded weights. The commands use the run of `make run`, which is trained in OUT unless it is there.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.tables import print_header, print_row
from benchmarks.timed_runs import WSOD_COMMAND
from wsod.runtime.package import SOURCE_DIRECTORY

SNAKEMAKE_COMMAND = [sys.executable, "-m", "snakemake", "--snakefile", SOURCE_DIRECTORY / "Snakefile"]
TEN_IMAGES = "demo={train_images: 8, test_images: 2}"


def measure_cpu_seconds(*command: object) -> float:
    """Run `command` with its output on standard error, and return the CPU time of all its processes."""
    before = os.times()
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main(output_directory: str) -> None:
    demo_directory = Path(output_directory, "demo").absolute()
    run_directory = demo_directory / "fast"
    demo_settings = [
        "--configfile",
        SOURCE_DIRECTORY / "workflow/demo.yaml",
        "--config",
        f"out={demo_directory}",
    ]
    make_run = [*SNAKEMAKE_COMMAND, "--cores", "all", *demo_settings]
    with tempfile.TemporaryDirectory() as temp_directory:
        p1_settings = ["--config", f"out={temp_directory}/p1", TEN_IMAGES]
        commands = {
            "P¹ of ten images": [*SNAKEMAKE_COMMAND, "p1", "--cores", "all", *p1_settings],
            "`make run`": make_run,
            "`make run` with nothing to do": make_run,
            "`wsod --help`": [*WSOD_COMMAND, "--help"],
            "`wsod check demo`": [*WSOD_COMMAND, "check", "demo"],
            "`wsod evaluate RUN`": [*WSOD_COMMAND, "evaluate", run_directory],
            "`wsod export RUN`, as COCO": [
                *WSOD_COMMAND,
                *("export", run_directory, "--format", "coco", "--to", f"{temp_directory}/coco"),
            ],
        }
        if (run_directory / "report.html").exists():
            measure_cpu_seconds(*commands.pop("`make run`"))
        else:
            shutil.rmtree(demo_directory, ignore_errors=True)
        import_seconds = min(
            measure_cpu_seconds(sys.executable, "-c", "import torch, timm") for _ in range(2)
        )
        print_header("Start-up", "Command", "CPU seconds", "Imports")
        print_row("`import torch, timm`", f"{import_seconds:.1f}", "1.0 ×")
        for title, command in commands.items():
            seconds = measure_cpu_seconds(*command)
            print_row(title, f"{seconds:.1f}", f"{seconds / import_seconds:.1f} ×")


if __name__ == "__main__":
    main(*sys.argv[1:])
