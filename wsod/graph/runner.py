"""Evaluate the graph on one image. Both the jobs and `wsod predict` go through here."""

from collections.abc import Callable, Mapping
from pathlib import Path

from wsod.data.images.decoding import LazyImage
from wsod.graph.topology import Nodes
from wsod.runtime.devices import Device
from wsod.stages.base import LoadedNode, PerImageNode
from wsod.stages.inputs import ImageInputs


class GraphRunner:
    """Holds the models of a graph, and loads each on first use.

    Args:
        nodes: The graph.
        model_directories: The directory of each node that has a model.
        device: The device to load them onto.
    """

    def __init__(self, nodes: Nodes, model_directories: Mapping[str, Path], device: Device) -> None:
        self.nodes = nodes
        self.model_directories = model_directories
        self.device = device
        self._models: dict[str, object] = {}

    def get_model(self, name: str) -> object:
        if name not in self._models:
            node = self.nodes[name]
            assert isinstance(node, LoadedNode)
            self._models[name] = node.load(self.model_directories[name], self.device)
        return self._models[name]

    def load_models(self) -> None:
        for name, node in self.nodes.items():
            if isinstance(node, LoadedNode):
                self.get_model(name)


class ImageValues(dict[str, object]):
    """The value of each node for one image, computed lazily and once.

    Args:
        runner: The graph and its models.
        image: The image.
        read_stored: Returns a node's cached value for the image, or None if it must be computed.
    """

    def __init__(
        self, runner: GraphRunner, image: LazyImage, read_stored: Callable[[str], object] = lambda _name: None
    ) -> None:
        self._runner = runner
        self._image = image
        self._read_stored = read_stored

    def get_node_inputs(self, name: str) -> ImageInputs:
        inputs = self._runner.nodes[name].inputs
        return ImageInputs(self._image, inputs, self.__getitem__, self._runner.device)

    def __missing__(self, name: str) -> object:
        node = self._runner.nodes[name]
        if not isinstance(node, PerImageNode):
            return self._runner.get_model(name)
        value = self._read_stored(name)
        self[name] = node.compute(self.get_node_inputs(name)) if value is None else value
        return self[name]
