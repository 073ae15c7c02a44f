"""Expose the plan to the rules in workflow/rules/: their files, their commands, and what must run again.

This is the one module that uses Snakemake's internals. A key is part of each artifact's path, so
modification times and params decide nothing. An input is `ancient` unless the job that writes it is forced,
and a file of the run directory is forced when its key differs from the plan's.
"""

import atexit
import inspect
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake.io import ancient, directory
from snakemake.ioflags import update

from wsod.artifacts.code_digests import find_import_root, is_local_package
from wsod.artifacts.directories import BOX_TABLE_FILE, is_complete
from wsod.artifacts.links import can_symlink
from wsod.artifacts.locks import lock_run
from wsod.artifacts.run_record import LOG_DIRECTORY, MODEL_FILE, RunRecord
from wsod.config.schema import CACHE_DIRECTORY
from wsod.engine.history import archive_replaced_model
from wsod.engine.output_checks import check_output_directory, check_run_directory
from wsod.engine.plan import FINAL_ENTRY, Plan, get_plan_path
from wsod.engine.planner import Planner
from wsod.engine.worker_pool import WorkerPool, list_job_modules
from wsod.graph.presets import load_config
from wsod.runtime.error_handling import exit_on_error
from wsod.runtime.memory import suspend_garbage_collection
from wsod.runtime.package import PACKAGE_DIRECTORY
from wsod.runtime.progress import log, log_to_terminal
from wsod.runtime.shell import format_command

if TYPE_CHECKING:
    from snakemake.workflow import Workflow

DEFAULT_RATE_LIMIT = (100, 1)  # Snakemake's, in jobs and seconds
SIGKILL_NUMBER = 9  # the module `signal` lacks it on Windows


def make_rule_name(name: str) -> str:
    """Return the rule name of the node or entry `name`: `round1/p1` becomes `round1__p1`."""
    return re.sub(r"\W", "__", name)


class JobCommand(str):
    """A job's shell command, which also holds what `WorkerPool.run_job` needs to run it without a shell."""

    arguments: list[str]
    modules: list[str]


def _run_rule(pool: WorkerPool, run_in_shell: Callable[..., None], *rule_arguments: Any) -> None:
    """Run a job in `pool`, given the `rule_arguments` that Snakemake passes to the rule's `run_in_shell`."""
    job = dict(zip(inspect.signature(run_in_shell).parameters, rule_arguments, strict=False))
    if any(job[key] for key in ("conda_env", "container_img", "env_modules", "bench_record")):
        run_in_shell(*rule_arguments)
        return
    command = job["params"].wsod_job
    arguments = [*command.arguments, "--threads", str(job["threads"]), "--log", str(job["log"])]
    exit_code = pool.run_job(arguments, command.modules)
    if exit_code == -SIGKILL_NUMBER:
        log.error(f"{job['rule']} was killed, as happens when the machine runs out of memory.")
    if exit_code:
        raise subprocess.CalledProcessError(exit_code, command)


