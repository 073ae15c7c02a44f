"""The contract that every built-in kind of node meets, and the names that user-defined kinds rely on."""

import inspect
import json
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import wsod.stages
from wsod.artifacts.code_digests import compute_module_digests, open_code_cache
from wsod.artifacts.shards import SHARD_WRITERS
from wsod.config.reference import get_setting_descriptions
from wsod.config.settings import Settings
from wsod.errors import WsodError
from wsod.stages.base import LoadedNode, Node, PerImageNode, ResultNode
from wsod.stages.registry import BUILT_IN_KINDS, get_node_class

REQUIRED_SETTINGS = {"backbone": {"name": "resnet18"}, "imported": {"files": ["proposals.parquet"]}}
SLOW_PACKAGES = {"torch", "timm", "numba", "cv2"}

every_kind = pytest.mark.parametrize("kind", BUILT_IN_KINDS)


def build_default_node(kind):
    node_class = get_node_class(kind)
    inputs = {role: f"{role}_node" for role in node_class.needs}
    return node_class(kind=kind, inputs=inputs, **REQUIRED_SETTINGS.get(kind, {}))


def list_undocumented_settings(schema):
    names = []
    for name, field in schema.model_fields.items():
        if isinstance(field.default, Settings):
            names += [f"{name}.{setting}" for setting in list_undocumented_settings(type(field.default))]
        elif name not in get_setting_descriptions(schema) and name not in Node.model_fields:
            names.append(name)
    return names


@every_kind
def test_kind_resolves_to_a_concrete_documented_class(kind):
    node_class = get_node_class(kind)
    assert f"{node_class.__module__}:{node_class.__name__}" == BUILT_IN_KINDS[kind]
    assert issubclass(node_class, PerImageNode | LoadedNode)
    assert not inspect.isabstract(node_class)
    assert node_class.__doc__


@every_kind
def test_kind_documents_every_setting(kind):
    assert list_undocumented_settings(get_node_class(kind)) == []


@every_kind
def test_kind_settings_round_trip_through_json(kind):
    node = build_default_node(kind)
    assert type(node).model_validate(json.loads(node.model_dump_json())) == node


@every_kind
def test_kind_declares_known_input_types_roles_and_path_settings(kind):
    node_class = get_node_class(kind)
    output_types = {get_node_class(other).output_type for other in BUILT_IN_KINDS}
    assert set(node_class.needs.values()) <= output_types
    assert set(node_class.optional) <= node_class.needs.keys()
    assert set(node_class.path_settings) <= node_class.model_fields.keys()
    if issubclass(node_class, PerImageNode):
        assert node_class.condition_input in (None, *node_class.needs)
        assert node_class.output_type in SHARD_WRITERS or node_class.store is not PerImageNode.store


def test_importing_the_kinds_imports_no_slow_package():
    script = (
        "import sys; from wsod.stages.registry import BUILT_IN_KINDS, get_node_class; "
        "list(map(get_node_class, BUILT_IN_KINDS)); print(*sys.modules)"
    )
    repository = Path(__file__).parents[2]
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=repository, text=True, timeout=120)
    assert "wsod.stages.heads.region" in modules.split()
    assert SLOW_PACKAGES & set(modules.split()) == set()


def test_registry_lists_every_concrete_node_class():
    class_paths = set()
    for module in pkgutil.walk_packages(wsod.stages.__path__, "wsod.stages."):
        for name, member in inspect.getmembers(import_module(module.name), inspect.isclass):
            if member.__module__ != module.name or not issubclass(member, Node):
                continue
            # Result nodes are added to every graph, so presets do not name them.
            if member is not Node and not inspect.isabstract(member) and not issubclass(member, ResultNode):
                class_paths.add(f"{module.name}:{name}")
    assert class_paths == set(BUILT_IN_KINDS.values())


def test_get_node_class_suggests_the_closest_kind():
    with pytest.raises(WsodError, match="'edge_box' is not a kind of node.*edge_boxes"):
        get_node_class("edge_box")


@pytest.fixture(scope="module")
def code_cache(tmp_path_factory):
    return open_code_cache(tmp_path_factory.mktemp("cache"))


@every_kind
def test_code_digest_of_a_kind_covers_its_module_but_no_unrelated_kind(kind, code_cache):
    module = get_node_class(kind).__module__
    covered_modules = compute_module_digests(code_cache, module, "wsod.engine.per_image")
    assert module in covered_modules
    for unrelated_kind in {"union", "selective_search", "tuned_backbone", "pcl"} - {kind}:
        assert get_node_class(unrelated_kind).__module__ not in covered_modules


def test_node_subclass_may_use_the_member_names_of_the_first_release():
    class UserKind(PerImageNode):
        makes = "proposals"
        switch = "survey"

        def faults(self, nodes):
            yield from super().faults(nodes)
            yield f": got {nodes['source'].makes}"

        def is_on(self, image):
            return False

        def compute(self, image):
            return None

    node = UserKind(kind="user.kind")
    assert node.output_type == "proposals"
    assert node.condition_input == "survey"
    assert not node.is_enabled(None)
    assert list(node.validate_inputs({"source": get_node_class("edges")(kind="edges")})) == [": got edges"]
