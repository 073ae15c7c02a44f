"""`wsod run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from wsod.artifacts.run_record import RunRecord
from wsod.engine.workflow import run_workflow
from wsod.report.summary import format_run_summary


def run_pipeline(
    settings: Mapping[str, object], snakemake_args: Sequence[str], cores: int | None, verbose: bool
) -> None:
    """Run the workflow of `wsod.train`, but in this process, and print a summary.

    Args:
        settings: Config overrides, such as `data` and `preset`.
        snakemake_args: Arguments passed through to Snakemake.
        cores: The core limit, or None for all cores.
        verbose: Whether to show the scheduler's output, which otherwise goes to a log file.
    """
    working_directory = Path.cwd()
    run_directory, history_message = run_workflow(settings, snakemake_args, cores, verbose)
    if RunRecord.read(run_directory).finished:
        is_below = run_directory.is_relative_to(working_directory)
        display_path = run_directory.relative_to(working_directory) if is_below else run_directory
        print(format_run_summary(display_path, run_directory))
        if history_message:  # again, since progress lines have scrolled it out of view
            print(history_message)
