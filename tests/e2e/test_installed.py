"""The package as pip installs it, run outside the checkout. Its dependencies are this environment's."""

import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile

import pandas as pd
import pytest
import yaml

from tests.harness import ROOT, copy_checkout


@pytest.mark.slow
def test_wheel_has_one_top_level_package_and_runs(project, tmp_path):
    def run_command(*command, **options):
        process = subprocess.run(
            list(map(str, command)), cwd=tmp_path, capture_output=True, text=True, **options
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    run_command(
        sys.executable,
        "-m",
        "build",
        "--no-isolation",
        "--outdir",
        "dist",
        copy_checkout(tmp_path / "source"),
    )
    [wheel] = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"wsod"}
        archive.extractall(tmp_path / "site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    environment.setdefault("NUMBA_CACHE_DIR", str(ROOT / "kernels" / "__pycache__"))  # already compiled
    assert run_command(sys.executable, "-c", "import wsod; print(wsod.__file__)", env=environment).startswith(
        str(tmp_path)
    )

    settings = [f"--set={key}={json.dumps(project.settings[key])}" for key in ("every", "nodes")]
    wsod = [sys.executable, "-m", "wsod"]
    run = [*wsod, "run", project.data, "--out", project.out, "--name", "007"]
    run_command(*run, *settings, "--set", "ap=area", "--", "--cores", "2", env=environment)
    image = project.data / "JPEGImages" / "test0000.jpg"
    run_command(
        *wsod,
        "predict",
        project.out / "007/model",
        image,
        "--to",
        "a.json",
        "--threshold",
        0,
        env=environment,
    )
    expected = project.read_table("detections").query("image_id == 'test0000'")
    assert pd.read_json(tmp_path / "a.json")["score"].max() == pytest.approx(
        expected["score"].max(), rel=0.01
    )


@pytest.mark.parametrize("environment", ["cpu", "gpu"])
def test_conda_environment_has_the_version_bounds_of_pyproject(environment):
    def parse_bounds(requirements):
        return dict(re.fullmatch(r"([\w-]+)(.*)", line).groups() for line in requirements)

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pip = parse_bounds(project["dependencies"])
    if environment == "gpu":
        pip["numpy"] += "," + parse_bounds(project["optional-dependencies"]["cuda13"])["numpy"]
    *from_conda, from_pip = yaml.safe_load((ROOT / f"envs/{environment}.yaml").read_text())["dependencies"]
    conda = parse_bounds(from_conda + from_pip["pip"])
    conda["torch"] = conda[f"pytorch-{environment}"]
    shared = pip.keys() & conda.keys()
    assert {name: conda[name] for name in shared} == {name: pip[name] for name in shared}
