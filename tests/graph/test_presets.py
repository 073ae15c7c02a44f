import re

import pytest
import yaml

from tests.harness import ROOT
from wsod.config.schema import Config
from wsod.errors import WsodError
from wsod.graph.presets import PRESET_DIRECTORY, load_config, parse_assignments


def load_assignments(*assignments):
    return load_config(parse_assignments(["preset=wsrpn-cpu", *assignments]))


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml")))
def test_load_config_sorts_every_preset_topologically(preset):
    config, nodes = load_config({"preset": preset})
    assert config.name == preset
    order = list(nodes)
    assert all(
        order.index(source) < order.index(name) for name in nodes for source in nodes[name].inputs.values()
    )


def test_config_yaml_states_the_defaults():
    assert Config.model_validate(yaml.safe_load((ROOT / "config.yaml").read_text())) == Config()


def test_assignments_are_converted_and_nodes_override_every():
    config, nodes = load_assignments(
        "name=007",
        "every.region_head.train.learning_rate=1e-2",
        "nodes.detector.train.learning_rate=1e-4",
        "nodes.features.scales=[64, 96]",
        "nodes.refiner.sample=null",
    )
    assert config.name == "007"
    assert nodes["features"].scales == (64, 96)
    assert nodes["refiner"].sample is None
    assert (nodes["refiner"].train.learning_rate, nodes["detector"].train.learning_rate) == (1e-2, 1e-4)


def test_preset_file_extends_another(tmp_path):
    preset = tmp_path / "coarse.yaml"
    preset.write_text(
        "extends: wsrpn-cpu\nnodes:\n  refiner: null\n  p2: null\n"
        "  detector: {inputs: {proposals: p1}}\n  detections: {inputs: {proposals: p1}}\n"
    )
    config, nodes = load_assignments(f"preset={preset}")
    assert config.name == "coarse"
    assert "p2" not in nodes
    assert nodes["detections"].inputs == {"head": "detector", "features": "features", "proposals": "p1"}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("sede=1", "unknown key 'sede'. Did you mean 'seed'?"),
        ("preset=wsrpn-cpy", "Did you mean 'wsrpn-cpu'?"),
        ("device=cdua", "device: 'cdua' is not valid. Did you mean 'cuda'?"),
        ("nodes.detecter.width=8", "Did you mean 'detector'?"),
        ("nodes.detector.train.step=8", "nodes.detector.train: unknown key 'step'. Did you mean 'steps'?"),
        ("nodes.p2.nms=1.5", "nodes.p2.nms: '1.5' is not valid. Input should be less than or equal to 1"),
        ("nodes.p2.nms=nan", "nodes.p2.nms: 'nan' is not valid"),
        ("nodes.p2.kind=rescor", "Did you mean 'rescore'?"),
        ("nodes.p2.inputs.proposals=edges", "'edges' is not a node that makes proposals"),
        ("nodes.p2.inputs.head=null", "nodes.p2.inputs.head: name the node"),
        ("nodes.p2.inputs.head=detector", "form a cycle"),
        ("nodes.detector.finetune=true", "needs nodes.features.cache=false"),
        ("nodes.detections=null", "a node named 'detections'"),
        ("every.region_hed.width=8", "Did you mean 'region_head'?"),
        ("nodes.detector.method=c-midn", "nodes.detector.inputs.class_maps: method c-midn needs this input"),
        ("nodes.detector.processes=5", "a batch of 4 cannot be shared among 5"),
        ("nodes.edges.source=gradient", "source `gradient` takes none"),
        (f"data={ROOT}/kernel/x", "has no 'kernel'. Did you mean 'kernels'?"),
        (f"nodes.backbone.weights={ROOT}/LICENCE", "Did you mean 'LICENSE'?"),
        ("name=../up", "cannot name a run"),
        ("seed", "write it as key.path=value"),
    ],
)
def test_invalid_setting_is_named_with_the_closest_choice(assignment, message):
    with pytest.raises(WsodError, match=re.escape(message)):
        load_assignments(assignment)
