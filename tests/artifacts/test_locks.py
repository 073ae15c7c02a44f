import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.harness import ROOT
from wsod.artifacts.locks import is_run_active, lock_artifact, lock_run_and_jobs
from wsod.errors import WsodError

RUN_SCRIPT = (
    "import sys, pathlib, wsod.artifacts.locks as m; m.lock_run(pathlib.Path(sys.argv[1])); input('!')"
)


@contextmanager
def hold_run_lock(cache_directory):
    command = [sys.executable, "-c", RUN_SCRIPT, cache_directory]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"!"
        yield
        process.kill()


def test_run_lock_excludes_others_until_its_process_is_killed(tmp_path):
    with hold_run_lock(tmp_path):
        assert is_run_active(tmp_path)
        with pytest.raises(WsodError, match="another run is using"), lock_run_and_jobs(tmp_path):
            pass
    assert not is_run_active(tmp_path)


def test_cleaning_is_refused_while_a_job_holds_its_artifact(tmp_path):
    with lock_artifact(tmp_path, Path("cache/voter-1")) as has_waited:
        assert not has_waited
        with pytest.raises(WsodError, match="another run is using"), lock_run_and_jobs(tmp_path):
            pass
    with lock_run_and_jobs(tmp_path):
        assert not list(tmp_path.glob("*/artifact-*"))
