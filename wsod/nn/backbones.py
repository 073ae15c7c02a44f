"""timm models as backbones that output feature maps for an image of any size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import timm
import torch
from timm.layers import Attention
from torch import Tensor, nn
from torch.nn import functional as F

from wsod.errors import WsodError
from wsod.nn.initialization import SkipRandomInit
from wsod.nn.precision import backbone_autocast
from wsod.nn.winograd import supports_winograd, winograd_conv2d

# A CNN is truncated after its last block with at most this stride. Deeper maps are too coarse for boxes.
MAX_CNN_STRIDE = 16
VALIDATION_GRID_SHAPE = (13, 19)  # odd and unequal, as an image's can be
MAX_GRID_DEVIATION = 2  # locations per side, which convolutions without padding can lose


class UnsupportedBackboneError(WsodError):
    """A timm model does not give a usable feature map."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            f"{name} cannot be a backbone: {reason}. A backbone maps an image of any shape to a grid of "
            "features, as DINOv2, DeiT, EVA, ConvNeXt, ResNet and VGG do."
        )


class BackboneOutput(NamedTuple):
    """A backbone's outputs for a batch of N images."""

    maps: list[Tensor]  # (N, H, W, C) for each requested depth, followed by the last layer
    blocks: list[Tensor]  # (N, C, h, w) for each block of a CNN, and empty for a transformer
    attention: Tensor | None = None  # (N, H, W) class-token attention of the last block, with mean 1


