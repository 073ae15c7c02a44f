"""The conditions of Windows and macOS, as far as any platform can reproduce them."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.harness import ROOT, assert_same_results, copy_checkout
from wsod import Run
from wsod.errors import WsodError
from wsod.runtime.devices import resolve_torch_device

LINK_NAMES = ("Snakefile", "config.yaml", "envs", "kernels", "profiles", "stages", "workflow")
# Runs in every process. Snakemake and the standard library make their own choices on Windows.
RESTRICTIONS = """
import builtins, os, sys, warnings

def deny_symlink(*_arguments, **_options):
    raise OSError(1314, "A required privilege is not held by the client")

def import_without_fcntl(name, globals=None, *arguments, original=builtins.__import__, **options):
    if name == "fcntl" and (globals or {}).get("__name__", "").startswith("wsod"):
        raise ModuleNotFoundError("No module named 'fcntl'")
    return original(name, globals, *arguments, **options)

os.symlink = deny_symlink
builtins.__import__ = import_without_fcntl
warnings.filterwarnings("error", category=EncodingWarning, module=r"wsod\\.")
"""
RUN_WITHOUT_FORK_OR_SHELL = """
import snakemake.shell, wsod.cli, wsod.engine.worker_pool

wsod.engine.worker_pool.CAN_FORK = False
snakemake.shell.sp = None
wsod.cli.main()
"""
LOCK_WITHOUT_FCNTL = """
import pathlib, sys
sys.modules["fcntl"] = None
import wsod
from wsod.artifacts.run_record import update_run_record

with update_run_record(pathlib.Path(sys.argv[1])):
    print(wsod.Detector.__name__, wsod.Run.__name__, wsod.train.__name__, wsod.clean.__name__)
"""


def copy_checkout_without_symlinks(target):
    """Copy the checkout as git writes it with core.symlinks=false."""
    copy_checkout(target)
    for name in LINK_NAMES:
        (target / "wsod" / name).unlink()
        (target / "wsod" / name).write_text(f"../{name}", "utf-8")
    return target


def run_command(*command, **options):
    arguments = list(map(str, command))
    return subprocess.run(arguments, capture_output=True, encoding="utf-8", errors="replace", **options)


def build_package(checkout, *options):
    environment = os.environ | {"PYTHONPATH": ""}
    return run_command(
        sys.executable, "-m", "build", "--no-isolation", *options, cwd=checkout, env=environment
    )


def list_wheel_files(checkout):
    [wheel] = checkout.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name.startswith("wsod/")}


def assert_reads_as(run, reference):
    assert run.table("p1").equals(reference.table("p1"))
    assert np.array_equal(run.stored("p2", "test0001").xyxy, reference.stored("p2", "test0001").xyxy)
    assert np.array_equal(run.features("test0001")[0].values, reference.features("test0001")[0].values)
    assert run.losses("student").equals(reference.losses("student"))


@pytest.mark.slow
def test_run_needs_no_symlink_fcntl_fork_shell_or_utf8_locale(project, finished_project, tmp_path):
    checkout = copy_checkout_without_symlinks(tmp_path / "checkout")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(RESTRICTIONS, "utf-8")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(checkout), str(tmp_path / "site")]),
        "PYTHONWARNDEFAULTENCODING": "1",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "LC_ALL": "C",
    }
    environment.setdefault("NUMBA_CACHE_DIR", str(ROOT / "kernels" / "__pycache__"))  # already compiled
    shutil.rmtree(project.run_dir)
    project.delete_artifacts("student", "student_detections", "rescore", "label", "evaluate")
    command = [sys.executable, "-c", RUN_WITHOUT_FORK_OR_SHELL, "run", project.data, "--out", project.out]
    command += ["--name", "run", "--cores", 1, *project.assignments]
    process = run_command(*command, cwd=tmp_path, env=environment)
    assert process.returncode == 0, process.stderr
    assert not [path for path in project.out.rglob("*") if path.is_symlink()]
    assert_same_results(project, finished_project)
    assert_reads_as(Run(project.run_dir), Run(finished_project.run_dir))
    assert project.count_jobs() == {}


def test_run_without_symlinks_is_republished_and_keeps_user_files(project, finished_project, monkeypatch):
    def deny_symlink(*_arguments, **_options):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", deny_symlink)
    project.run_in_process()
    assert not [path for path in project.run_dir.rglob("*") if path.is_symlink()]
    assert_reads_as(Run(project.run_dir), Run(finished_project.run_dir))
    run = project.with_overrides(nodes={"p2": {"count": 5}}).run_in_process()
    assert len(run.stored("p2", "test0001").xyxy) == 5
    (project.run_dir / "p2/notes.txt").write_text("notes", "utf-8")
    with pytest.raises(WsodError, match="notes.txt was not written by wsod"):
        project.run_in_process()


def test_run_opens_after_a_copy_that_replaced_its_links(finished_project, tmp_path):
    shutil.copytree(finished_project.out, tmp_path / "out")
    assert_reads_as(Run(tmp_path / "out/run"), Run(finished_project.run_dir))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fcntl to hide")
def test_public_api_imports_and_locks_without_fcntl(tmp_path):
    process = run_command(sys.executable, "-c", LOCK_WITHOUT_FCNTL, tmp_path, cwd=ROOT)
    assert process.stdout == "Detector Run train clean\n", process.stderr
    assert (tmp_path / "run.json").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--wheel"], []], ids=["directly", "through an sdist"])
def test_wheel_from_a_checkout_without_symlinks_has_every_source(tmp_path, options):
    checkout = copy_checkout_without_symlinks(tmp_path / "checkout")
    process = build_package(checkout, *options)
    assert process.returncode == 0, process.stdout + process.stderr
    paths = [path for name in LINK_NAMES for path in [checkout / name, *(checkout / name).rglob("*")]]
    expected = {
        f"wsod/{path.relative_to(checkout).as_posix()}": path.read_bytes() for path in paths if path.is_file()
    }
    assert expected.items() <= list_wheel_files(checkout).items()
    assert (checkout / "wsod/Snakefile").read_bytes() == b"../Snakefile"


@pytest.mark.slow
def test_build_fails_if_a_source_directory_is_missing(tmp_path):
    checkout = copy_checkout_without_symlinks(tmp_path / "checkout")
    shutil.rmtree(checkout / "stages")
    process = build_package(checkout, "--wheel")
    assert process.returncode
    assert "would lack wsod/stages/__init__.py" in process.stdout + process.stderr


@pytest.mark.slow
def test_default_preset_moves_no_float64_tensor_to_its_device(project, monkeypatch):
    """MPS has no float64. On the CPU, the same calls of `to` are made."""
    move_tensor = torch.Tensor.to

    def move_unless_float64(tensor, *arguments, **options):
        result = move_tensor(tensor, *arguments, **options)
        assert result.dtype != torch.float64
        return result

    monkeypatch.setattr(torch.Tensor, "to", move_unless_float64)
    shutil.rmtree(project.out)
    assert len(project.run_in_process().table("detections"))


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="this machine has an Apple GPU")
def test_resolve_torch_device_refuses_a_missing_mps():
    with pytest.raises(WsodError, match="device=mps, but torch finds no Apple GPU"):
        resolve_torch_device("mps")


@pytest.mark.slow
@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="this machine has no Apple GPU")
def test_default_preset_runs_on_mps(project):
    shutil.rmtree(project.out)
    assert len(project.with_overrides(device="mps").run_in_process().table("detections"))
