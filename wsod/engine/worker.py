"""A process that runs the jobs of a local run, so that they share its imports.

It reads one `JobRequest` a line from standard input, and writes a `JobResult` for each to standard output.
With the argument `fork` it is a fork server, which runs jobs concurrently, each in a child process. Without
it, it runs them in turn in its own process.
"""

import gc
import json
import multiprocessing
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import BinaryIO, NamedTuple, cast

from wsod.engine.job_command import configure_process, run_job_command
from wsod.runtime.memory import suspend_garbage_collection
from wsod.runtime.threads import set_thread_count

FORK_ARGUMENT = "fork"
NVML_CHECK_VARIABLE = "PYTORCH_NVML_BASED_CUDA_CHECK"


class JobRequest(NamedTuple):
    job_id: int
    arguments: list[str]  # of `python -m wsod.engine`
    modules: list[str]  # that the job is expected to import


class JobResult(NamedTuple):
    job_id: int
    exit_code: int  # negative for a signal
    is_last: bool  # whether the worker exits after this job


def write_message(stream: BinaryIO, message: JobRequest | JobResult) -> None:
    """Write `message` to `stream` as one line. If the reader has exited, the message is dropped."""
    with suppress(OSError):
        stream.write(json.dumps(message).encode() + b"\n")


def serve_in_children(requests: BinaryIO, results: BinaryIO) -> None:
    """Fork a child for each job in `requests`, and report to `results` as each exits."""
    context = multiprocessing.get_context("fork")
    children: dict[int, tuple[int, BaseProcess]] = {}  # by sentinel, with their job ids
    while True:
        for source in wait([requests.fileno(), *children]):
            if source in children:
                job_id, child = children.pop(cast(int, source))
                child.join()
                write_message(results, JobResult(job_id, cast(int, child.exitcode), is_last=False))
                continue
            line = requests.readline()
            if not line:
                return
            request = JobRequest(*json.loads(line))
            preload_modules(request.modules)
            child = context.Process(target=_run_child, args=(request.arguments, [requests, results]))
            child.start()
            children[child.sentinel] = (request.job_id, child)


def preload_modules(modules: Iterable[str]) -> None:
    """Import `modules` without initializing CUDA, which a forked child could then not use."""
    is_check_set = NVML_CHECK_VARIABLE in os.environ
    os.environ.setdefault(NVML_CHECK_VARIABLE, "1")
    with suspend_garbage_collection():
        for module in modules:
            with suppress(Exception):  # the job imports it again, and logs the error
                import_module(module)
    if not is_check_set:
        del os.environ[NVML_CHECK_VARIABLE]


def _run_child(arguments: Sequence[str], inherited_streams: Iterable[BinaryIO]) -> None:
    for stream in inherited_streams:  # otherwise the scheduler would not notice if the server died
        stream.close()
    sys.exit(run_job_command(arguments))


def serve_in_process(requests: BinaryIO, results: BinaryIO) -> None:
    """Run the jobs in `requests` in turn, and report to `results`, until one leaves this process unusable."""
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    for line in requests:
        request = JobRequest(*json.loads(line))
        exit_code = run_job_command(request.arguments)
        # CUDA reads the variable once, so this process cannot move to another GPU.
        is_last = exit_code != 0 or os.environ.get("CUDA_VISIBLE_DEVICES") != visible_devices
        _free_job_memory()
        write_message(results, JobResult(request.job_id, exit_code, is_last))
        if is_last:
            return


def _free_job_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
        if torch.backends.mps.is_available():
            torch.mps.empty_cache()


def _detach_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Return private copies of standard input and output. Jobs read nothing, and print to standard error."""
    requests = os.fdopen(os.dup(0), "rb", buffering=0)
    results = os.fdopen(os.dup(1), "wb", buffering=0)
    null_descriptor = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null_descriptor, 0)
    os.close(null_descriptor)
    os.dup2(2, 1)
    return requests, results


def main() -> None:
    requests, results = _detach_standard_streams()
    configure_process()
    with suppress(KeyboardInterrupt):  # the jobs get the signal too
        if sys.argv[1:] == [FORK_ARGUMENT]:
            set_thread_count(1)  # thread pools do not survive a fork
            serve_in_children(requests, results)
        else:
            serve_in_process(requests, results)
        for child in multiprocessing.active_children():
            child.join()
        sys.stdout.flush()
        os._exit(0)  # finalizing torch would take a further second


if __name__ == "__main__":
    main()
