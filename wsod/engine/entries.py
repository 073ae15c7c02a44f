"""The entries of the run directory, and the key of each."""

from collections.abc import Iterator, Sequence

from wsod.artifacts.code_digests import compute_code_digest
from wsod.artifacts.digests import FileCache, compute_digest, compute_file_digest
from wsod.engine.plan import FINAL_ENTRY, Plan, PublishMode, RunEntry
from wsod.graph.presets import TEMPLATE_DIRECTORY
from wsod.graph.topology import get_group_prefix, list_inference_nodes, list_output_nodes
from wsod.stages.base import PerImageNode, ResultNode

PUBLISHED_TABLES = ("images", "tags", "truth")


def plan_entries(plan: Plan, code_cache: FileCache) -> dict[str, RunEntry]:
    """Return the entries of `plan` by rule name, keyed with the module digests in `code_cache`."""
    publish_digest = compute_code_digest(code_cache, "wsod.engine.publish")
    entries = {
        name: entry._replace(key=compute_digest(entry, plan.list_manifests(entry.inputs), publish_digest))
        for name, entry in _iter_entries(plan)
    }
    finalize_digest = compute_code_digest(code_cache, "wsod.engine.finalize")
    template_digests = [compute_file_digest(path) for path in sorted(TEMPLATE_DIRECTORY.glob("*.*"))]
    node_settings = {name: node.model_dump(mode="json") for name, node in plan.nodes.items()}
    settings = plan.config.model_dump(mode="json", exclude={"overwrite"})
    key = compute_digest(entries, finalize_digest, template_digests, settings, node_settings, plan.sources)
    return entries | {FINAL_ENTRY: RunEntry("report", ["config.yaml", "report.html"], "", [], key)}


def _iter_entries(plan: Plan) -> Iterator[tuple[str, RunEntry]]:
    """Yield the entries of `plan`, each keyed only by what its inputs do not cover."""
    tables = list(PUBLISHED_TABLES)
    if plan.config.boxes:
        tables.append("given_boxes")
    if plan.config.unchecked:
        tables.append("unchecked")
    tables_key = compute_digest([plan.tables[table] for table in tables])
    yield "publish_data", RunEntry("data", [f"{table}.parquet" for table in tables], "", [], tables_key)
    for name in plan.tasks:
        node = plan.nodes[name]
        if isinstance(node, ResultNode):
            yield from _iter_copy_entries(plan, name, node.publishes)
        elif name in list_output_nodes(plan.nodes):
            group = get_group_prefix(name)
            inference_nodes = list_inference_nodes(plan.nodes, name)
            models = [model for model in inference_nodes if not isinstance(plan.nodes[model], PerImageNode)]
            inputs = [*models, f"{group}label", f"{group}verdict"]
            yield f"{group}model", RunEntry("model", [f"{group}model"], name, inputs, "")
        else:
            mode: PublishMode = "shards" if isinstance(node, PerImageNode) else "link"
            yield name, RunEntry(mode, [name], name, [name], "")


def _iter_copy_entries(plan: Plan, name: str, files: Sequence[str]) -> Iterator[tuple[str, RunEntry]]:
    """Yield the entries for the `files` of the node `name`. One named like a node of `plan` gets its rule."""
    paths = [get_group_prefix(name) + file for file in files]
    node_paths = [path for path in paths if path in plan.nodes and path != name]
    for path in node_paths:
        yield path, RunEntry("copy", [path], name, [name], "")
    if other_paths := [path for path in paths if path not in node_paths]:
        yield name, RunEntry("copy", other_paths, name, [name], "")
