"""The backbone's feature maps."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from wsod.config.settings import UnitInterval
from wsod.stages.base import PerImageNode
from wsod.stages.inputs import ImageInputs
from wsod.values import FeatureMap

if TYPE_CHECKING:
    from wsod.nn.views import LazyViews

SideLength = Annotated[int, Field(ge=32, le=4096)]


class Features(PerImageNode[Sequence[FeatureMap]]):
    """The backbone's feature maps, one for each scale and flip."""

    output_type = "features"
    needs = {"backbone": "backbone"}
    uses_gpu = True
    batch = 16

    scales: Annotated[tuple[SideLength, ...], Field(min_length=1)] = (448,)
    """Lengths of the image's `side`, in pixels. Edge maps use the first."""
    side: Literal["long", "short"] = "long"
    """The side that `scales` sets."""
    max_side: SideLength = 2000
    """The maximum length of the long side, in pixels."""
    flip: bool = False
    """Add a horizontally flipped view at each scale."""
    earlier: tuple[UnitInterval, ...] = ()
    """Intermediate layers to keep in addition to the last, as fractions of the backbone's depth."""
    mixed_precision: bool = True
    """Run the backbone in bfloat16 on processors that support it, including during fine-tuning."""
    levels: Annotated[int, Field(ge=1, le=32)] | None = None
    """Quantize each channel of an image to this many levels per standard deviation, and compress it.
    With 4, features take a quarter of the storage of float16."""

    def compute(self, image: ImageInputs) -> Sequence[FeatureMap]:
        return self._create_views(image)

    def compute_batch(self, images: Sequence[ImageInputs]) -> Iterable[Sequence[FeatureMap]]:
        # Batching is no faster on a CPU, and would make the results depend on the batch's composition.
        if not self._create_views(images[0]).backbone.mean.is_cuda:
            return map(self._create_views, images)
        views = list(map(self._create_views, images))
        views[0].compute_in_batches(views)
        return views

    def _create_views(self, image: ImageInputs) -> "LazyViews":
        from wsod.nn.backbones import Backbone
        from wsod.nn.views import LazyViews

        return LazyViews(image.picture, image.model("backbone", Backbone), self)
