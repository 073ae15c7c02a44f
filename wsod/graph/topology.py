"""Build, validate and traverse the graph of nodes."""

import re
from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from wsod.config.settings import validate_settings
from wsod.errors import WsodError, suggest_closest
from wsod.graph.wiring import check_wiring
from wsod.runtime.text import pluralize
from wsod.stages.base import Node, PerImageNode
from wsod.stages.registry import get_node_class

Nodes = dict[str, Node]
OUTPUT_NODE = "detections"
NODE_NAME = re.compile(r"([a-z]\w*/)?[a-z]\w*", re.ASCII)
RESERVED_NAMES = (
    "model",
    "pseudo_labels",
    "top_boxes",
    "candidates",
    "logs",
    "history",
    "all",
    "label",
    "verdict",
    "review",
    "evaluate",
    "publish",
)


def parse_nodes(settings: Mapping[str, Mapping[str, object]]) -> Nodes:
    return {name: _parse_node(name, settings) for name, settings in settings.items()}


def _parse_node(name: str, settings: Mapping[str, object]) -> Node:
    try:
        schema = get_node_class(str(settings.get("kind")))
    except WsodError as error:
        raise WsodError(f"nodes.{name}.kind: {error}") from None
    return validate_settings(schema, settings, "nodes", name)


def build_graph(settings: Mapping[str, Mapping[str, object]]) -> Nodes:
    """Validate `settings`, which has those of each node, and return the nodes in topological order."""
    nodes = parse_nodes(settings)
    for name in nodes:
        _check_name(name, nodes)
        _check_inputs(name, nodes)
    sorter = TopologicalSorter({name: node.inputs.values() for name, node in nodes.items()})
    try:
        order = list(sorter.static_order())
    except CycleError as error:
        raise WsodError(f"nodes: the inputs form a cycle: {' → '.join(error.args[1])}.") from None
    for name in order:
        check_wiring(name, nodes)
    if OUTPUT_NODE not in nodes:
        raise WsodError(f"nodes: a node named '{OUTPUT_NODE}' must make the run's detections.")
    consumers = {name: [node for node in nodes.values() if name in node.inputs.values()] for name in order}
    return {name: nodes[name].inherit_settings(consumers[name]) for name in order}


def list_output_nodes(nodes: Nodes) -> list[str]:
    """Return the `nodes` that get a model and metrics, such as `detections` and `round1/detections`."""
    return [name for name in nodes if name.rpartition("/")[2] == OUTPUT_NODE]


def get_group_prefix(name: str) -> str:
    """Return the group of the node `name` with its slash: `round1/` for `round1/p1`, and nothing for `p1`."""
    return name[: name.rfind("/") + 1]


def is_stored(node: Node) -> bool:
    return not isinstance(node, PerImageNode) or node.cache


def find_ancestors(nodes: Nodes, starts: Iterable[str], should_traverse: Callable[[Node], bool]) -> list[str]:
    """Return `starts` and their ancestors in `nodes`, searching past a node only if `should_traverse` it."""
    ancestors = set(starts)
    for name in reversed(nodes):
        if name in ancestors and should_traverse(nodes[name]):
            ancestors.update(nodes[name].inputs.values())
    return [name for name in nodes if name in ancestors]


def list_inference_nodes(nodes: Nodes, output: str) -> list[str]:
    """Return the `nodes` that `output` needs for a new image: models, but not their training inputs."""
    return find_ancestors(nodes, [output], should_traverse=lambda node: isinstance(node, PerImageNode))


def describe_supervision(nodes: Nodes, output: str, annotated_count: int = 0) -> str:
    """Name the supervision of `output` in `nodes`, where `annotated_count` images had box annotations."""
    ancestors = [nodes[name] for name in find_ancestors(nodes, [output], should_traverse=lambda _node: True)]
    supervision = "tags and counts" if any(node.reads_counts for node in ancestors) else "tags"
    if any(node.reads_boxes for node in ancestors):
        supervision += f" and the boxes of {pluralize(annotated_count, 'image')}"
    if any(node.trained_on_masks for node in ancestors):
        supervision += ", with a segmenter trained on masks"
    return supervision


def _check_name(name: str, nodes: Nodes) -> None:
    group, _, base_name = name.rpartition("/")
    if not NODE_NAME.fullmatch(name) or group in nodes or {group, base_name} & set(RESERVED_NAMES):
        raise WsodError(
            f"nodes.{name}: name a node like `p1` or `round1/p1`, and not {', '.join(RESERVED_NAMES)}."
        )
    if base_name == OUTPUT_NODE and not (nodes[name].output_type == "detections" and is_stored(nodes[name])):
        raise WsodError(f"nodes.{name}: a node of this name must make detections, with cache: true.")


def _check_inputs(name: str, nodes: Nodes) -> None:
    node = nodes[name]
    for role, source in node.inputs.items():
        if role not in node.needs:
            raise WsodError(f"nodes.{name}.inputs: unknown key '{role}'. {suggest_closest(role, node.needs)}")
        candidates = [other for other in nodes if nodes[other].output_type == node.needs[role]]
        if source not in candidates:
            raise WsodError(
                f"nodes.{name}.inputs.{role}: '{source}' is not a node that makes {node.needs[role]}. "
                + suggest_closest(source, candidates)
            )
    for role in node.needs:
        if role not in node.inputs and role not in node.optional:
            raise WsodError(f"nodes.{name}.inputs.{role}: name the node that makes its {node.needs[role]}.")
