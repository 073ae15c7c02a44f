"""The ONNX form of voters, and of the dense heads that release 0.2.0 stored."""

import onnx

from wsod.errors import WsodError
from wsod.export.onnx.graph import build_detector_graph
from wsod.export.onnx.networks import DetectorNetworks
from wsod.graph.runner import GraphRunner
from wsod.nn.backbones import Backbone
from wsod.runtime.progress import log
from wsod.stages.base import Node
from wsod.stages.features.features import Features
from wsod.stages.features.finest import Finest
from wsod.stages.heads.dense.blend import Blend
from wsod.stages.heads.dense.model import DenseDetector
from wsod.stages.heads.detect import Detect
from wsod.stages.heads.voter.model import VotingHead
from wsod.stages.inputs import check_type
from wsod.stages.localization.survey_result import SurveyResult


def has_voter_form(runner: GraphRunner, output: Detect | Blend) -> bool:
    """Return whether `build_voter_model` can export the node `output` of `runner`."""
    has_dense_head = isinstance(runner.get_model(output.inputs["head"]), DenseDetector)
    return has_dense_head or isinstance(output, Detect) and bool(_load_voters(runner, output))


def build_voter_model(runner: GraphRunner, output: Detect | Blend, omissions: list[str]) -> onnx.ModelProto:
    """Build the ONNX model of a node.

    Args:
        runner: Holds the run's model.
        output: The node.
        omissions: Receives a sentence for each way in which the ONNX model differs from the run's.

    Raises:
        WsodError: The features come from a kind of node that has no ONNX form.
    """
    features_name = output.inputs["features"]
    head = runner.get_model(output.inputs["head"])
    voter_node, voters = _find_exported_voters(runner, output, omissions)
    if not voters and "second_head" in output.inputs:
        omissions.append(f"The ONNX model omits the second head '{output.inputs['second_head']}'.")
    features_names = dict.fromkeys([features_name, *(name for name, _ in voters)])
    features = {name: resolve_features(runner, name, omissions) for name in features_names}
    dense = (features_name, head) if isinstance(head, DenseDetector) else None

    log.info("Tracing the networks, which takes about a minute.")
    return build_detector_graph(DetectorNetworks(features, voters, dense), output, voter_node)


def _find_exported_voters(
    runner: GraphRunner, output: Detect | Blend, omissions: list[str]
) -> tuple[Detect | Blend, list[tuple[str, VotingHead]]]:
    """Find the voters of `runner` that contribute to `output`, directly or as its teacher.

    Each contributing node that has no ONNX form adds a sentence to `omissions`.

    Returns:
        The node that post-processes their detections, and each voter with the name of its features node.
        Without voters, the node is `output`.
    """
    node: Node = output
    if isinstance(output, Blend):
        dense_head = check_type(runner.get_model(output.inputs["head"]), DenseDetector)
        if not dense_head.teacher_shares.any():
            return output, []
        node = runner.nodes[output.inputs["teacher"]]
    if isinstance(node, Detect):
        voters = _load_voters(runner, node)
        if voters:
            if "proposals" in node.inputs:
                omissions.append(f"The ONNX model omits the proposals '{node.inputs['proposals']}'.")
            return node, voters
    if isinstance(output, Blend):
        omissions.append(
            f"The ONNX model omits the teacher '{output.inputs['teacher']}', which needs proposals."
        )
    return output, []


def _load_voters(runner: GraphRunner, node: Detect) -> list[tuple[str, VotingHead]]:
    voters = []
    for head_role, features_role in (("head", "features"), ("second_head", "second_features")):
        head = runner.get_model(node.inputs[head_role]) if head_role in node.inputs else None
        if isinstance(head, VotingHead):
            voters.append((node.inputs.get(features_role, node.inputs["features"]), head))
    return voters


def resolve_features(runner: GraphRunner, name: str, omissions: list[str]) -> tuple[Features, Backbone]:
    """Return the settings and backbone behind node `name` of `runner`, following a `finest` node's choice."""
    node = runner.nodes[name]
    if isinstance(node, Finest):
        survey_name = runner.nodes[node.inputs["zoomed"]].inputs.get("survey")
        is_zoomed = not survey_name or check_type(runner.get_model(survey_name), SurveyResult).zooms
        return resolve_features(runner, node.inputs["zoomed" if is_zoomed else "features"], omissions)
    if not isinstance(node, Features):
        raise WsodError(f"nodes.{name}.kind='{node.kind}' cannot be exported to ONNX. Use `features`.")
    if node.flip or len(node.scales) > 1:
        omissions.append(
            f"The ONNX model uses only the first view of '{name}': scale {node.scales[0]}, no flip."
        )
    return node, check_type(runner.get_model(node.inputs["backbone"]), Backbone)
