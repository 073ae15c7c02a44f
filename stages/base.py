"""The interfaces that a kind of node implements.

A node is one step of the pipeline's graph: a frozen Pydantic model whose fields are its settings, with
methods that compute its output. To define a kind, subclass one of these classes:

| Class          | Override                 | Runs                                                  |
|----------------|--------------------------|-------------------------------------------------------|
| `Proposer`     | `compute` → `Boxes`      | Per image, in the pipeline and at inference           |
| `PerImageNode` | `compute`                | Likewise, for features, edges, points or detections   |
| `HeadNode`     | `fit`, `load` → `Head`   | Once, on the training images and their tags           |
| `TrainedNode`  | `fit`, `load`            | Likewise, for any other model                         |
| `ModelNode`    | `build`, `load`          | Once, for a model that is not trained on the data set |
| `ResultNode`   | `build`                  | Once, over all images, for files of the run directory |

Sizes are (width, height) and boxes are continuous (x1, y1, x2, y2), in pixels of the upright, full-size
image. In shapes, R is the number of boxes and K the number of classes.

Planning imports a kind's module to validate its settings. Import torch and other slow packages inside the
methods that use them.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Self, TypeVar

from wsod.config.settings import Settings
from wsod.values import Boxes

if TYPE_CHECKING:
    import numpy as np

    from wsod.artifacts.checkpoints import Checkpoint
    from wsod.geometry import Size
    from wsod.runtime.devices import Device
    from wsod.stages.inputs import ImageInputs, Job
    from wsod.stages.training_set import TrainingSet
    from wsod.values import FeatureMap

Value = TypeVar("Value")
Model = TypeVar("Model")
# Current name → its name in release 0.1.0, which user-defined kinds may still override or read.
RELEASED_MEMBER_NAMES = {
    "output_type": "makes",
    "validate_inputs": "faults",
    "condition_input": "switch",
    "is_enabled": "is_on",
}


class Head(Protocol):
    """A trained detection head, as `HeadNode.load` returns it.

    A subclass must define `classes` and `predict`. The other methods have defaults that call `predict`.

    Attributes:
        classes: The K class names, in the order of the probability columns.
    """

    classes: list[str]

    def predict(
        self, views: Sequence[FeatureMap], proposals: Boxes, size: Size
    ) -> tuple[np.ndarray, np.ndarray]:
        """Classify the proposals of one image, and optionally regress their coordinates.

        Args:
            views: The image's feature maps, one for each scale and horizontal flip.
            proposals: R boxes in image pixels, by descending objectness. R may be 0.
            size: The image's (width, height) in pixels.

        Returns:
            (R, 4) xyxy boxes in image pixels and (R, K) class probabilities, both before NMS. There is no
            background column, so a row sums to at most 1.
        """

    def rescore(
        self, views: Sequence[FeatureMap], proposals: Boxes, size: Size, add_head_boxes: bool
    ) -> Boxes:
        """Multiply each proposal's objectness by its foreground probability (WSRPN, Eq. 2).

        Args:
            views: The image's feature maps, one for each scale and horizontal flip.
            proposals: R boxes in image pixels, with their objectness as scores.
            size: The image's (width, height) in pixels.
            add_head_boxes: Whether a head that generates boxes appends them. The default ignores it.

        Returns:
            Class-agnostic boxes in image pixels, unsorted and before NMS.
        """
        boxes, probabilities = self.predict(views, proposals, size)
        return Boxes(boxes, proposals.scores * probabilities.sum(axis=1))

    def predict_with(
        self,
        other: Self,
        views: Sequence[FeatureMap],
        other_views: Sequence[FeatureMap],
        proposals: Boxes,
        size: Size,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predict as an ensemble of two heads. The default averages their outputs.

        Args:
            other: The second head, with the same `classes`.
            views: The feature maps that this head reads.
            other_views: The feature maps that `other` reads.
            proposals: R boxes in image pixels.
            size: The image's (width, height) in pixels.

        Returns:
            (R, 4) boxes and (R, K) probabilities, as `predict` does.
        """
        boxes, probabilities = self.predict(views, proposals, size)
        other_boxes, other_probabilities = other.predict(other_views, proposals, size)
        return (boxes + other_boxes) / 2, (probabilities + other_probabilities) / 2


