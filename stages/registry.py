"""The registry of node kinds.

Classes are named by strings and imported on first use, so no kind's cache key covers another kind's code.
"""

from functools import cache
from importlib import import_module
from pkgutil import resolve_name

from wsod.errors import WsodError, suggest_closest
from wsod.stages.base import Node

BUILT_IN_KINDS = {
    "backbone": "wsod.stages.features.backbone:PretrainedBackbone",
    "tuned_backbone": "wsod.stages.features.tuned_backbone:TunedBackbone",
    "features": "wsod.stages.features.features:Features",
    "zoom": "wsod.stages.features.zoom:Zoom",
    "unzoomed": "wsod.stages.features.unzoomed:Unzoomed",
    "finest": "wsod.stages.features.finest:Finest",
    "survey": "wsod.stages.localization.survey:Survey",
    "discovery": "wsod.stages.localization.discovery:Discovery",
    "class_maps": "wsod.stages.localization.class_maps:ClassMaps",
    "instances": "wsod.stages.localization.instances:Instances",
    "windows": "wsod.stages.proposals.windows:Windows",
    "edges": "wsod.stages.proposals.edges:Edges",
    "edge_boxes": "wsod.stages.proposals.edge_boxes:EdgeBoxes",
    "selective_search": "wsod.stages.proposals.selective_search:SelectiveSearch",
    "imported": "wsod.stages.proposals.imported:Imported",
    "union": "wsod.stages.proposals.union:Union",
    "rescore": "wsod.stages.proposals.rescore:Rescore",
    "counter": "wsod.stages.proposals.counter:Counter",
    "points": "wsod.stages.proposals.points:Points",
    "point_boxes": "wsod.stages.proposals.point_boxes:PointBoxes",
    "point_segments": "wsod.stages.proposals.point_segments:PointSegments",
    "segmenter": "wsod.stages.proposals.segmenter:Segmenter",
    "segments": "wsod.stages.proposals.segmenter.segments:Segments",
    "voter": "wsod.stages.heads.voter:Voter",
    "dense_head": "wsod.stages.heads.dense:DenseHead",
    "blend": "wsod.stages.heads.dense.blend:Blend",
    "region_head": "wsod.stages.heads.region:RegionHead",
    "pcl": "wsod.stages.heads.region.pcl:Pcl",
    "iou_head": "wsod.stages.heads.region.iou:IouHead",
    "student": "wsod.stages.heads.student:Student",
    "student_backbone": "wsod.stages.heads.student.backbone:StudentBackbone",
    "student_detections": "wsod.stages.heads.student.detections:StudentDetections",
    "teacher_weights": "wsod.stages.heads.student.teacher_weights:TeacherWeights",
    "detect": "wsod.stages.heads.detect:Detect",
}


def list_built_in_kinds() -> list[str]:
    """Return the names of the built-in kinds in alphabetical order."""
    return sorted(BUILT_IN_KINDS)


@cache
def get_node_class(kind: str) -> type[Node]:
    """Import the class of a node kind.

    Args:
        kind: A key of `BUILT_IN_KINDS`, or the dotted name of a module that defines one subclass of `Node`.

    Raises:
        WsodError: If `kind` is unknown, or its module does not define exactly one concrete node class.
    """
    if kind in BUILT_IN_KINDS:
        return resolve_name(BUILT_IN_KINDS[kind])
    if "." not in kind:
        raise WsodError(f"'{kind}' is not a kind of node. {suggest_closest(kind, BUILT_IN_KINDS)}")
    return _import_node_class(kind)


def _import_node_class(module_name: str) -> type[Node]:
    try:
        module = import_module(module_name)
    except (ImportError, TypeError) as error:  # a name that starts with a dot is a TypeError
        raise WsodError(
            f"'{module_name}' cannot be imported: {error}. Install it, or add its directory to PYTHONPATH."
        ) from None
    # Pydantic adds the generic bases, such as `ModelNode[Backbone]`, to the module under those names.
    classes = [value for name, value in vars(module).items() if isinstance(value, type) and "[" not in name]
    node_classes = [cls for cls in classes if issubclass(cls, Node) and cls.__module__ == module.__name__]
    if len(node_classes) != 1:
        raise WsodError(
            f"'{module_name}' must define one subclass of Node, and it defines {len(node_classes)}."
        )
    [node_class] = node_classes
    if missing_methods := sorted(node_class.__abstractmethods__):
        raise WsodError(
            f"'{module_name}' must define {' and '.join(missing_methods)} in {node_class.__name__}."
        )
    return node_class