class Backbone(nn.Module):
    """The interface of all backbones. It normalizes the pixels, and always stays in evaluation mode."""

    stride: int  # pixels per feature-map location
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, network: Any) -> None:
        """Read the pixel statistics of `network`, the timm model called `name`."""
        super().__init__()
        self.name = name
        for statistic in ("mean", "std"):
            values = 255 * torch.tensor(network.pretrained_cfg[statistic])
            self.register_buffer(statistic, values)

    def forward(
        self, pixels: Tensor, depths: Sequence[float] = (), mixed_precision: bool = False
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Compute the features of one image.

        Args:
            pixels: (H, W, 3) RGB values in [0, 255].
            depths: The intermediate layers to return, as fractions of the network's depth.
            mixed_precision: Whether to use 16-bit matrix products where the hardware has them.

        Returns:
            The (H / stride, W / stride, C) maps of `depths` and of the last layer, and for a CNN, each
            block's (C, h, w) output.
        """
        output = self.forward_batch(pixels[None], depths, mixed_precision)
        return [maps[0] for maps in output.maps], [block[0] for block in output.blocks]

    def forward_batch(
        self, pixels: Tensor, depths: Sequence[float] = (), mixed_precision: bool = False
    ) -> BackboneOutput:
        """Compute the features of (N, H, W, 3) `pixels`. See `forward` for `depths` and `mixed_precision`."""
        images = ((pixels.to(self.mean.device) - self.mean) / self.std).permute(0, 3, 1, 2)
        with backbone_autocast(images.device, mixed_precision):
            return self.extract_features(images, depths)

    def extract_features(self, images: Tensor, depths: Sequence[float]) -> BackboneOutput:
        """Run on normalized (N, 3, H, W) `images`, and pool the maps at `depths` to the last one's size."""
        block_outputs = self.compute_block_outputs(images)
        _, _, height, width = block_outputs[-1].shape
        maps = []
        for index in _get_block_indices(depths, len(block_outputs)):
            output = block_outputs[index].float()
            if output.shape[2:] != (height, width):
                output = F.adaptive_avg_pool2d(output, (height, width))
            maps.append(output.permute(0, 2, 3, 1))
        return BackboneOutput(maps, block_outputs)

    def compute_block_outputs(self, images: Tensor) -> list[Tensor]:
        """Return each block's (N, C, h, w) output for normalized (N, 3, H, W) `images`."""
        raise NotImplementedError

    def get_first_layers(self, block_count: int) -> list[nn.Module]:
        """Return the modules from the input through the first `block_count` blocks."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> "Backbone":
        # Batches of one image cannot estimate normalization statistics.
        return super().train(False)


class VggBackbone(Backbone):
    """VGG as in OICR: without pool4 and pool5, and with the fifth block dilated."""

    stride = 8

    def __init__(self, name: str, network: Any) -> None:
        super().__init__(name, network)
        blocks: list[list[nn.Module]] = [[]]
        for layer in network.features[:-1]:
            if isinstance(layer, nn.MaxPool2d):
                blocks.append([layer] if len(blocks) < 4 else [])
                continue
            if len(blocks) == 5 and isinstance(layer, nn.Conv2d):
                layer.dilation = (2, 2)
                layer.padding = (2, 2)
            blocks[-1].append(layer)
        self.blocks = nn.ModuleList(nn.Sequential(*block) for block in blocks)

    def compute_block_outputs(self, images: Tensor) -> list[Tensor]:
        use_winograd = supports_winograd(images)
        activations = images
        outputs = []
        for block in self.blocks:
            for layer in block.children():
                if use_winograd and isinstance(layer, nn.Conv2d):
                    activations = winograd_conv2d(layer, activations)
                else:
                    activations = layer(activations)
            outputs.append(activations)
        return outputs

    def get_first_layers(self, block_count: int) -> list[nn.Module]:
        return list(self.blocks)[:block_count]


class CnnBackbone(Backbone):
    """Any hierarchical model that timm can create with `features_only`."""

    def __init__(self, name: str, network: Any) -> None:
        super().__init__(name, network)
        self.network = network
        self.stride = network.feature_info.reduction()[-1]

    def compute_block_outputs(self, images: Tensor) -> list[Tensor]:
        outputs = self.network(images)
        if getattr(self.network, "output_fmt", None) == "NHWC":
            return [output.permute(0, 3, 1, 2) for output in outputs]
        return outputs

    def get_first_layers(self, block_count: int) -> list[nn.Module]:
        output_names = [name.replace(".", "_") for name in self.network.feature_info.module_name()]
        names, modules = zip(*self.network.named_children(), strict=True)
        block_ends = [names.index(name) + 1 for name in output_names[:block_count] if name in names]
        return list(modules[: max(block_ends, default=0)])


class VitBackbone(Backbone):
    """A plain vision transformer. Each layer's patch tokens pass through the final norm."""

    def __init__(self, name: str, network: Any) -> None:
        super().__init__(name, network)
        self.network = network
        self.stride = network.patch_embed.feat_ratio()  # a hybrid's stride exceeds its patch size

    def extract_features(self, images: Tensor, depths: Sequence[float]) -> BackboneOutput:
        network: Any = self.network
        last_block = network.blocks[-1]
        has_attention = getattr(network, "has_class_token", False) and isinstance(last_block.attn, Attention)
        map_indices = _get_block_indices(depths, len(network.blocks))
        penultimate_index = len(network.blocks) - 2
        indices = sorted({*map_indices, penultimate_index}) if has_attention else map_indices
        outputs = network.forward_intermediates(
            images, indices, return_prefix_tokens=has_attention, intermediates_only=True
        )
        outputs_by_index = dict(zip(indices, outputs, strict=True))
        maps = []
        for index in map_indices:
            patch_tokens = outputs_by_index[index][0] if has_attention else outputs_by_index[index]
            maps.append(network.norm(patch_tokens.float().permute(0, 2, 3, 1)))
        if not has_attention:
            return BackboneOutput(maps, [])
        attention = _compute_class_attention(last_block, *outputs_by_index[penultimate_index])
        return BackboneOutput(maps, [], attention)

    def get_first_layers(self, block_count: int) -> list[nn.Module]:
        if not block_count:
            return []
        # The position embedding and prefix tokens. If they trained, gradients would cross every block.
        embeddings = nn.ParameterList(self.network.parameters(recurse=False))
        return [embeddings, self.network.patch_embed, *self.network.blocks[:block_count]]


def _compute_class_attention(block: Any, patch_tokens: Tensor, prefix_tokens: Tensor) -> Tensor:
    """Recompute the class token's attention weights, which fused attention does not return.

    Args:
        block: A transformer block.
        patch_tokens: (N, C, H, W) inputs of `block`.
        prefix_tokens: (N, P, C) inputs of `block`, with the class token first.

    Returns:
        (N, H, W) weights, averaged over the heads and scaled to a mean of 1.
    """
    attention = block.attn
    tokens = torch.cat([prefix_tokens[:, :1], patch_tokens.flatten(2).mT], dim=1)
    projections = attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
    queries, keys, _ = projections.unbind(2)
    products = attention.q_norm(queries[:, :1].float()) * attention.k_norm(keys[:, 1:].float())
    weights = (products.sum(dim=3) * attention.scale).softmax(dim=1).mean(dim=2)
    return (weights * weights.shape[1]).view_as(patch_tokens[:, 0])


def _get_block_indices(depths: Sequence[float], block_count: int) -> list[int]:
    """Return the sorted indices of the blocks at the fractions `depths` of `block_count`, and of the last."""
    return sorted({max(round(depth * block_count), 1) - 1 for depth in (*depths, 1)})


def create_backbone(name: str, **timm_options: Any) -> tuple[Backbone, dict[str, Tensor]]:
    """Create a backbone from a timm model.

    Args:
        name: The timm model's name.
        **timm_options: Arguments of `timm.create_model` that select the weights. Without any, the backbone
            is not validated.

    Returns:
        The backbone, and for VGG, the weights of fc6 (units, 7, 7, C) and fc7, which can initialize a head.

    Raises:
        UnsupportedBackboneError: The model gives no feature map for an image of arbitrary size.
        ValueError: The weights give features that are not finite.
    """
    backbone: Backbone
    if name.startswith("vgg"):
        backbone, hidden_layers = _create_vgg(name, timm_options)
    else:
        backbone = _create_vit(name, timm_options) or _create_cnn(name, timm_options)
        hidden_layers = {}
    if timm_options:
        _validate_backbone(backbone)
    return backbone, hidden_layers


def restore_backbone(name: str, state_dict: dict[str, Tensor], device: str) -> Backbone:
    """Return the frozen backbone `name` with the weights of `state_dict`, on `device`."""
    with SkipRandomInit():
        backbone, _ = create_backbone(name)
    backbone.load_state_dict(state_dict, assign=True)
    backbone.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return backbone.eval().requires_grad_(False)


def _create_vgg(name: str, timm_options: dict[str, Any]) -> tuple[VggBackbone, dict[str, Tensor]]:
    network: Any = timm.create_model(name, **timm_options)
    fc6 = network.pre_logits.fc1
    fc7 = network.pre_logits.fc2
    hidden_layers = {
        "fc6.weight": fc6.weight.permute(0, 2, 3, 1),
        "fc7.weight": fc7.weight.flatten(1),
        "fc6.bias": fc6.bias,
        "fc7.bias": fc7.bias,
    }
    return VggBackbone(name, network), hidden_layers


def _create_vit(name: str, timm_options: dict[str, Any]) -> VitBackbone | None:
    with suppress(TypeError):  # only vision transformers take dynamic_img_size
        network = timm.create_model(name, dynamic_img_size=True, num_classes=0, **timm_options)
        if hasattr(network, "num_prefix_tokens"):
            with _reject_on_error(name, "it is not a plain vision transformer"):
                return VitBackbone(name, network)
    return None


def _create_cnn(name: str, timm_options: dict[str, Any]) -> CnnBackbone:
    with _reject_on_error(name, f"timm gives no feature map with a stride of {MAX_CNN_STRIDE} or less"):
        feature_info: Any = timm.create_model(name, features_only=True).feature_info
        strides = dict(zip(feature_info.out_indices, feature_info.reduction(), strict=True))
        last_index = max(index for index, stride in strides.items() if stride <= MAX_CNN_STRIDE)
    out_indices = [index for index in strides if index <= last_index]
    network = timm.create_model(name, features_only=True, out_indices=out_indices, **timm_options)
    return CnnBackbone(name, network)


def _validate_backbone(backbone: Backbone) -> None:
    """Run `backbone` once, since timm's families differ in their accepted sizes and reported strides."""
    expected_rows, expected_columns = VALIDATION_GRID_SHAPE
    height = expected_rows * backbone.stride
    width = expected_columns * backbone.stride
    pixels = (torch.arange(height * width * 3) % 251).to(torch.uint8).view(height, width, 3)
    image_description = f"an image of {width} × {height} pixels"
    with _reject_on_error(backbone.name, f"it fails on {image_description}"), torch.no_grad():
        maps, _ = backbone.eval()(pixels, [0.5])
    rows, columns = maps[-1].shape[:2]
    if max(abs(rows - expected_rows), abs(columns - expected_columns)) > MAX_GRID_DEVIATION:
        raise UnsupportedBackboneError(
            backbone.name,
            f"its stride is {backbone.stride}, but {image_description} gives a {columns} × {rows} grid",
        )
    if not maps[-1].isfinite().all():
        raise ValueError("the weights are corrupt: they give NaN or infinite features")


@contextmanager
def _reject_on_error(name: str, reason: str) -> Iterator[None]:
    try:
        yield
    except Exception:  # the exception type depends on the model family
        raise UnsupportedBackboneError(name, reason) from None
