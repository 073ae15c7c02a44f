"""The plan of a run: the location and inputs of each artifact. Jobs read it from a file."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from wsod.artifacts.directories import MANIFEST_FILE, read_json, write_json
from wsod.config.schema import CACHE_DIRECTORY, Config
from wsod.graph.topology import Nodes, parse_nodes
from wsod.stages.base import Node
from wsod.values import ImageRecord

PLAN_DIRECTORY = "runs"  # in the cache: the latest plan of each run
FINAL_ENTRY = "publish"
JobType = Literal["per_image", "training", "once"]  # the module of wsod.engine that runs the job
PublishMode = Literal["link", "shards", "copy", "data", "model", "report"]


class Task(NamedTuple):
    """How the artifact of one node is computed.

    Attributes:
        job_type: The module that runs it.
        directory: The artifact's path relative to `out`. For a per-image node it contains `{shard}`.
        inputs: The stored nodes that it reads.
        uses_gpu: Whether its job benefits from a GPU.
        code_digest: The digest of the modules that it imports.
        content_key: Its key without the node's condition input. Shards with equal content keys hold equal
            values for every image that they share.
    """

    job_type: JobType
    directory: str
    inputs: list[str]
    uses_gpu: bool
    code_digest: str
    content_key: str = ""

    @property
    def manifest(self) -> str:
        return f"{self.directory}/{MANIFEST_FILE}"


class RunEntry(NamedTuple):
    """Files of the run directory that one job publishes."""

    publish_mode: PublishMode
    paths: list[str]  # relative to the run directory
    node: str
    inputs: list[str]  # the stored nodes that it reads
    key: str


class SourceFile(NamedTuple):
    """A file outside the dataset that a node reads, such as pretrained weights."""

    path: str
    digest: str
    revision: str


@dataclass(frozen=True)
class Plan:
    """Everything that the jobs of a run need.

    Attributes:
        config: The resolved settings.
        nodes: The graph, in topological order.
        implied: The nodes that no preset names, such as `evaluate`.
        shards: The images of each shard.
        tables: The path of each dataset table, relative to `out`.
        sources: The external files that each node reads.
        tasks: The task of each stored node.
        entries: The contents of the run directory, by the rule that publishes them.
    """

    config: Config
    nodes: Nodes
    implied: list[str]
    shards: dict[str, list[ImageRecord]]
    tables: dict[str, str]
    sources: dict[str, list[SourceFile]]
    tasks: dict[str, Task]
    entries: dict[str, RunEntry]

    @cached_property
    def images(self) -> list[ImageRecord]:
        return sorted(image for images in self.shards.values() for image in images)

    @cached_property
    def shard_positions(self) -> dict[str, tuple[str, int]]:
        """The shard of each image id, and the image's index in that shard."""
        return {
            image.image_id: (shard, index)
            for shard, images in self.shards.items()
            for index, image in enumerate(images)
        }

    @property
    def run_directory(self) -> Path:
        return self.config.out / str(self.config.name)

    def get_artifact_directory(self, task: str, shard: str = "") -> Path:
        """Return the directory of `task`, or of its `shard`, relative to `out`."""
        return Path(self.tasks[task].directory.format(shard=shard))

    def get_training_table(self, node: Node) -> str:
        """Return the table that `node` trains on, which has counts only if it reads them."""
        return self.tables["training_counts" if node.reads_counts else "training_tags"]

    def list_manifests(self, tasks: Iterable[str]) -> list[str]:
        """Return the manifest path of every artifact of `tasks`."""
        paths = (self.tasks[name].manifest.format(shard=shard) for name in tasks for shard in self.shards)
        return list(dict.fromkeys(paths))

    def get_distinct_tasks(self) -> dict[str, Task]:
        """Nodes with equal keys share one artifact, which only the first of them computes."""
        names_by_directory: dict[str, str] = {}
        for name, task in self.tasks.items():
            names_by_directory.setdefault(task.directory, name)
        return {name: self.tasks[name] for name in names_by_directory.values()}

    def save(self) -> None:
        content = {field: getattr(self, field) for field in self.__dataclass_fields__}
        content["config"] = self.config.model_dump(mode="json")
        content["nodes"] = {name: node.model_dump(mode="json") for name, node in self.nodes.items()}
        write_json(get_plan_path(self.config), content, indent=None)

    @classmethod
    def read(cls, path: Path) -> "Plan":
        content = read_json(path)
        return cls(
            config=Config.model_validate(content["config"]),
            nodes=parse_nodes(content["nodes"]),
            implied=content["implied"],
            shards={name: [ImageRecord(*row) for row in rows] for name, rows in content["shards"].items()},
            tables=content["tables"],
            sources={name: [SourceFile(*row) for row in rows] for name, rows in content["sources"].items()},
            tasks={name: Task(*row) for name, row in content["tasks"].items()},
            entries={name: RunEntry(*row) for name, row in content["entries"].items()},
        )


def get_plan_path(config: Config) -> Path:
    return config.out / CACHE_DIRECTORY / PLAN_DIRECTORY / f"{config.name}.json"


def list_keyed_modules(node: Node, job_type: JobType) -> tuple[str, str]:
    """Return the modules whose code, with their imports, is in the key of `node` run as `job_type`."""
    return f"wsod.engine.{job_type}", type(node).__module__
