"""Turn a config into a plan. An artifact's key covers its settings, its code and its inputs' keys."""

from importlib import import_module
from pathlib import Path

from wsod.artifacts.code_digests import compute_code_digest, compute_module_digests, open_code_cache
from wsod.artifacts.digests import FileCache, compute_digest, compute_file_digest
from wsod.config.schema import CACHE_DIRECTORY, Config
from wsod.data.dataset.scan import scan_dataset, write_tables
from wsod.data.dataset.training_annotations import TrainingAnnotations
from wsod.engine.entries import plan_entries
from wsod.engine.plan import JobType, Plan, SourceFile, Task, list_keyed_modules
from wsod.engine.sharding import ShardCounts, assign_shards
from wsod.errors import raise_if_problems
from wsod.graph.results import build_result_nodes
from wsod.graph.topology import Nodes, find_ancestors, is_stored
from wsod.stages.base import Node, PerImageNode, ResultNode, TrainedNode

OPENCV_CONTRIB_MODULE = "wsod.runtime.opencv"


class Planner:
    """Builds the plan in memory. Only `save_plan` writes it, so a dry run changes nothing.

    Args:
        config: The resolved settings.
        nodes: The graph, in topological order.
        save_file_caches: Whether to save what was read from files, even if planning fails.
    """

    def __init__(self, config: Config, nodes: Nodes, save_file_caches: bool = True) -> None:
        cache_directory = config.out / CACHE_DIRECTORY
        self._file_cache = FileCache(cache_directory / "files.json")
        self._code_cache = open_code_cache(cache_directory)
        self._shard_counts = ShardCounts(cache_directory / "shard_counts.json")
        try:
            self.scan = scan_dataset(config, self._file_cache)
            raise_if_problems([*self.scan.problems, *self.scan.find_missing_counts(nodes)])
            self._annotations = TrainingAnnotations(config, self.scan)
            self._table_rows = self.scan.build_table_rows() | {"given_boxes": self._annotations.get_rows()}
            self.plan = self._build_plan(config, nodes)
        finally:
            if save_file_caches:  # so that fixing one file does not mean reading all of them again
                self._file_cache.save()
                self._code_cache.save()

    def save_plan(self) -> None:
        write_tables(self.plan.config.out, self.plan.tables, self._table_rows)
        self.scan.save_splits()
        self._annotations.save()
        self._shard_counts.save()
        self.plan.save()

    def check_opencv(self) -> None:
        """Fail now, not an hour into the run, if another package has replaced opencv-contrib."""
        plan = self.plan
        for name, task in plan.tasks.items():
            if all((plan.config.out / path).exists() for path in plan.list_manifests([name])):
                continue
            modules = list_keyed_modules(plan.nodes[name], task.job_type)
            if OPENCV_CONTRIB_MODULE in compute_module_digests(self._code_cache, *modules):
                import_module(OPENCV_CONTRIB_MODULE).require_ximgproc()

    def _build_plan(self, config: Config, nodes: Nodes) -> Plan:
        images = self.scan.images
        annotated_count = len({image_id for image_id, *_ in self._table_rows["given_boxes"]})
        result_nodes = build_result_nodes(nodes, config, self.scan.warnings, annotated_count)
        table_paths = {
            name: f"{CACHE_DIRECTORY}/tables/{name}-{compute_digest(rows)}.parquet"
            for name, rows in self._table_rows.items()
        }
        plan = Plan(
            config=config,
            nodes=nodes | result_nodes,
            implied=list(result_nodes),
            shards=assign_shards(images, config.shards or self._shard_counts.select_count(images)),
            tables=table_paths,
            sources={name: self._list_source_files(name, node) for name, node in nodes.items()},
            tasks={},
            entries={},
        )
        self._add_tasks(plan)
        plan.entries.update(plan_entries(plan, self._code_cache))
        return plan

    def _list_source_files(self, name: str, node: Node) -> list[SourceFile]:
        return [
            SourceFile(str(path), self._file_cache.get_or_compute(path, compute_file_digest), revision)
            for path, revision in node.source_files(name).items()
        ]

    def _add_tasks(self, plan: Plan) -> None:
        data_keys = DataKeys(plan)
        keys: dict[str, str] = {}
        for name, node in plan.nodes.items():
            code_digest = compute_code_digest(
                self._code_cache, *list_keyed_modules(node, _get_job_type(node))
            )
            settings = node.model_dump(mode="json", exclude={"inputs", "cache", *node.path_settings})
            input_keys = {role: keys[source] for role, source in node.inputs.items()}
            condition_key = None
            if isinstance(node, PerImageNode) and node.condition_input:
                condition_key = input_keys.pop(node.condition_input, None)
            source_digests = [source.digest for source in plan.sources.get(name, [])]
            data_key = data_keys.list_parts(name)
            content_key = compute_digest(settings, code_digest, input_keys, source_digests, data_key)
            keys[name] = compute_digest(content_key, condition_key) if condition_key else content_key
            if is_stored(node):
                plan.tasks[name] = _build_task(plan.nodes, name, keys[name], code_digest, content_key)


class DataKeys:
    """The part of each key that covers the dataset. Pixels, tags, splits and boxes are keyed separately."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._training = compute_digest(self._list_image_digests("train"), plan.config.seed)
        self._untagged = compute_digest(self._list_image_digests("untagged"))
        self._splits = compute_digest([image.split for image in plan.images])

    def list_parts(self, name: str) -> list[object]:
        """Return what the node `name` reads of the dataset."""
        plan = self._plan
        node = plan.nodes[name]
        if isinstance(node, TrainedNode):
            parts: list[object] = [self._training, plan.get_training_table(node)]
            if node.reads_untagged:
                parts.append(self._untagged)
            if node.reads_boxes:
                parts.append(plan.tables["given_boxes"])
            return parts
        if isinstance(node, ResultNode):
            return [list(plan.shards), self._splits, [plan.tables[table] for table in node.reads]]
        if isinstance(node, PerImageNode) and node.by_image_id:
            file_names = [Path(source.path).name for source in plan.sources.get(name, [])]
            return [self._list_image_digests(), file_names]
        return []  # the names of a per-image node's shards cover its images

    def _list_image_digests(self, split: str | None = None) -> list[tuple[str, str]]:
        return [(image.image_id, image.digest) for image in self._plan.images if split in (None, image.split)]


def _build_task(nodes: Nodes, name: str, key: str, code_digest: str, content_key: str) -> Task:
    node = nodes[name]
    job_type = _get_job_type(node)
    directory = f"{CACHE_DIRECTORY}/{node.kind.rpartition('.')[2]}-{key}"
    if job_type == "per_image":
        directory += "/{shard}"
    # The job computes the inputs that are not stored, so it reads their inputs too.
    ancestors = find_ancestors(
        nodes, node.inputs.values(), should_traverse=lambda other: not is_stored(other)
    )
    stored_inputs = [ancestor for ancestor in ancestors if is_stored(nodes[ancestor])]
    computed_nodes = [node, *(nodes[ancestor] for ancestor in ancestors if ancestor not in stored_inputs)]
    computes_on_gpu = any(computed.uses_gpu for computed in computed_nodes)
    predicts_on_gpu = any(nodes[model].predicts_on_gpu for model in stored_inputs)
    return Task(
        job_type, directory, stored_inputs, computes_on_gpu or predicts_on_gpu, code_digest, content_key
    )


def _get_job_type(node: Node) -> JobType:
    if isinstance(node, PerImageNode):
        return "per_image"
    return "training" if isinstance(node, TrainedNode) else "once"