class WorkflowRules:
    """Plans a run, or in a cluster job reads the saved plan, and answers the rules' questions about it.

    Args:
        workflow: Snakemake's workflow object.
        settings: Snakemake's config.
    """

    started_plan: Plan | None = None  # the plan that this process has started to run, for `wsod run`
    history_message: str | None = None  # where that run archived the model that it replaces
    on_start: Callable[[Plan], None] | None = None  # called with that plan before its first job

    def __init__(self, workflow: "Workflow", settings: Mapping[str, object]) -> None:
        self._workflow = workflow
        self._planner: Planner | None = None
        self._completeness: dict[str, bool] = {}
        deployment_methods = workflow.deployment_settings.deployment_method
        self.uses_conda = any(method.name == "CONDA" for method in deployment_methods)
        self.is_module = not workflow.modifier.is_main_snakefile()
        # Rules name paths under `_rule_prefix`, which Snakemake resolves to `_resolved_prefix`.
        self._rule_prefix = self._resolved_prefix = Path()
        output_directory = Path(str(settings.get("out", "results"))).expanduser()
        if self.is_module:  # a module must not change the working directory
            self._rule_prefix = output_directory
            self._resolved_prefix = Path(
                workflow.modifier.path_modifier.replace_prefix(str(output_directory))
            )
            settings = {**settings, "out": self._resolved_prefix}
        elif workflow.overwrite_workdir:
            self._rule_prefix = self._resolved_prefix = output_directory
        log_to_terminal()
        with exit_on_error(), suspend_garbage_collection():
            config, nodes = load_config(settings)
            if not workflow.is_main_process and get_plan_path(config).exists():
                self.plan = Plan.read(get_plan_path(config))
                return
            check_output_directory(config)
            self._planner = Planner(config, nodes, save_file_caches=not workflow.output_settings.dryrun)
            self.plan = self._planner.plan
            check_run_directory(self.plan)
            self._remove_broken_links()
        for note in self._planner.scan.notes:
            log.info(note)
        for warning in self._planner.scan.warnings:
            log.info(f"Warning: {warning}")

    def list_entries(self, *publish_modes: str) -> list[str]:
        return [name for name, entry in self.plan.entries.items() if entry.publish_mode in publish_modes]

    def get_manifest_path(self, name: str) -> str:
        return self._add_prefix(self.plan.tasks[name].manifest)

    def get_run_path(self, path: str) -> str:
        return self._add_prefix(self._add_run_name(path))

    def get_log_path(self, name: str, suffix: str = "") -> str:
        return self.get_run_path(f"{LOG_DIRECTORY}/{make_rule_name(name)}{suffix}.log")

    def list_published_outputs(self, name: str) -> list[str]:
        """Return the outputs of the rule that publishes the entry `name`."""
        entry = self.plan.entries[name]
        outputs = []
        for path in map(self.get_run_path, entry.paths):
            if entry.publish_mode in ("link", "shards"):
                outputs.append(directory(path))
            elif Path(path).suffix:
                outputs.append(path)
            else:  # without `update`, Snakemake would delete the user's files in the directory
                main_file = MODEL_FILE if entry.publish_mode == "model" else BOX_TABLE_FILE
                outputs += [update(directory(path)), f"{path}/{main_file}"]
        return outputs

    def build_command(self, action: str, name: str, shard: str = "") -> "JobCommand":
        """Return the command that runs `action` on `name`, or on its `shard`. It also runs by hand."""
        python = "python" if self.uses_conda else sys.executable
        plan_path = self._resolved_prefix / get_plan_path(self.plan.config).relative_to(self.plan.config.out)
        arguments = [str(plan_path), action, name, *filter(None, [shard])]
        command = JobCommand(format_command([python, "-m", "wsod.engine", *arguments], self._job_environment))
        command.arguments = arguments
        command.modules = list_job_modules(self.plan, action, name)
        return command

    @cached_property
    def _job_environment(self) -> dict[str, str]:
        python_path = os.pathsep.join(self._list_import_roots())
        return {"PYTHONPATH": python_path} if python_path else {}

    def _list_import_roots(self) -> list[str]:
        packages = {type(node).__module__.partition(".")[0] for node in self.plan.nodes.values()}
        roots: list[Path | str | None] = []
        if self.uses_conda:
            roots.append(self._conda_import_root)
            packages.discard("wsod")
        roots += [find_import_root(package) for package in sorted(packages) if is_local_package(package)]
        if not self.uses_conda:
            roots += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        return list(dict.fromkeys(map(str, roots)))

    def list_node_inputs(self, name: str, shard: str = "") -> list[str]:
        """Return the inputs of the rule that computes the node `name`, or its `shard`.

        A complete artifact does not wait for a missing input: a shard can change without changing what
        depends on it, as when a test image joins it.
        """
        task = self.plan.tasks[name]
        forced_manifests = self._forced_manifests
        manifest = task.manifest.format(shard=shard)
        is_finished = task.manifest not in forced_manifests and self._is_complete(manifest)
        if not is_finished and (self.plan.config.out / manifest).exists():
            self._force_output(manifest)
        inputs = []
        for source in task.inputs:
            pattern = self.plan.tasks[source].manifest
            for path in [pattern.format(shard=shard)] if shard else self.plan.list_manifests([source]):
                if pattern in forced_manifests:
                    inputs.append(self._add_prefix(path))
                elif not is_finished or (self.plan.config.out / path).exists():
                    inputs.append(ancient(self._add_prefix(path)))
        return inputs

    def list_entry_inputs(self, name: str) -> list[str]:
        """Return the inputs of the rule that publishes the entry `name`, and force it if it is stale."""
        stale_entries = self._stale_entries
        if name in stale_entries:
            for path in self.plan.entries[name].paths:
                self._force_output(self._add_run_name(path))
        if name == FINAL_ENTRY:
            published_paths = [
                path if other_name in stale_entries else ancient(path)
                for other_name, entry in self.plan.entries.items()
                if other_name != FINAL_ENTRY
                for path in map(self.get_run_path, entry.paths)
            ]
            # The last job reads every manifest, also of the nodes that no entry publishes.
            manifests = self.plan.list_manifests(self.plan.get_distinct_tasks())
            return [*published_paths, *(ancient(self._add_prefix(path)) for path in manifests)]
        paths = list(map(self._add_prefix, self.plan.list_manifests(self.plan.entries[name].inputs)))
        return paths if name in stale_entries else list(map(ancient, paths))

    @cached_property
    def _forced_manifests(self) -> set[str]:
        """The manifests of the nodes that the user forces, by either rule, and of their descendants.

        Snakemake asks for inputs only once it knows whether it will execute anything, so the run starts here.
        """
        if not self._workflow.is_main_process:
            return set()
        if self._workflow.executor_plugin is not None and not self._workflow.dryrun:
            self._start_run()
        dag = self._workflow.dag
        forced_outputs = set(map(str, dag.forcefiles))
        forced_outputs.update(str(output) for rule in dag.forcerules for output in rule.output)
        manifests = set()
        for name, task in self.plan.tasks.items():
            entry = self.plan.entries.get(name)
            outputs = [task.manifest, *map(self._add_run_name, entry.paths if entry else [])]
            is_forced = any((self._resolved_prefix / path).as_posix() in forced_outputs for path in outputs)
            if is_forced or any(self.plan.tasks[source].manifest in manifests for source in task.inputs):
                manifests.add(task.manifest)
        return manifests

    @cached_property
    def _stale_entries(self) -> set[str]:
        """The entries that have an outdated key, are damaged, or depend on an incomplete artifact."""
        forced_manifests = self._forced_manifests
        record = RunRecord.read(self.plan.run_directory)
        stale_entries = set() if record.finished else {FINAL_ENTRY}
        for name, entry in self.plan.entries.items():
            is_current = (
                record.keys.get(name) == entry.key
                and all(record.is_complete(self.plan.run_directory, path) for path in entry.paths)
                and all(map(self._is_complete, self.plan.list_manifests(entry.inputs)))
                and not any(self.plan.tasks[source].manifest in forced_manifests for source in entry.inputs)
            )
            if not is_current:
                stale_entries |= {name, FINAL_ENTRY}
        return stale_entries

    def _remove_broken_links(self) -> None:
        """Snakemake fails on an output that is a broken link, as they all are once the cache is deleted."""
        for entry in self.plan.entries.values():
            for path in entry.paths:
                link = self.plan.run_directory / path
                if link.is_symlink() and not link.exists():
                    link.unlink()

    def _start_run(self) -> None:
        assert self._planner
        with exit_on_error():
            if not self.uses_conda:
                self._planner.check_opencv()
            lock_run(self.plan.config.out / CACHE_DIRECTORY)
            self._planner.save_plan()
            WorkflowRules.history_message = archive_replaced_model(self.plan)
        if WorkflowRules.history_message:
            log.info(WorkflowRules.history_message)
        if self.uses_conda and not is_local_package("wsod"):
            self._link_package()
        for entry in self.plan.entries.values():
            for path in entry.paths:  # Snakemake cannot back up a directory over a killed run's backup
                self._workflow.persistence.cleanup_backup(self._resolved_prefix / self._add_run_name(path))
        self._route_jobs_to_workers()
        self._remove_default_rate_limit()
        WorkflowRules.started_plan = self.plan
        if WorkflowRules.on_start:
            with exit_on_error():
                WorkflowRules.on_start(self.plan)

    def _route_jobs_to_workers(self) -> None:
        """Run local jobs in workers that share their imports. Cluster jobs keep the shell command."""
        pool = WorkerPool(self._job_environment)
        atexit.register(pool.close)
        for rule in self._workflow.rules:
            is_wsod_rule = getattr(rule.run_func, "__globals__", {}).get("wsod_rules") is self
            if is_wsod_rule and "wsod_job" in rule.params.keys():  # noqa: SIM118 (it is a list with names)
                rule.run_func = partial(_run_rule, pool, rule.run_func)

    def _remove_default_rate_limit(self) -> None:
        """With a limit, each finished job adds a timer that wakes the scheduler every second from then on."""
        settings = self._workflow.scheduling_settings
        limit = settings.max_jobs_per_timespan
        if (
            not self._workflow.non_local_exec
            and limit
            and (limit.max_jobs, limit.timespan) == DEFAULT_RATE_LIMIT
        ):
            settings.max_jobs_per_timespan = None

    @property
    def _conda_import_root(self) -> Path:
        """A Conda environment gets wsod alone, without the packages that are installed beside it."""
        if is_local_package("wsod"):
            return PACKAGE_DIRECTORY.parent
        return self.plan.config.out / CACHE_DIRECTORY / ".package"

    def _link_package(self) -> None:
        link = self._conda_import_root / PACKAGE_DIRECTORY.name
        if link.is_symlink():
            link.unlink()
        shutil.rmtree(link, ignore_errors=True)
        link.parent.mkdir(exist_ok=True)
        if can_symlink(link.parent):
            link.symlink_to(PACKAGE_DIRECTORY, target_is_directory=True)
        else:
            shutil.copytree(PACKAGE_DIRECTORY, link)

    def _force_output(self, path: str) -> None:
        if self._workflow.is_main_process:
            self._workflow.dag.forcefiles.add((self._resolved_prefix / path).as_posix())

    def _is_complete(self, manifest: str) -> bool:
        if manifest not in self._completeness:
            self._completeness[manifest] = is_complete((self.plan.config.out / manifest).parent)
        return self._completeness[manifest]

    def _add_run_name(self, path: str) -> str:
        return f"{self.plan.config.name}/{path}"

    def _add_prefix(self, path: str) -> str:
        return (self._rule_prefix / path).as_posix()
