"""Validate the constraints between a node and its inputs that go beyond their output types."""

from collections.abc import Iterator, Mapping

from wsod.errors import raise_if_problems
from wsod.stages.base import Node, PerImageNode, TrainedNode


def check_wiring(name: str, nodes: Mapping[str, Node]) -> None:
    """Raise WsodError if the inputs of the node `name` in `nodes` do not fit together."""
    problems = (*nodes[name].validate_inputs(nodes), *_find_backbone_mismatches(nodes[name], nodes))
    raise_if_problems([f"nodes.{name}{problem}" for problem in problems])


def _find_backbone_mismatches(node: Node, nodes: Mapping[str, Node]) -> Iterator[str]:
    """Check that `node` and its models among `nodes` get features of the backbone that they trained on."""
    inputs = {role: nodes[source] for role, source in node.inputs.items()}
    if "features" not in inputs:
        return
    expected_backbone = _find_backbone(inputs["features"], nodes)
    if "backbone" in inputs and node.inputs["backbone"] != expected_backbone:
        yield (
            f".inputs.backbone='{node.inputs['backbone']}' must be the backbone of its features, "
            f"'{expected_backbone}'."
        )
    models = {
        role: model
        for role, model in inputs.items()
        if isinstance(model, TrainedNode) and "features" in model.inputs
    }
    for role, model in {"self": node, **models}.items():
        features_role = (
            "second_features" if role == "second_head" and "second_features" in inputs else "features"
        )
        features = inputs[features_role]
        features_name = node.inputs[features_role]
        if model.tunes_backbone and isinstance(features, PerImageNode) and features.cache:
            yield f": fine-tuning needs nodes.{features_name}.cache=false."
        backbone = _find_backbone(features, nodes)
        training_backbone = _find_backbone(nodes[model.inputs["features"]], nodes)
        if backbone != training_backbone:
            yield (
                f".inputs.{features_role}='{features_name}' uses backbone '{backbone}', but {role} "
                f"'{node.inputs[role]}' was trained on backbone '{training_backbone}'."
            )


def _find_backbone(features: Node, nodes: Mapping[str, Node]) -> str | None:
    """Return the backbone in `nodes` behind `features`, which may be derived from other features."""
    while "backbone" not in features.inputs and "features" in features.inputs:
        features = nodes[features.inputs["features"]]
    return features.inputs.get("backbone")
