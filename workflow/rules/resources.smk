# The functions that give the rules their inputs, commands and resources.
from pathlib import PurePath

from wsod.engine.gpu_slots import plan_device
from wsod.runtime.package import SOURCE_DIRECTORY
from wsod.runtime.progress import log as wsod_log

# Requests for a first attempt, by job type. Each retry doubles them.
MEMORY_MB = {"training": 12_000, "per_image": 6_000, "once": 6_000}
RUNTIME_MINUTES = {"training": 240, "per_image": 120, "once": 30}
UNCACHED_FEATURES_FACTOR = 6  # for a job that runs the backbone itself, as fine-tuning does
CLUSTER_THREADS = 2
MAX_THREADS = 8
REPORT_CATEGORIES = {".json": "Metrics", ".html": "Report", ".yaml": "Settings"}

wsod_plan = wsod_rules.plan
wsod_device = plan_device(wsod_plan.config.device, wsod_plan.nodes, check_torch=not wsod_rules.uses_conda)
CONDA_ENVIRONMENT = str(SOURCE_DIRECTORY / "envs" / ("gpu.yaml" if wsod_device.uses_gpu else "cpu.yaml"))

if workflow.is_main_process:
    wsod_log.info(f"Device: {wsod_device.description}")

# `--set-resources detector:mem_mb=32000` and `--set-threads detector=8` apply to the rule that computes.
for setting in ("overwrite_resources", "overwrite_threads"):
    overrides = getattr(workflow.resource_settings, setting)
    forwarded = {f"compute_{name}": value for name, value in overrides.items() if not name.startswith("compute_")}
    setattr(workflow.resource_settings, setting, {**forwarded, **overrides})


def is_on_cluster():
    """The executor is known only once the rules have been read."""
    return not workflow.is_main_process or workflow.non_local_exec


def request_gpus(name):
    def count_gpus(wildcards):
        if not wsod_device.uses_gpu:
            return 0
        if not is_on_cluster() and "gpu" not in workflow.global_resources:
            largest_request = max(node.devices for node in wsod_plan.nodes.values())
            workflow.register_resource("gpu", max(wsod_device.slot_count, largest_request))
        return wsod_plan.nodes[name].devices if wsod_plan.tasks[name].uses_gpu else 0

    return count_gpus


def request_threads(name):
    def count_threads(wildcards):
        task = wsod_plan.tasks[name]
        local_threads = min(workflow.resource_settings.cores or 1, MAX_THREADS)
        max_threads = CLUSTER_THREADS if is_on_cluster() else local_threads
        if task.job_type == "per_image":
            concurrent_jobs = len(wsod_plan.shards)
            if wsod_device.uses_gpu and task.uses_gpu:
                concurrent_jobs = min(concurrent_jobs, max(1, wsod_device.slot_count))
            return max(1, max_threads // concurrent_jobs)
        return max_threads if task.uses_gpu or task.job_type == "training" else 1

    return count_threads


def request_memory(name):
    megabytes = MEMORY_MB[wsod_plan.tasks[name].job_type] * wsod_plan.nodes[name].devices
    return lambda wildcards, attempt: megabytes * 2 ** (attempt - 1)


def request_runtime(name):
    features = wsod_plan.nodes[name].inputs.get("features")
    factor = UNCACHED_FEATURES_FACTOR if features and features not in wsod_plan.tasks else 1
    minutes = RUNTIME_MINUTES[wsod_plan.tasks[name].job_type] * factor
    return lambda wildcards, attempt: minutes * 2 ** (attempt - 1)


def list_node_inputs(name):
    return lambda wildcards: wsod_rules.list_node_inputs(name, wildcards.get("shard", ""))


def list_entry_inputs(name):
    return lambda wildcards: wsod_rules.list_entry_inputs(name)


def build_job_command(action, name):
    # Snakemake never reruns a job for a param that takes `output`, so runs can share an artifact.
    return lambda wildcards, output: wsod_rules.build_command(action, name, wildcards.get("shard", ""))


def mark_for_report(path):
    category = REPORT_CATEGORIES.get(PurePath(path).suffix)
    name = path.removeprefix(wsod_rules.get_run_path("") + "/")
    return report(path, category=category, labels={"file": name}) if category else path


def list_published_files(entry):
    return [mark_for_report(path) for path in wsod_rules.list_published_outputs(entry)]
