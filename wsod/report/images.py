"""The report's images, as data URIs."""

import base64
import io
import math
from collections.abc import Collection, Iterable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from wsod.artifacts.migrations import read_images_table
from wsod.data.images.decoding import REDUCTIONS, load_image
from wsod.errors import WsodError
from wsod.geometry import scale_to_long_side
from wsod.graph.finished_run import Run
from wsod.runtime.parallel import thread_map
from wsod.stages.proposals.edges.maps import compute_feature_dissimilarity

EDGE_MAP_SIDE = 220
# The embedded images share these characters equally, so more images get fewer pixels each.
MAX_TOTAL_CHARACTERS = 25_000_000
MAX_EMBEDDED_COUNT = 20_000
MAX_IMAGE_SIDE = 640
MIN_DETAILED_CHARACTERS = 25_000
CHARACTERS_PER_SQUARED_SIDE = 0.18  # typical of small photos. An image that exceeds its share is shrunk.
SHRINK_FACTOR = 0.85


def encode_data_uri(image: Image.Image, quality: int = 65) -> str:
    """Encode `image` as a WebP data URI of `quality`. JPEG's tables would fill a third of a thumbnail."""
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=quality, method=0)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def list_public_images(run: Run) -> pd.Index:
    """List the IDs of the images of `run` that are not marked private. A report may be shared."""
    is_private = read_images_table(run.directory)["private"].to_numpy()
    return run.images.index[~is_private]


class ImageLoader:
    """Loads a run's images, and records those that are missing or have changed since the run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.errors: dict[str, str] = {}

    def load(self, image_id: str, long_side: int) -> Image.Image | None:
        """Load image `image_id`, reduced to at most `long_side` pixels. None if it cannot be used."""
        try:
            size = self._run.open_image(image_id).size
            reduction = next((factor for factor in REDUCTIONS if factor * long_side <= max(size)), 1)
            image = load_image(Path(self._run.images.at[image_id, "path"]), reduction)
        except WsodError as error:
            self.errors[image_id] = str(error)
            return None
        target_size = scale_to_long_side(size, long_side, upscale=False)
        return image.resize(target_size, Image.Resampling.BILINEAR, reducing_gap=1)


def embed_images(loader: ImageLoader, image_ids: pd.Index, detailed_ids: Collection[str]) -> dict[str, str]:
    """Encode images within `MAX_TOTAL_CHARACTERS`.

    Args:
        loader: The source of the images. Those that it cannot load are left out.
        image_ids: The images, of which the first `MAX_EMBEDDED_COUNT` are encoded.
        detailed_ids: A few images that keep a useful size however many others there are.

    Returns:
        Data URIs by image id.
    """
    embedded_ids = list(dict.fromkeys([*image_ids[:MAX_EMBEDDED_COUNT], *detailed_ids]))
    equal_share = MAX_TOTAL_CHARACTERS // max(len(embedded_ids), 1)

    def encode_image(image_id: str) -> str | None:
        max_characters = max(equal_share, MIN_DETAILED_CHARACTERS if image_id in detailed_ids else 0)
        long_side = min(MAX_IMAGE_SIDE, int(math.sqrt(max_characters / CHARACTERS_PER_SQUARED_SIDE)))
        image = loader.load(image_id, long_side)
        return _encode_within(image, max_characters) if image else None

    data_uris = thread_map(encode_image, embedded_ids, "report images encoded", quiet_if_quick=True)
    return {
        image_id: data_uri for image_id, data_uri in zip(embedded_ids, data_uris, strict=True) if data_uri
    }


def _encode_within(image: Image.Image, max_characters: int) -> str:
    data_uri = encode_data_uri(image)
    while len(data_uri) > max_characters:
        factor = SHRINK_FACTOR * math.sqrt(max_characters / len(data_uri))
        image = image.resize(scale_to_long_side(image.size, factor * max(image.size)))
        data_uri = encode_data_uri(image)
    return data_uri


def render_edge_maps(run: Run, loader: ImageLoader, image_ids: Iterable[str]) -> dict[str, dict[str, str]]:
    """Render each image, its layers' responses where features are cached, and its edge map.

    Args:
        run: A run with an `edges` node.
        loader: The source of the run's images.
        image_ids: The images to render.

    Returns:
        Data URIs by image ID and title.
    """
    images = {image_id: loader.load(image_id, EDGE_MAP_SIDE) for image_id in image_ids}
    return {image_id: _render_layers(run, image_id, image) for image_id, image in images.items() if image}


def _render_layers(run: Run, image_id: str, image: Image.Image) -> dict[str, str]:
    maps = {}
    if run.output_types.get("features") == "features":
        view = run.features(image_id)[0]
        maps = {f"block {index}": response for index, response in enumerate(view.responses, 1)}
        layers = enumerate((*view.earlier, view.values), 1)
        maps = maps or {
            f"stored layer {index}": compute_feature_dissimilarity(values, image.size)
            for index, values in layers
        }
    maps["edges after NMS"] = run.edges(image_id).strength
    data_uris = {"image": encode_data_uri(image)}
    for title, values in maps.items():
        resized = cv2.resize(values.astype(np.float32), image.size, interpolation=cv2.INTER_AREA)
        grayscale = cv2.normalize(resized, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        data_uris[title] = encode_data_uri(Image.fromarray(grayscale))
    return data_uris
