"""The two actions of a job: compute a node's artifact, or publish an entry of the run directory."""

import os
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from wsod.artifacts.code_digests import compute_code_digest, open_code_cache
from wsod.artifacts.directories import is_complete
from wsod.artifacts.locks import lock_artifact, lock_gpus
from wsod.config.schema import CACHE_DIRECTORY
from wsod.engine.gpu_slots import list_gpu_slots
from wsod.engine.plan import FINAL_ENTRY, Plan, list_keyed_modules
from wsod.errors import WsodError, suggest_closest
from wsod.runtime.memory import suspend_garbage_collection


def run_compute_job(plan: Plan, name: str, shard: str = "", output_directory: Path | None = None) -> None:
    """Compute one artifact. The working directory must be `out`.

    Args:
        plan: The run's plan.
        name: The node to compute.
        shard: For a per-image node, the shard's name, with or without its key.
        output_directory: A new directory to write to in place of the cache.
    """
    if name not in plan.tasks:
        raise WsodError(f"the plan has no stored node '{name}'. {suggest_closest(name, plan.tasks)}")
    task = plan.tasks[name]
    shard = _resolve_shard_name(plan, shard) if task.job_type == "per_image" else ""
    if output_directory is not None and output_directory.exists():
        raise WsodError(f"--to: {output_directory} exists. Name a new directory.")
    with ExitStack() as locks:
        if output_directory is None:
            _check_code_unchanged(plan, name)
            artifact_directory = plan.get_artifact_directory(name, shard)
            has_waited = locks.enter_context(lock_artifact(Path(CACHE_DIRECTORY), artifact_directory))
            if has_waited and is_complete(artifact_directory):
                return
        if task.uses_gpu:
            _assign_gpus(plan, plan.nodes[name].devices, locks)
        with suspend_garbage_collection():
            from wsod.engine.job import JobContext

            job_module = import_module(f"wsod.engine.{task.job_type}")
        job_module.run_job(JobContext(plan, name, shard, output_directory))


def run_publish_job(plan: Plan, name: str) -> None:
    """Publish the entry `name` of `plan`. The working directory must be `out`."""
    if name not in plan.entries:
        raise WsodError(f"the plan has no entry '{name}'. {suggest_closest(name, plan.entries)}")
    if name == FINAL_ENTRY:
        import_module("wsod.engine.finalize").finalize_run(plan)
    else:
        import_module("wsod.engine.publish").publish_entry(plan, name)


def _check_code_unchanged(plan: Plan, name: str) -> None:
    task = plan.tasks[name]
    modules = list_keyed_modules(plan.nodes[name], task.job_type)
    if compute_code_digest(open_code_cache(Path(CACHE_DIRECTORY)), *modules) != task.code_digest:
        raise WsodError(
            f"the code of '{name}' has changed since this run was planned. "
            "Run it again, or pass --to DIRECTORY."
        )


def _assign_gpus(plan: Plan, device_count: int, locks: ExitStack) -> None:
    """Reserve `device_count` GPUs for a job of `plan` in `locks`. Snakemake only counts GPUs."""
    slots = list_gpu_slots(plan.nodes)
    if len(set(slots)) > device_count:
        gpus = locks.enter_context(lock_gpus(Path(CACHE_DIRECTORY), slots, device_count))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)


def _resolve_shard_name(plan: Plan, shard: str) -> str:
    for name in plan.shards:
        if shard in (name, name.partition("-")[0]):
            return name
    raise WsodError(f"shard '{shard}' is not one of the plan's shards: {', '.join(plan.shards)}.")
