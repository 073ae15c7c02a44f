"""One job's view of the plan and of the artifacts that it reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from wsod.artifacts.digests import compute_file_digest
from wsod.artifacts.directories import atomic_directory
from wsod.artifacts.shards import ShardReaders
from wsod.data.images.decoding import LazyImage
from wsod.engine.plan import Plan
from wsod.errors import WsodError
from wsod.geometry import Size
from wsod.graph.runner import GraphRunner, ImageValues
from wsod.stages.base import ResultNode
from wsod.stages.inputs import ImageInputs
from wsod.values import ImageRecord


def check_unchanged(path: str, planned_digest: str) -> None:
    """Raise WsodError unless `path` has `planned_digest`: a result would be cached under the wrong key."""
    if compute_file_digest(Path(path)) != planned_digest:
        raise WsodError(f"{path} has changed since this run was planned. Run it again.")


class PlannedImage(LazyImage):
    """An image that is checked against its planned digest whenever it is decoded."""

    def __init__(self, image: ImageRecord) -> None:
        super().__init__(Path(image.path), (image.width, image.height), image.image_id)
        self._record = image

    def resized(self, size: Size) -> np.ndarray:
        pixels = super().resized(size)
        check_unchanged(self._record.path, self._record.digest)
        return pixels


class JobContext:
    """The implementation of `wsod.stages.inputs.Job`.

    Args:
        plan: The run's plan.
        name: The node that the job computes.
        shard: For a per-image node, the shard's name.
        output_directory: Where to write the artifact, or None for the cache.
    """

    def __init__(self, plan: Plan, name: str, shard: str = "", output_directory: Path | None = None) -> None:
        self.plan = plan
        self.name = name
        self.node = plan.nodes[name]
        self.shard = shard
        self.output_directory = output_directory or plan.get_artifact_directory(name, shard)
        self.readers = ShardReaders()
        device = plan.config.device if plan.tasks[name].uses_gpu else "cpu"
        artifact_directories = {task: plan.get_artifact_directory(task) for task in plan.tasks}
        self.runner = GraphRunner(plan.nodes, artifact_directories, device)

    @contextmanager
    def build_artifact(self) -> Iterator[Path]:
        with atomic_directory(self.output_directory) as directory:
            yield directory
            for source in self.plan.sources.get(self.name, ()):
                check_unchanged(source.path, source.digest)

    @property
    def images(self) -> list[ImageRecord]:
        return self.plan.images

    @property
    def source_files(self) -> list[Path]:
        return [Path(source.path) for source in self.plan.sources[self.name]]

    def table(self, name: str) -> Path:
        assert isinstance(self.node, ResultNode) and name in self.node.reads, (
            "a node's key must cover every table that it reads"
        )
        return Path(self.plan.tables[name])

    def folder_of(self, role: str) -> Path:
        return self.plan.get_artifact_directory(self.node.inputs[role])

    def inputs(self, image: ImageRecord, readers: ShardReaders | None = None) -> ImageInputs:
        read_stored = partial(self._read_stored_value, readers or self.readers, image)
        return ImageValues(self.runner, PlannedImage(image), read_stored).get_node_inputs(self.name)

    def each_image(self) -> Iterator[tuple[str, ImageInputs]]:
        for images in self.plan.shards.values():
            readers = ShardReaders()
            yield from ((image.image_id, self.inputs(image, readers)) for image in images)

    def inputs_of_new(self, image: LazyImage) -> ImageInputs:
        return ImageValues(self.runner, image).get_node_inputs(self.name)

    def _read_stored_value(self, readers: ShardReaders, image: ImageRecord, name: str) -> object:
        """Read the value of the node `name` for `image` with `readers`. It is None if not cached."""
        if name not in self.plan.tasks:
            return None
        shard, index = self.plan.shard_positions[image.image_id]
        return readers.read_value(
            self.plan.get_artifact_directory(name, shard), self.plan.nodes[name].output_type, index
        )
