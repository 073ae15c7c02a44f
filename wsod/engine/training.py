"""Train a node's model. It gets the training images, their tags and any box annotations, and nothing else."""

import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch
import torch.distributed as dist

from wsod.artifacts.box_tables import read_boxes_by_image
from wsod.artifacts.checkpoints import Checkpoint, write_checkpoint, write_tensors
from wsod.artifacts.directories import get_resume_directory
from wsod.artifacts.resume import ResumeStore
from wsod.artifacts.tables import read_counts, read_unchecked
from wsod.engine.job import JobContext
from wsod.engine.plan import Plan
from wsod.errors import WsodError
from wsod.nn.trainer import DivergenceError
from wsod.runtime.devices import resolve_torch_device
from wsod.runtime.progress import log
from wsod.stages.base import TrainedNode
from wsod.stages.training_set import TrainingSet


def run_job(job: JobContext) -> None:
    resume = ResumeStore(get_resume_directory(job.output_directory))
    try:
        with job.build_artifact() as directory, _spawn_replicas(job):
            write_checkpoint(directory, _fit_node(job, resume))
    except DivergenceError as error:
        resume.directory.mkdir(exist_ok=True)
        weights_path = resume.directory / "last_good.safetensors"
        write_tensors(weights_path, error.last_finite_weights)
        raise WsodError(
            f"{error} The weights after step {error.last_finite_step} are in {weights_path.resolve()}"
        ) from None
    resume.delete_all()


def _fit_node(job: JobContext, resume: ResumeStore) -> Checkpoint:
    images = [image for image in job.plan.images if image.split == "train"]
    table_path = job.plan.get_training_table(job.node)
    image_ids = [image.image_id for image in images]
    classes, counts = read_counts(table_path, image_ids)
    if job.node.reads_untagged:
        images += [image for image in job.plan.images if image.split == "untagged"]
    annotations = read_boxes_by_image(Path(job.plan.tables["given_boxes"])) if job.node.reads_boxes else {}
    data = TrainingSet(
        classes=classes,
        tags=counts != 0,
        counts=counts,
        inputs_of=lambda index: job.inputs(images[index]),
        nodes={role: job.plan.nodes[name] for role, name in job.node.inputs.items()},
        folders={
            role: job.plan.get_artifact_directory(name)
            for role, name in job.node.inputs.items()
            if name in job.plan.tasks
        },
        load=lambda role: job.runner.get_model(job.node.inputs[role]),
        seed=job.plan.config.seed,
        device=resolve_torch_device(job.runner.device),
        resume=resume,
        inputs_of_new=job.inputs_of_new,
        untagged=range(len(counts), len(images)),
        boxes={
            index: annotations[image.image_id]
            for index, image in enumerate(images)
            if image.image_id in annotations
        },
        unchecked_mask=read_unchecked(table_path, image_ids, classes),
    )
    assert isinstance(job.node, TrainedNode)
    return job.node.fit(data)


@contextmanager
def _spawn_replicas(job: JobContext) -> Iterator[None]:
    """Start the other data-parallel processes of `job`, if its node asks for several."""
    process_count = job.node.devices
    if process_count == 1:
        yield
        return
    if job.plan.config.device == "mps" or sys.platform == "win32":
        raise WsodError(f"processes is {process_count}, but with device=mps or on Windows it must be 1.")
    if resolve_torch_device(job.plan.config.device) == "cuda" and torch.cuda.device_count() < process_count:
        raise WsodError(f"processes is {process_count}, and torch finds {torch.cuda.device_count()} GPUs.")
    with tempfile.TemporaryDirectory() as temp_directory:
        rendezvous_path = Path(temp_directory, "rendezvous")
        context = multiprocessing.get_context("spawn")
        for rank in range(1, process_count):
            replica = context.Process(
                target=_run_replica, args=(job.plan, job.name, rank, rendezvous_path), daemon=True
            )
            replica.start()
            threading.Thread(target=_exit_on_failure, args=(replica,), daemon=True).start()
        with _join_process_group(job, 0, rendezvous_path):
            yield


def _exit_on_failure(replica: BaseProcess) -> None:
    """Exit if `replica` fails. The others would block for half an hour in an uninterruptible call."""
    replica.join()
    if replica.exitcode and threading.main_thread().is_alive():
        log.error(f"a training process exited with code {replica.exitcode}. Run it again to resume.")
        for other in multiprocessing.active_children():
            other.kill()
        os._exit(1)


def _run_replica(plan: Plan, name: str, rank: int, rendezvous_path: Path) -> None:
    job = JobContext(plan, name)
    with (
        _join_process_group(job, rank, rendezvous_path),
        suppress(DivergenceError),
    ):  # the first process reports it
        _fit_node(job, ResumeStore(get_resume_directory(job.output_directory), is_writer=False))


@contextmanager
def _join_process_group(job: JobContext, rank: int, rendezvous_path: Path) -> Iterator[None]:
    on_gpu = resolve_torch_device(job.plan.config.device) == "cuda"
    process_count = job.node.devices
    if on_gpu:
        torch.cuda.set_device(rank)
    torch.set_num_threads(max(1, torch.get_num_threads() // process_count))
    # All the processes are on this machine, so no port is opened to others.
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    dist.init_process_group(
        "nccl" if on_gpu else "gloo", rendezvous_path.as_uri(), world_size=process_count, rank=rank
    )
    try:
        yield
    finally:
        dist.destroy_process_group()
