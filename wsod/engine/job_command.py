"""Run one job of a saved plan: `python -m wsod.engine OUT/cache/runs/NAME.json compute detector`."""

import argparse
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, suppress
from importlib import import_module
from pathlib import Path

from wsod.engine.progress_events import CLEAR_LINE, JobReporter, get_events_path
from wsod.errors import WsodError
from wsod.runtime.memory import keep_freed_memory, suspend_garbage_collection
from wsod.runtime.progress import log, progress_listeners
from wsod.runtime.threads import set_thread_count


def parse_arguments(command_line: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m wsod.engine", description=__doc__)
    parser.add_argument("plan", type=_parse_absolute_path)
    parser.add_argument("action", choices=("compute", "publish"))
    parser.add_argument("step", help="a node's name, or that of an entry of the run directory")
    parser.add_argument("shard", nargs="?", default="", help="of a per-image node: `1of2`, or its full name")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--log", type=_parse_absolute_path)
    parser.add_argument(
        "--to", type=_parse_absolute_path, help="a new directory for the artifact, to try edited code"
    )
    return parser.parse_args(command_line)


def configure_process() -> None:
    """Tune the allocator and OpenMP. The latter must precede the import of torch."""
    # On a busy machine, spin-waiting threads make training several times slower.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    keep_freed_memory()


def run_job_command(command_line: Sequence[str]) -> int:
    """Run the job that the arguments in `command_line` describe, and return its exit code."""
    arguments = parse_arguments(command_line)
    configure_process()
    if arguments.threads:
        set_thread_count(arguments.threads)
    title = f"{arguments.step} {arguments.shard.partition('-')[0]}".strip()
    # The jobs that only copy files are too short to count as steps.
    is_step = arguments.action == "compute" or arguments.step == "publish"
    reporter = (
        JobReporter(get_events_path(arguments.plan), arguments.step, arguments.shard) if is_step else None
    )
    with ExitStack() as stack:
        if reporter:
            title = reporter.step_label + title
            progress_listeners.append(reporter.report_loop)
            stack.callback(progress_listeners.remove, reporter.report_loop)
        stack.enter_context(_log_job(title, arguments.log, erases_bar=bool(reporter and reporter.has_bar)))
        exit_code = _run_action(arguments)
    if reporter and not exit_code:
        reporter.report_end()
    return exit_code


def _run_action(arguments: argparse.Namespace) -> int:
    try:
        with suspend_garbage_collection():
            actions = import_module("wsod.engine.actions")
            plan = actions.Plan.read(arguments.plan)
        with chdir(arguments.plan.parents[2]):
            if arguments.action == "compute":
                actions.run_compute_job(plan, arguments.step, arguments.shard, arguments.to)
            else:
                actions.run_publish_job(plan, arguments.step)
    except (WsodError, OSError) as error:
        log.error(error)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:
        if sys.gettrace():  # let the debugger handle it
            raise
        log.exception("failed")
        return 1
    return 0


def _parse_absolute_path(path: str) -> Path:
    return Path(path).absolute()


@contextmanager
def _log_job(title: str, path: Path | None, erases_bar: bool) -> Iterator[None]:
    log.setLevel(logging.INFO)
    log.propagate = False
    prefixes: dict[logging.Handler, str] = {
        logging.StreamHandler(): CLEAR_LINE if erases_bar and sys.stderr.isatty() else ""
    }
    if path:
        prefixes[logging.FileHandler(path, "w", "utf-8")] = ""
    for handler, prefix in prefixes.items():
        handler.setFormatter(logging.Formatter(f"{prefix}%(asctime)s {title}: %(message)s", "%H:%M:%S"))
        log.addHandler(handler)
    try:
        yield
    finally:
        for handler in prefixes:
            log.removeHandler(handler)
            with suppress(OSError):  # a full disk, which the job has reported
                handler.close()
