"""Train from Python. Snakemake changes the working directory and holds locks, so it gets its own process."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from wsod.api.run import Run
from wsod.api.settings import PathLike, collect_settings
from wsod.errors import WsodError
from wsod.graph.presets import load_config

INTERRUPT_TIMEOUT_SECONDS = 3


def train(
    data: PathLike,
    *,
    preset: PathLike | None = None,
    name: str | None = None,
    out: PathLike | None = None,
    boxes: PathLike | None = None,
    cores: int | None = None,
    snakemake_args: Sequence[str] = (),
    verbose: bool = False,
    **settings: Any,
) -> Run:
    """Train a detector and evaluate it, as `wsod run` does. Finished steps are reused.

    Args:
        data: A dataset directory or a table of labels; or `"demo"`, `"voc2007"` or `"voc2012"`.
        preset: A preset's name or file. By default, `"fast"`.
        name: The run's name. By default, the preset's.
        out: The output directory. By default, `"results"`.
        boxes: A file or directory of box annotations to train on too, or `"all"` for the dataset's own.
        cores: The maximum number of cores. By default, all.
        snakemake_args: Further arguments for Snakemake.
        verbose: Whether to show Snakemake's output too.
        **settings: Any other setting, such as `holdout=0.3` or `nodes={"detections": {"nms": 0.4}}`.

    Raises:
        WsodError: The data or the settings are invalid, or the run failed or did not finish.
    """
    settings = collect_settings(data=data, preset=preset, name=name, out=out, boxes=boxes, **settings)
    config, _ = load_config(settings)
    request = {
        "settings": settings,
        "snakemake_args": list(snakemake_args),
        "cores": cores,
        "verbose": verbose,
    }
    with tempfile.TemporaryDirectory() as temp_directory:
        request_path = Path(temp_directory, "request.json")
        error_path = Path(temp_directory, "error.txt")
        request_path.write_text(json.dumps(request), "utf-8")
        exit_code = _run_process([sys.executable, "-m", "wsod.engine.workflow", request_path, error_path])
        if exit_code:
            message = error_path.read_text("utf-8").strip() if error_path.exists() else ""
            raise WsodError(message.removeprefix("wsod: ") or f"the run ended with exit code {exit_code}.")
    return Run(config.out / str(config.name))


def _run_process(command: Sequence[PathLike]) -> int:
    """Run `command` with its messages on `sys.stderr`, which in a notebook has no file behind it."""
    pipe = None if sys.stderr.isatty() else subprocess.PIPE
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"} if pipe else None
    with subprocess.Popen(
        command, stderr=pipe, env=environment, encoding="utf-8", errors="replace"
    ) as process:
        try:
            for line in process.stderr or ():
                sys.stderr.write(line)
            return process.wait()
        except KeyboardInterrupt:
            with suppress(subprocess.TimeoutExpired):  # a terminal interrupts both processes
                process.wait(INTERRUPT_TIMEOUT_SECONDS)
            process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)
            process.communicate()
            raise
