"""An image's views (each scale and flip), whose feature maps are computed on first access."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product, repeat
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from wsod.data.images.decoding import LazyImage
from wsod.geometry import Size, scaled_size
from wsod.values import FeatureMap, QuantizedMap

if TYPE_CHECKING:
    from wsod.nn.backbones import Backbone

MAX_INT8_CODE = 127


class ViewSettings(Protocol):
    """The settings of a `features` node, which documents them."""

    scales: tuple[int, ...]
    side: Literal["long", "short"]
    max_side: int
    flip: bool
    earlier: tuple[float, ...]
    mixed_precision: bool
    levels: int | None


class _View(NamedTuple):
    scale: int
    flipped: bool


class LazyViews(Sequence[FeatureMap]):
    """The feature maps of one image, by scale and then by flip."""

    def __init__(self, image: LazyImage, backbone: "Backbone", settings: ViewSettings) -> None:
        """Prepare the views of `image` that `settings` list, without running `backbone` yet."""
        self.image = image
        self.backbone = backbone
        self.settings = settings
        flips = (False, True) if settings.flip else (False,)
        self._views = [_View(scale, flipped) for scale, flipped in product(settings.scales, flips)]
        self._feature_maps: dict[int, FeatureMap] = {}

    def __len__(self) -> int:
        return len(self._views)

    def __getitem__(self, index: Any) -> Any:
        if index not in self._feature_maps:
            pixels, _ = self.load_pixels(index)
            self._compute_batch([self], index, [pixels])
        return self._feature_maps[index]

    def get_view_size(self, index: int) -> Size:
        """Return the size of view `index` in pixels. Both sides are multiples of the backbone's stride."""
        size = self.image.size
        reference_side = max(size) if self.settings.side == "long" else min(size)
        factor = min(self._views[index].scale / reference_side, self.settings.max_side / max(size))
        return scaled_size(size, factor, self.backbone.stride)

    def load_pixels(self, index: int) -> tuple[Tensor, bool]:
        """Return the (H, W, 3) uint8 pixels of view `index`, and whether they are flipped."""
        pixels = torch.from_numpy(self.image.resized(self.get_view_size(index)))
        flipped = self._views[index].flipped
        return (pixels.flip(1) if flipped else pixels), flipped

    @classmethod
    def compute_in_batches(cls, images: Sequence["LazyViews"]) -> None:
        """Compute all views of `images` in batches of equal size for a GPU, while threads decode ahead."""
        for index in range(len(images[0])):
            batches_by_size = defaultdict(list)
            for image in images:
                batches_by_size[image.get_view_size(index)].append(image)
            batches = list(batches_by_size.values())
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                decoded_batches = [pool.map(cls.load_pixels, batch, repeat(index)) for batch in batches]
                for batch, decoded in zip(batches, decoded_batches, strict=True):
                    cls._compute_batch(batch, index, [pixels for pixels, _ in decoded])

    @staticmethod
    @torch.no_grad()
    def _compute_batch(images: Sequence["LazyViews"], index: int, pixels: list[Tensor]) -> None:
        """Run the backbone on `pixels`, and store the results as view `index` of `images`."""
        backbone = images[0].backbone
        settings = images[0].settings
        output = backbone.forward_batch(torch.stack(pixels), settings.earlier, settings.mixed_precision)
        if settings.levels:
            quantized_layers = [_quantize_maps(maps, settings.levels) for maps in output.maps]
            layers = [[quantized.dequantize() for quantized in layer] for layer in quantized_layers]
        else:
            quantized_layers = []
            layers = [list(_convert_to_float16(maps)) for maps in output.maps]
        responses = [_convert_to_float16(block.mean(dim=1, dtype=torch.float32)) for block in output.blocks]
        attention = None if output.attention is None else _convert_to_float16(output.attention)
        for batch_index, image in enumerate(images):
            image._feature_maps[index] = FeatureMap(
                values=layers[-1][batch_index],
                earlier=tuple(layer[batch_index] for layer in layers[:-1]),
                responses=tuple(response[batch_index] for response in responses),
                flipped=image._views[index].flipped,
                attention=None if attention is None else attention[batch_index],
                quantized=tuple(layer[batch_index] for layer in quantized_layers),
            )


def _convert_to_float16(values: Tensor) -> np.ndarray:
    """Round `values` as the feature cache does, so that caching changes no result."""
    limit = torch.finfo(torch.float16).max
    return values.clamp(-limit, limit).half().contiguous().cpu().numpy()


def _quantize_maps(maps: Tensor, levels: int) -> list[QuantizedMap]:
    """Quantize each channel of (N, H, W, C) `maps` around its mean, with `levels` per standard deviation."""
    means = maps.mean(dim=(1, 2), keepdim=True)
    deviations = maps - means
    stds = deviations.square().mean(dim=(1, 2), keepdim=True).sqrt()
    max_deviations = deviations.abs().amax(dim=(1, 2), keepdim=True)
    scales = torch.maximum(stds / levels, max_deviations / MAX_INT8_CODE)
    scales = scales.clamp(min=torch.finfo(torch.float16).tiny)
    codes = deviations.div_(scales).round_().to(torch.int8).contiguous().cpu().numpy()
    grids = _convert_to_float16(torch.cat([scales, means], dim=1)[:, :, 0])
    return list(map(QuantizedMap, codes, grids))
