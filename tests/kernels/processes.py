"""Run Python afresh, for what Numba decides once for each process."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run_python(*arguments, working_directory=ROOT, **environment):
    """The output of a run that must succeed. A variable given as None is unset."""
    variables = {**os.environ, "PYTHONPATH": str(working_directory), **environment}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=working_directory,
        env={name: str(value) for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()
