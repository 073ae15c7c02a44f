"""The implied nodes that follow each `detections` node: pseudo-labels, verdict, metrics and review queue."""

from collections.abc import Sequence

from wsod.config.schema import Config
from wsod.graph.topology import (
    OUTPUT_NODE,
    Nodes,
    describe_supervision,
    find_ancestors,
    get_group_prefix,
    is_stored,
    list_inference_nodes,
    list_output_nodes,
)
from wsod.stages.results.evaluate import Evaluate
from wsod.stages.results.label import Label
from wsod.stages.results.review import Review
from wsod.stages.results.verdict import Verdict

EVALUATED_OUTPUT_TYPES = ("proposals", "points")


def build_result_nodes(nodes: Nodes, config: Config, warnings: Sequence[str], annotated_count: int) -> Nodes:
    """Create the result nodes of a graph.

    Args:
        nodes: The preset's graph.
        config: The run's settings.
        warnings: The dataset's warnings, which the metrics repeat.
        annotated_count: The number of images whose box annotations training reads.
    """
    results: Nodes = {}
    for output in list_output_nodes(nodes):
        group = get_group_prefix(output)
        results[f"{group}label"] = Label(kind=Label.__module__, inputs={"detections": output})
        results[f"{group}verdict"] = _build_verdict_node(nodes, output)
        evaluated_inputs = {
            f"{node.output_type}/{name.removeprefix(group)}": name
            for name, node in nodes.items()
            if node.output_type in EVALUATED_OUTPUT_TYPES
            and is_stored(node)
            and get_group_prefix(name) == group
        }
        results[f"{group}evaluate"] = Evaluate(
            kind=Evaluate.__module__,
            inputs={"label": f"{group}label", "verdict": f"{group}verdict", **evaluated_inputs},
            ap=config.ap,
            supervision=describe_supervision(nodes, output, annotated_count),
            warnings=tuple(warnings),
        )
    review_inputs = {"detections": OUTPUT_NODE, **_find_stored_features(nodes, OUTPUT_NODE)}
    results["review"] = Review(kind=Review.__module__, inputs=review_inputs)
    return results


def _build_verdict_node(nodes: Nodes, output: str) -> Verdict:
    head = nodes[output].inputs.get("head")
    has_fitted_scores = not head or (nodes[head].finds_boxes and nodes[head].output_type != "student")
    reads_boxes = bool(head and nodes[head].reads_boxes)
    inputs = {"detections": output, "label": f"{get_group_prefix(output)}label"}
    if head and "instances" in nodes[head].inputs:
        inputs["instances"] = nodes[head].inputs["instances"]
    if not reads_boxes or "instances" in inputs:
        inputs |= _find_stored_features(nodes, output)
    return Verdict(
        kind=Verdict.__module__, inputs=inputs, weighs_scores=has_fitted_scores, saw_boxes=reads_boxes
    )


def _find_stored_features(nodes: Nodes, output: str) -> dict[str, str]:
    """Return an input for cached features of `nodes` behind `output`: at inference, or else in training."""
    ancestors = find_ancestors(nodes, [output], should_traverse=lambda _node: True)
    for name in [*list_inference_nodes(nodes, output), *ancestors]:
        if nodes[name].output_type == "features" and is_stored(nodes[name]):
            return {"features": name}
    return {}