class Node(Settings):
    """The base class of every kind of node.

    Each annotated field of a subclass is a setting, which is validated and is part of the artifact's cache
    key. The string after a field documents it. The class variables below describe the kind to the planner.

    Attributes:
        output_type: The type of the node's output, such as "features", "proposals" or "head".
        needs: The output type that each input must have, by the input's role.
        optional: The roles in `needs` that a preset may omit.
        uses_gpu: Whether the node's job is faster on a GPU.
        predicts_on_gpu: Whether the jobs that run the node's model are faster on a GPU.
        finds_boxes: Whether the node is a proposal-free head.
        trained_on_masks: Whether the pretrained weights of the node were trained on masks.
        path_settings: The settings that hold paths. The cache key covers the files' content, not the paths.
        kind: A built-in kind's name, or the dotted name of the module that defines the class.
        inputs: The name of the node that supplies each input, by role.
    """

    output_type: ClassVar[str]
    needs: ClassVar[dict[str, str]] = {}
    optional: ClassVar[tuple[str, ...]] = ()
    uses_gpu: ClassVar[bool] = False
    predicts_on_gpu: ClassVar[bool] = False
    finds_boxes: ClassVar[bool] = False
    trained_on_masks: ClassVar[bool] = False
    path_settings: ClassVar[tuple[str, ...]] = ()

    # Released names. Pydantic accepts an unannotated attribute only if a base class declares it.
    makes: ClassVar[str]
    switch: ClassVar[str | None]

    kind: str
    inputs: dict[str, str] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Define each member of `RELEASED_MEMBER_NAMES` under both of its names."""
        super().__init_subclass__(**kwargs)
        for name, released_name in RELEASED_MEMBER_NAMES.items():
            if released_name in vars(cls):
                setattr(cls, name, vars(cls)[released_name])
            elif hasattr(cls, name):
                setattr(cls, released_name, getattr(cls, name))

    @property
    def reads_counts(self) -> bool:
        """Whether `TrainingSet.counts` holds the tags' instance counts when this node trains."""
        return False

    @property
    def reads_boxes(self) -> bool:
        """Whether `TrainingSet.boxes` holds the box annotations of the run setting `boxes`."""
        return False

    @property
    def reads_untagged(self) -> bool:
        """Whether `TrainingSet.untagged` lists the untagged images. Must be true if `reads_boxes` is."""
        return self.reads_boxes

    @property
    def devices(self) -> int:
        """The number of processes in the node's job. Each gets one GPU if the run uses GPUs."""
        return 1

    @property
    def tunes_backbone(self) -> bool:
        """Whether training fine-tunes a copy of the backbone of the `features` input."""
        return False

    def source_files(self, name: str) -> dict[Path, str]:
        """List the files that the node reads besides its inputs, such as pretrained weights.

        Called during planning. The files' content becomes part of the cache key.

        Args:
            name: The node's name in the preset, for error messages.

        Returns:
            Each file's revision, by path. The run records it as provenance.
        """
        return {}

    def inherit_settings(self, consumers: Sequence[Node]) -> Self:
        """Return this node with any settings that it takes from `consumers`, the nodes that read it."""
        return self

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        """Check the constraints that `needs` cannot express. Called during planning.

        Args:
            nodes: Every node of the graph, by name.

        Yields:
            One message for each violation. It is appended to "nodes.NAME", so it starts with the rest of
            the setting's key, as in ".inputs.features: this input is required."
        """
        yield from ()


