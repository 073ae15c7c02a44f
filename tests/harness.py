"""Run the pipeline as users do, on a small project in a temporary directory."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import chdir
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
import pytest

from wsod import Detector, Run
from wsod.artifacts.directories import is_complete
from wsod.engine import actions
from wsod.engine.history import archive_replaced_model
from wsod.engine.output_checks import check_run_directory
from wsod.engine.planner import Planner
from wsod.geometry import CORNERS
from wsod.graph.presets import load_config, merge_settings

ROOT = Path(__file__).parents[1]
EXCLUDED_DIRECTORIES = ("results", "build", "dist", "site", "tests")


def copy_checkout(target):
    def list_ignored(directory, names):
        top_level_patterns = EXCLUDED_DIRECTORIES if Path(directory) == ROOT else ()
        return shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", *top_level_patterns)(
            directory, names
        )

    return shutil.copytree(ROOT, target, symlinks=True, ignore=list_ignored)


def run_wsod(*arguments, cwd=ROOT):
    command = [sys.executable, "-m", "wsod", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def write_annotation(path, *boxes):
    objects = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for label, x1, y1, x2, y2 in boxes
    )
    path.write_text(f"<annotation>{objects}</annotation>", "utf-8")


def assert_same_results(project, reference):
    weights_paths = list(reference.run_dir.glob("model/*/weights.safetensors"))
    assert weights_paths
    for path in weights_paths:
        assert (project.run_dir / path.relative_to(reference.run_dir)).read_bytes() == path.read_bytes()
    assert len(reference.read_table("detections"))
    assert project.read_table("detections").equals(reference.read_table("detections"))


def assert_predicts_as_pipeline(run, image_id):
    expected = run.table("detections", image_id).head(5)
    detections = Detector.load(run.directory / "model")(run.image(image_id), threshold=0)
    assert len(expected)
    assert detections["score"].head(5).to_numpy() == pytest.approx(expected["score"].to_numpy(), rel=1e-2)
    errors = abs(detections[CORNERS].to_numpy() - expected[CORNERS].to_numpy()[0]).max(axis=1)
    assert errors[detections["label"] == expected["label"].iloc[0]].min() < 0.5


@dataclass(frozen=True)
class Project:
    directory: Path
    settings: dict = field(default_factory=dict)
    checkout: Path = ROOT

    @property
    def data(self):
        return self.directory / "data"

    @property
    def out(self):
        return self.directory / "out"

    @property
    def run_dir(self):
        return self.out / "run"

    @property
    def config(self):
        return {"data": str(self.data), "out": str(self.out), "name": "run", **self.settings}

    @property
    def assignments(self):
        """The settings as options of `wsod run`."""
        return [
            f"--set={key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in self.settings.items()
        ]

    def read_table(self, name):
        return pd.read_parquet(self.run_dir / name)

    def copy_to(self, directory):
        shutil.copytree(self.directory, directory, symlinks=True)
        return replace(self, directory=directory)

    def delete_artifacts(self, *kinds):
        for kind in kinds:
            for directory in self.out.glob(f"cache/{kind}-*"):
                shutil.rmtree(directory)

    def with_overrides(self, **changes):
        return replace(self, settings=merge_settings(self.settings, changes))

    def with_settings(self, **settings):
        return replace(self, settings=settings)

    def build_command(self, *arguments):
        config = [f"{key}={json.dumps(value)}" for key, value in self.config.items()]
        cores = [] if "--profile" in arguments else ["--cores", "2"]
        # One thread a job, as in this process, so that both train to the same weights.
        options = [*map(str, arguments), *cores, "--max-threads", "1"]
        return [sys.executable, "-m", "snakemake", *options, "--config", *config]

    def run_snakemake(self, *arguments, check=True):
        command = self.build_command(*arguments)
        process = subprocess.run(
            command, cwd=self.checkout, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        assert not check or process.returncode == 0, process.stdout
        return process

    def count_jobs(self, *arguments):
        """Return how many jobs of each rule Snakemake would start with `arguments`."""
        output = self.run_snakemake(*arguments, "--dry-run").stdout
        rows = re.findall(r"^(\w+) +(\d+)$", output, re.MULTILINE)
        return {rule: int(count) for rule, count in rows if rule not in ("all", "total")}

    def count_compute_jobs(self, *arguments):
        """Return how many artifacts of each node Snakemake would compute with `arguments`."""
        jobs = self.count_jobs(*arguments)
        return {rule.removeprefix("compute_"): jobs[rule] for rule in jobs if rule.startswith("compute_")}

    def create_planner(self):
        return Planner(*load_config(self.config), save_file_caches=False)

    def count_pending_artifacts(self):
        """Return how many artifacts of each node are incomplete, without starting Snakemake."""
        plan = self.create_planner().plan
        pending = Counter(
            name
            for name in plan.get_distinct_tasks()
            for manifest in plan.list_manifests([name])
            if not is_complete((self.out / manifest).parent)
        )
        return dict(pending)

    def run_in_process(self):
        """Run every job in this process, which saves the start-up time of each."""
        return run_jobs_in_process(self.config)


def run_jobs_in_process(settings):
    planner = Planner(*load_config(settings))
    plan = planner.plan
    check_run_directory(plan)
    planner.save_plan()
    archive_replaced_model(plan)
    with chdir(plan.config.out):
        for name, task in plan.get_distinct_tasks().items():
            for shard in plan.shards if task.job_type == "per_image" else [""]:
                if not is_complete(plan.get_artifact_directory(name, shard)):
                    actions.run_compute_job(plan, name, shard)
        for name in plan.entries:
            actions.run_publish_job(plan, name)
    return Run(plan.config.out / plan.config.name)


def run_request_in_process(command):
    """Replace the process of `wsod.train`, whose `command` ends with its request and error files."""
    run_jobs_in_process(json.loads(command[-2].read_text())["settings"])
    return 0
