"""Run the jobs of a local run in the processes of `wsod.engine.worker`."""

import itertools
import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import BinaryIO, cast

from wsod.engine.plan import Plan
from wsod.engine.worker import FORK_ARGUMENT, JobRequest, JobResult, write_message

# Windows has no fork, and on macOS the system's frameworks, such as Metal, do not survive one.
CAN_FORK = sys.platform == "linux"
TORCH_MODULES = ("wsod.engine.training", "timm")
KERNEL_MODULES = ("cv2", "wsod.engine.numba_preload")
NETWORK_OUTPUT_TYPES = ("backbone", "segmenter")


def list_job_modules(plan: Plan, action: str, name: str) -> list[str]:
    """Return the modules to preload for the job of `plan` that runs `action` on the node or entry `name`.

    An omission costs only time. User-defined kinds are left out, since their imports may not survive a fork.
    """
    kind_modules = {type(node).__module__ for node in plan.nodes.values()}
    modules = [
        "wsod.engine.actions",
        *sorted(module for module in kind_modules if module.startswith("wsod.")),
    ]
    if action == "publish":
        return [*modules, "wsod.engine.publish"]
    task = plan.tasks[name]
    modules += [f"wsod.engine.{task.job_type}", "pandas"]  # pyarrow imports pandas on first use
    output_type = plan.nodes[name].output_type
    if task.job_type != "once" or output_type == "windows":
        modules += KERNEL_MODULES
    has_network = task.job_type == "training" or output_type in NETWORK_OUTPUT_TYPES
    if has_network or task.uses_gpu:
        modules += TORCH_MODULES
    return modules


class WorkerPool:
    """Starts workers as jobs need them: one fork server, or else one worker for each concurrent job.

    Args:
        environment: Variables to add to the workers' environment.
    """

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._workers: list[_Worker] = []
        self._job_ids = itertools.count()
        self._lock = threading.Lock()

    def run_job(self, arguments: list[str], modules: list[str]) -> int:
        """Run `python -m wsod.engine` with `arguments` and preloaded `modules`, and return its exit code."""
        with self._lock:
            worker = next((worker for worker in self._workers if worker.is_available), None)
            if worker is None:
                worker = _Worker(self._environment)
                self._workers.append(worker)
            exit_code = worker.submit(JobRequest(next(self._job_ids), arguments, modules))
        return exit_code.result()

    def close(self) -> None:
        """Stop the workers, and wait until they have exited."""
        for worker in self._workers:
            worker.close()


class _Worker:
    def __init__(self, environment: Mapping[str, str]) -> None:
        command = [sys.executable, "-m", "wsod.engine.worker", *([FORK_ARGUMENT] if CAN_FORK else [])]
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={**os.environ, **environment},
        )
        self._requests = cast(BinaryIO, self._process.stdin)
        self._pending: dict[int, Future[int]] = {}
        self._accepts_jobs = True
        self._failure_code: int | None = None  # once it has exited
        self._lock = threading.Lock()
        threading.Thread(target=self._read_results, daemon=True).start()

    @property
    def is_available(self) -> bool:
        with self._lock:
            return self._accepts_jobs and (CAN_FORK or not self._pending)

    def submit(self, request: JobRequest) -> Future[int]:
        exit_code: Future[int] = Future()
        with self._lock:
            if self._failure_code:
                exit_code.set_result(self._failure_code)
                return exit_code
            self._pending[request.job_id] = exit_code
        write_message(self._requests, request)
        return exit_code

    def close(self) -> None:
        self._requests.close()
        self._process.wait()

    def _read_results(self) -> None:
        with cast(BinaryIO, self._process.stdout) as results:
            for line in results:
                try:
                    result = JobResult(*json.loads(line))
                except (ValueError, TypeError):  # printed as Python started, as by a sitecustomize module
                    continue
                with self._lock:
                    self._accepts_jobs = not result.is_last
                    self._pending.pop(result.job_id).set_result(result.exit_code)
        failure_code = self._process.wait() or 1
        with self._lock:
            self._accepts_jobs = False
            self._failure_code = failure_code
            for exit_code in self._pending.values():
                exit_code.set_result(failure_code)
