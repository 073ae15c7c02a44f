"""`wsod review`."""

import signal
import sys
from pathlib import Path

from wsod.api.run import Run


def serve_review(run_dir: Path, port: int | None, browser: bool, test: bool = False) -> None:
    """Call `Run.review` on `run_dir` with `port`, `browser` and `test`. Only a terminal opens a browser."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    Run(run_dir).review(test, port, browser and sys.stdout.isatty())
