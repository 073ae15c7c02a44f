"""Compute one shard of a per-image node: features, edge maps, proposals or detections."""

from collections.abc import Iterator
from pathlib import Path

from wsod.artifacts.directories import is_complete
from wsod.artifacts.shards import read_shard_index, write_shard_index
from wsod.engine.job import JobContext
from wsod.runtime.progress import log, track_progress
from wsod.stages.base import PerImageNode
from wsod.values import ImageRecord

ShardPositions = dict[str, tuple[Path, int]]  # image digest → a shard's directory, and the index in it


def run_job(job: JobContext) -> None:
    """Write the shard of `job`, and copy the values of unchanged images from its earlier versions."""
    assert isinstance(job.node, PerImageNode)
    images = job.plan.shards[job.shard]
    is_enabled = job.node.is_enabled(job.inputs(images[0]))
    content_key = job.plan.tasks[job.name].content_key if is_enabled else None
    # A shard that has files was forced or is damaged. Snakemake creates the empty directory.
    is_recomputed = any(job.output_directory.glob("*"))
    reusable = _find_reusable_values(job, content_key) if content_key and not is_recomputed else {}
    with job.build_artifact() as directory:
        image_ids = [image.image_id for image in images]
        job.node.store(directory, image_ids, _iter_values(job, job.node, images, reusable))
        write_shard_index(directory, images, content_key)


def _iter_values(
    job: JobContext, node: PerImageNode, images: list[ImageRecord], reusable: ShardPositions
) -> Iterator[object]:
    new_images = [image for image in images if image.digest not in reusable]
    if len(new_images) < len(images):
        log.info(f"{len(images) - len(new_images)} of {len(images)} images are copied from earlier runs")
    new_values = _compute_in_batches(job, node, new_images)
    for image in track_progress(images, "images"):
        if image.digest in reusable:
            directory, index = reusable[image.digest]
            yield job.readers.read_value(directory, node.output_type, index)
        else:
            yield next(new_values)


def _compute_in_batches(job: JobContext, node: PerImageNode, images: list[ImageRecord]) -> Iterator[object]:
    for start in range(0, len(images), node.batch):
        yield from node.compute_batch([job.inputs(image) for image in images[start : start + node.batch]])


def _find_reusable_values(job: JobContext, content_key: str) -> ShardPositions:
    """Locate the images in the earlier versions of the shard of `job` that have the same `content_key`."""
    artifact_directory = job.output_directory.parent
    kind = artifact_directory.name.rpartition("-")[0]
    shard_number = job.shard.partition("-")[0]
    positions: ShardPositions = {}
    for directory in filter(is_complete, artifact_directory.parent.glob(f"{kind}-*/{shard_number}-*")):
        shard_index = read_shard_index(directory)
        if shard_index.get("recipe") == content_key:
            positions |= {digest: (directory, index) for index, digest in enumerate(shard_index["digests"])}
    return positions
