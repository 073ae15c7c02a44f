"""Run the Snakefile in this process. `wsod.train` runs this module as `python -m ... REQUEST ERROR_FILE`."""

import io
import json
import logging
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, redirect_stderr, suppress
from pathlib import Path

from wsod.artifacts.run_record import LOG_DIRECTORY, RunRecord
from wsod.data.annotations.store.run_store import TABLE_NAME
from wsod.data.annotations.store.test_store import TEST_TABLE_NAME
from wsod.engine.progress_monitor import ProgressMonitor
from wsod.errors import WsodError
from wsod.graph.presets import load_config, read_preset
from wsod.runtime.error_handling import exit_on_error
from wsod.runtime.memory import suspend_garbage_collection
from wsod.runtime.package import SOURCE_DIRECTORY
from wsod.runtime.progress import log, log_to_terminal

INTERRUPT_MESSAGE = "Terminating processes on user request"
MAX_LOG_LINES_SHOWN = 12


def run_workflow(
    settings: Mapping[str, object], snakemake_args: Sequence[str], cores: int | None, verbose: bool
) -> tuple[Path, str | None]:
    """Run the workflow, which a process can do only once.

    Args:
        settings: Config overrides, such as `data` and `preset`.
        snakemake_args: Arguments passed through to Snakemake.
        cores: The core limit, or None for all cores.
        verbose: Whether to show the scheduler's output, which otherwise goes to a log file.

    Returns:
        The run directory, and a message if the run has archived the model that it replaces.
    """
    with suspend_garbage_collection():
        config, _ = load_config(settings)  # report invalid settings before Snakemake starts
        import snakemake.cli

        from wsod.engine.snakemake_rules import WorkflowRules
    has_bar = sys.stderr.isatty() and not verbose and os.environ.get("TERM") != "dumb"
    monitor = ProgressMonitor(read_preset(config.preset, Path.cwd()).cost, sys.stderr if has_bar else None)
    WorkflowRules.on_start = monitor.start
    scheduler_output = io.StringIO()
    exit_code = None
    arguments = ["--cores", str(cores), *snakemake_args] if cores else snakemake_args
    try:
        with nullcontext() if verbose else redirect_stderr(scheduler_output):
            snakemake.cli.main(build_snakemake_arguments(settings, arguments))
    except SystemExit as system_exit:
        exit_code = system_exit.code
    finally:
        monitor.stop()
    plan = WorkflowRules.started_plan
    if plan is None:  # a dry run, or an argument that Snakemake refused
        if snakemake_args or exit_code == 1:
            sys.stderr.write(scheduler_output.getvalue())
        raise SystemExit(exit_code)
    run_directory = plan.run_directory
    log_path = run_directory / LOG_DIRECTORY / "snakemake.log"
    with suppress(OSError):  # a job has already reported a full disk
        log_path.parent.mkdir(parents=True, exist_ok=True)
        log_path.write_text(scheduler_output.getvalue(), "utf-8")
    if exit_code:
        raise WsodError(_format_failure(scheduler_output.getvalue(), log_path))
    if RunRecord.read(run_directory).finished and _has_newer_annotations(run_directory):
        from wsod.engine.refresh import refresh_metrics  # slow to import, and an up-to-date run must be quick

        refresh_metrics(run_directory, strict=False)
    return run_directory, WorkflowRules.history_message


def _has_newer_annotations(run_directory: Path) -> bool:
    """No job depends on annotations that training does not read, so Snakemake misses their changes."""
    report_path = run_directory / "report.html"
    if not report_path.exists():
        return False
    report_time = report_path.stat().st_mtime
    paths = (run_directory / TABLE_NAME, run_directory.parent / TEST_TABLE_NAME)
    return any(path.exists() and path.stat().st_mtime > report_time for path in paths)


def _format_failure(scheduler_output: str, log_path: Path) -> str:
    resume_hint = "Finished steps are kept, and the same command resumes the run."
    if INTERRUPT_MESSAGE in scheduler_output:
        return f"the run was interrupted. {resume_hint}"
    if not scheduler_output:  # it was shown already
        return f"the run failed. {resume_hint}"
    failed_rules = re.findall(r"^Error in rule (?:compute_)?(\w+)", scheduler_output, re.MULTILINE)
    if failed_rules:
        cause = f" in {', '.join(dict.fromkeys(failed_rules))}"
    else:
        cause = "\n".join([":", *scheduler_output.splitlines()[-MAX_LOG_LINES_SHOWN:], ""])
    return f"the run failed{cause}. {resume_hint} The logs are in {log_path.parent}."


def build_snakemake_arguments(settings: Mapping[str, object], arguments: Sequence[str]) -> list[str]:
    """Return the command line that runs the Snakefile with `settings` and further `arguments`."""
    # Snakemake reads these as YAML, so JSON keeps a name such as 007 as text. The spaces guard its quotes.
    assignments = [f"{key}= {json.dumps(value, ensure_ascii=False)} " for key, value in settings.items()]
    snakefile = str((SOURCE_DIRECTORY / "Snakefile").resolve())
    if not any(argument.startswith(("--profile", "--executor", "-e")) for argument in arguments):
        arguments = ["--cores", "all", *arguments]  # on a cluster, this would cap the jobs at this machine's
    return [*arguments, "--snakefile", snakefile, "--config", *assignments]


def main() -> None:
    request_path, error_path = sys.argv[1:]
    log_to_terminal()
    # The caller raises errors as exceptions, so they are not printed.
    log.handlers[0].addFilter(lambda record: record.levelno < logging.ERROR)
    error_handler = logging.FileHandler(error_path, encoding="utf-8")
    error_handler.setLevel(logging.ERROR)
    log.addHandler(error_handler)
    with exit_on_error():
        run_workflow(**json.loads(Path(request_path).read_bytes()))


if __name__ == "__main__":
    main()
