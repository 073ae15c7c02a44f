"""SAM 2 through transformers, at a reduced input size."""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torchvision.transforms.functional import normalize, to_tensor

import wsod.kernels
from wsod.artifacts.checkpoints import Checkpoint, read_checkpoint, read_tensors, write_checkpoint
from wsod.data.images.decoding import LazyImage
from wsod.errors import WsodError
from wsod.geometry import Size
from wsod.nn.initialization import SkipRandomInit
from wsod.nn.precision import mixed_precision
from wsod.runtime.devices import Device, resolve_torch_device
from wsod.stages.proposals.segmenter import require_transformers

# The published configuration also describes the video model's memory, which images do not need.
IMAGE_MODEL_CONFIG_KEYS = ("vision_config", "prompt_encoder_config", "mask_decoder_config")
FEATURE_STRIDES = (4, 8, 16)
# The decoder copies the image's feature maps for each prompt, so small batches stay in the CPU's cache.
CPU_PROMPT_BATCH_SIZE = 4
GPU_PROMPT_BATCH_SIZE = 64


class ImageEmbedding(NamedTuple):
    """The image encoder's output for one image."""

    feature_maps: list[torch.Tensor]  # (1, C, H, W) float32, at each of `FEATURE_STRIDES`
    image_size: Size


class PromptableSegmenter:
    """Predicts masks from point and box prompts with `network`, a `Sam2Model`."""

    def __init__(self, network: Any) -> None:
        self.network = network
        self.size: int = network.config.prompt_encoder_config.image_size
        network.mask_decoder.transformer.register_forward_pre_hook(_use_channels_last, with_kwargs=True)

    def predict_masks(
        self, image: LazyImage, points: np.ndarray, boxes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Embed `image`, and return what `decode_masks` returns for the prompts `points` and `boxes`."""
        return self.decode_masks(self.embed_image(image), points, boxes)

    @torch.inference_mode()
    def embed_image(self, image: LazyImage) -> ImageEmbedding:
        """Run the image encoder on `image`. It is the slow step, and any number of prompts can share it."""
        device = self.network.device
        pixels = to_tensor(image.resized((self.size, self.size)))
        pixels = normalize(pixels, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        with mixed_precision(device):
            feature_maps = self.network.get_image_embeddings(pixels[None].to(device))
        return ImageEmbedding([feature_map.float() for feature_map in feature_maps], image.size)

    @torch.inference_mode()
    def decode_masks(
        self, embedding: ImageEmbedding, points: np.ndarray, boxes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predict several masks, such as a part and the whole, for each prompt.

        Args:
            embedding: The output of `embed_image`.
            points: (P, 2) xy prompts in the image's pixels.
            boxes: (B, 4) xyxy prompts in the image's pixels.

        Returns:
            (N, size / 4, size / 4) mask logits that span the image, and their (N,) predicted IoUs. The masks
            of one prompt are consecutive, and those of `points` come first.
        """
        device = self.network.device
        feature_maps = embedding.feature_maps
        scale = self.size / np.array(embedding.image_size)
        prompts = {"input_points": (points * scale)[:, None], "input_boxes": boxes * np.tile(scale, 2)}
        batch_size = CPU_PROMPT_BATCH_SIZE if device.type == "cpu" else GPU_PROMPT_BATCH_SIZE
        outputs = []
        for argument, coordinates in prompts.items():
            for start in range(0, len(coordinates), batch_size):
                batch = torch.tensor(coordinates[None, start : start + batch_size]).to(feature_maps[0])
                outputs.append(self.network(image_embeddings=feature_maps, **{argument: batch}))
        mask_logits = torch.cat([output.pred_masks.flatten(0, 2) for output in outputs])
        predicted_ious = torch.cat([output.iou_scores.flatten() for output in outputs])
        return mask_logits.cpu().numpy(), predicted_ious.cpu().numpy()


def _use_channels_last(_module: object, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    """The decoder's transformer otherwise works on strided tokens, which takes a CPU 30% longer."""
    maps = {name: value for name, value in kwargs.items() if name.startswith("image_")}
    return args, kwargs | {name: value.to(memory_format=torch.channels_last) for name, value in maps.items()}


def save_segmenter(config_path: Path, weights_path: Path, size: int, output_directory: Path) -> None:
    """Store the image model of a SAM 2 checkpoint.

    Args:
        config_path: Its config.json, in the format of transformers.
        weights_path: Its safetensors file.
        size: The input's side in pixels.
        output_directory: The artifact's directory.
    """
    network, config = read_published_network(config_path, weights_path, size)
    write_checkpoint(output_directory, Checkpoint(network.state_dict(), {"config": config}))


def read_published_network(config_path: Path, weights_path: Path, size: int) -> tuple[Any, dict[str, Any]]:
    """Read the image model of a SAM 2 checkpoint.

    Args:
        config_path: Its config.json, in the format of transformers.
        weights_path: Its safetensors file.
        size: The input's side in pixels.

    Returns:
        The `Sam2Model`, and the configuration from which `create_network` recreates it.
    """
    tensors = read_tensors(weights_path)
    try:
        published_config = json.loads(config_path.read_bytes())
        config = {key: published_config[key] for key in IMAGE_MODEL_CONFIG_KEYS}
        config["prompt_encoder_config"]["image_size"] = size
        config["vision_config"]["backbone_config"]["image_size"] = [size, size]
        config["vision_config"]["backbone_feature_sizes"] = [
            [size // stride] * 2 for stride in FEATURE_STRIDES
        ]
        with SkipRandomInit():
            network = create_network(config)
        network.load_state_dict({name: tensors[name] for name in network.state_dict()})
    except (KeyError, RuntimeError, ValueError) as error:
        raise WsodError(f"{weights_path.parent} is not a SAM 2 model: {error!r}") from None
    return network, config


def load_segmenter(directory: Path, device: Device) -> PromptableSegmenter:
    """Load onto `device` the segmenter that `save_segmenter` stored in `directory`."""
    checkpoint = read_checkpoint(directory)
    with SkipRandomInit():
        network = create_network(checkpoint.facts["config"])
    network.load_state_dict(checkpoint.tensors)
    return PromptableSegmenter(network.to(resolve_torch_device(device)).eval())


def create_network(config: dict[str, Any]) -> Any:
    """Return a `Sam2Model` with random weights, from the arguments `config` of `Sam2Config`."""
    require_transformers()
    # transformers imports a package named `kernels`, which the directory of that name in a checkout shadows.
    kernels_directory = Path(wsod.kernels.__file__).resolve().parent
    search_path = sys.path
    sys.path = [entry for entry in search_path if Path(entry, "kernels").resolve() != kernels_directory]
    try:
        from transformers import Sam2Config, Sam2Model
    finally:
        sys.path = search_path
    return Sam2Model(Sam2Config(**config))