class PerImageNode(Node, Generic[Value]):
    """A node that computes one value for each image, in the pipeline's shards and at inference.

    A subclass sets `output_type` and overrides `compute`.

    Attributes:
        batch: The maximum number of images in one call of `compute_batch`.
        by_image_id: Whether the value depends on the image's ID, and not only on its pixels.
        condition_input: The role of an input that decides whether the node is enabled, and that has no
            other effect on its value.
    """

    batch: ClassVar[int] = 1
    by_image_id: ClassVar[bool] = False
    condition_input: ClassVar[str | None] = None

    cache: bool = True
    """Store the output. If false, every job that reads it recomputes it."""

    @abstractmethod
    def compute(self, image: ImageInputs) -> Value:
        """Compute the node's value for one image.

        Args:
            image: The image and the values of the node's inputs for it. It has no tags.

        Returns:
            The value that `output_type` names: `Boxes` for "proposals" and "detections", a sequence of
            `FeatureMap` for "features", `EdgeMap` for "edges", or `CriticalPoints` for "points".
        """

    def is_enabled(self, image: ImageInputs) -> bool:
        """Evaluate the `condition_input` of `image`. The result must be the same for every image."""
        return True

    def compute_batch(self, images: Sequence[ImageInputs]) -> Iterable[Value]:
        """Compute the values of up to `batch` `images`, in order. Override it if batching is faster."""
        return [self.compute(image) for image in images]

    def store(self, directory: Path, image_ids: Sequence[str], values: Iterable[Value]) -> None:
        """Write one shard. The default uses the file format of `output_type`.

        Args:
            directory: The shard's output directory, which exists.
            image_ids: The shard's images.
            values: One value for each of `image_ids`, in order. Iterate over it only once.
        """
        from wsod.artifacts.shards import SHARD_WRITERS

        SHARD_WRITERS[self.output_type](directory, image_ids, values)


class Proposer(PerImageNode[Boxes]):
    """A generator of class-agnostic region proposals.

    `compute` returns `Boxes` with (R, 4) float32 xyxy coordinates in image pixels and (R,) non-negative
    objectness scores, in descending order. `Boxes.unscored` wraps boxes that are ranked but have no scores.
    """

    output_type = "proposals"


class LoadedNode(Node, Generic[Model]):
    """A node whose artifact is a model. The run's model directory includes it if inference needs it."""

    @abstractmethod
    def load(self, directory: Path, device: Device) -> Model:
        """Load the model for inference.

        Args:
            directory: The node's artifact. For a `TrainedNode`, `read_checkpoint(directory)` returns the
                checkpoint of `fit`.
            device: The requested device. `resolve_torch_device` converts it for torch.

        Returns:
            The object that consumers get from `ImageInputs.model`, `ImageInputs.head` or `TrainingSet.model`.
        """


class ModelNode(LoadedNode[Model]):
    """A model that is not trained on the data set, such as a pretrained backbone."""

    @abstractmethod
    def build(self, job: Job, directory: Path) -> None:
        """Write the files that `load` reads.

        Args:
            job: Provides the node's source files and the artifacts of its inputs.
            directory: The output directory, which exists. It becomes the artifact if `build` returns.
        """


class TrainedNode(LoadedNode[Model]):
    """A model trained on the data set. A subclass sets `output_type`, and overrides `fit` and `load`."""

    uses_gpu = True

    @abstractmethod
    def fit(self, data: TrainingSet) -> Checkpoint:
        """Train the model.

        Args:
            data: The training images, their labels and the node's inputs. Seed all randomness with
                `data.seed`, and compute on `data.device`.

        Returns:
            The tensors and the JSON metadata from which `load` rebuilds the model.
        """


class HeadNode(TrainedNode[Head]):
    """A trainable detection head. `load` returns a `Head`, which `rescore` and `detect` nodes run."""

    output_type = "head"
    predicts_on_gpu = True


class ResultNode(Node):
    """A node that reduces the outputs for all images to files, such as pseudo-labels or metrics.

    Attributes:
        reads: The data set's tables that `Job.table` may open. The cache key covers them.
        publishes: The files and directories of the artifact that are copied to the run directory.
    """

    reads: ClassVar[tuple[str, ...]] = ()
    publishes: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def build(self, job: Job, directory: Path) -> None:
        """Write the node's results.

        Args:
            job: Provides the images, the node's inputs and the tables in `reads`.
            directory: The output directory, which exists. It becomes the artifact if `build` returns.
        """
