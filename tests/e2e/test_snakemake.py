"""Snakemake's standard features work with the workflow."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.harness import ROOT, assert_same_results, run_wsod
from wsod import Run
from wsod.artifacts.locks import lock_run
from wsod.errors import WsodError

AFTER_REFINER = {
    "p2": 2,
    "detector": 1,
    "from_tags": 2,
    "instances": 1,
    "student": 1,
    "detections": 2,
    "label": 1,
    "verdict": 1,
    "review": 1,
    "evaluate": 1,
}
USER_RULE = """
rule copy_metrics:
    input: {metrics!r}
    output: "copy.json"
    shell: "cp {{input:q}} {{output}}"
"""


def list_modification_times(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and ".snakemake" not in path.parts)
    return {path: path.stat().st_mtime_ns for path in files}


def test_dry_run_writes_nothing(project):
    before = list_modification_times(project.directory)
    assert project.with_overrides(seed=3, shards=3).count_compute_jobs()["features"] == 3
    assert list_modification_times(project.directory) == before


@pytest.mark.parametrize("arguments", [["p1"], ["run/p1"], ["--until", "p1"]])
def test_node_is_a_target(finished_project, arguments):
    jobs = finished_project.with_overrides(nodes={"p1": {"count": 20}}).count_jobs(*arguments)
    assert jobs == {"compute_p1": 2, "p1": 1}


@pytest.mark.slow
def test_single_target_is_published_and_leaves_the_run_unfinished(project):
    project.with_overrides(nodes={"p1": {"count": 20}}).run_snakemake("p1")
    assert project.read_table("p1").groupby("image_id").size().max() == 20
    with pytest.raises(WsodError, match="only a part of it is up to date"):
        Run(project.run_dir)


def test_forcerun_recomputes_a_node_and_its_descendants(finished_project):
    assert finished_project.count_compute_jobs("all", "--forcerun", "refiner") == {
        "refiner": 1,
        **AFTER_REFINER,
    }


def test_set_resources_accepts_a_node_name(finished_project):
    arguments = ["--set-resources", "p2:mem_mb=1234", "--forcerun", "p2", "--dry-run", "--quiet", "host"]
    jobs = finished_project.run_snakemake("p2", *arguments).stdout.split("rule ")
    assert ["mem_mb=1234" in job for job in jobs if job.startswith("compute_p2:")] == [True, True]


def test_dag_is_drawn_while_the_run_lock_is_held(project):
    lock_run(project.out / "cache")
    rules = re.findall(r'label = "(\w+)', project.run_snakemake("--dag", "dot").stdout)
    assert {"compute_p0", "compute_p1", "compute_refiner", "compute_p2", "publish"} <= set(rules)


@pytest.mark.slow
def test_wsod_run_prints_a_summary_and_logs_the_scheduler_output(project):
    process = run_wsod(
        "run", project.data, "--out", project.out, "--name", "run", "--cores", 1, *project.assignments
    )
    assert f"Report: {project.run_dir / 'report.html'}" in process.stdout
    assert "Verdict: " in process.stdout
    assert "Finished jobid" not in process.stdout + process.stderr
    assert "Finished jobid" in (project.run_dir / "logs/snakemake.log").read_text()


def test_forcerun_recomputes_every_shard_of_a_per_image_node(finished_project):
    assert finished_project.count_compute_jobs("all", "--forcerun", "p2") == {"p2": 2, "evaluate": 1}


def test_null_in_the_config_removes_a_node(finished_project):
    assert finished_project.with_overrides(nodes={"p2": None}).count_compute_jobs() == {"evaluate": 1}


@pytest.mark.slow
def test_default_preset_runs_from_an_empty_cache_and_is_in_snakemakes_report(project, finished_project):
    shutil.rmtree(project.out)
    project.run_snakemake()
    assert_same_results(project, finished_project)
    assert "steps in" in (project.run_dir / "logs/detector.log").read_text()
    project.run_snakemake("--report", project.directory / "report.zip")
    with zipfile.ZipFile(project.directory / "report.zip") as archive:
        names = [name.rpartition("/")[2] for name in archive.namelist()]
    assert names.count("report.html") == 2
    assert "metrics.json" in names


@pytest.mark.slow
@pytest.mark.parametrize("directive", ["include", "module"])
def test_user_rule_reruns_when_a_setting_changes(project, directive):
    snakefile = str(ROOT / "Snakefile")

    def run_user_rule(**changes):
        config = project.with_overrides(out="out", **changes).config
        command = [sys.executable, "-m", "snakemake", "copy_metrics", "--cores", "2"]
        if directive == "module":
            header = f"module wsod:\n    snakefile: {snakefile!r}\n    config: {config!r}\n\n"
            header += "use rule * from wsod as wsod_*\n"
            working_directory = project.directory
        else:
            header = f"include: {snakefile!r}\n"
            command += ["--config", *(f"{key}={json.dumps(value)}" for key, value in config.items())]
            working_directory = project.out
        metrics_path = (project.run_dir / "metrics.json").relative_to(working_directory)
        (project.directory / "Snakefile").write_text(header + USER_RULE.format(metrics=str(metrics_path)))
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        process = subprocess.run(
            command, cwd=project.directory, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        assert "compute_features" not in process.stderr
        return json.loads((working_directory / "copy.json").read_text())["ap_form"]

    assert [run_user_rule(), run_user_rule(ap="area"), run_user_rule()] == ["11-point", "area", "11-point"]


@pytest.mark.slow
def test_printed_job_command_runs_by_hand_with_passive_threads(project, monkeypatch):
    project.run_in_process()
    options = ["--forcerun", "p2", "--dry-run", "--printshellcmds", "--quiet", "host"]
    command = re.findall(r"PYTHONPATH=.* compute p2 1of2\S*", project.run_snakemake("p2", *options).stdout)[0]
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    output_directory = project.directory / "manual"
    command += f" --threads 1 --to {shlex.quote(str(output_directory))}"
    process = subprocess.run(command, shell=True, cwd=project.out, capture_output=True, text=True, check=True)
    [cached_path] = project.out.glob("cache/rescore-*/1of2*/boxes.parquet")
    assert (output_directory / "boxes.parquet").read_bytes() == cached_path.read_bytes()
    assert "GOMP_SPINCOUNT = '0'" in process.stderr
