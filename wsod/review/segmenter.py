"""Boxes from a promptable segmenter, for the review page's clicks and splits.

torch and transformers are imported with the first request, so that they do not delay the page.
"""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from wsod.data.images.decoding import LazyImage
from wsod.errors import WsodError
from wsod.graph.finished_run import Run
from wsod.stages.proposals.segmenter import REPOSITORY, Segmenter

if TYPE_CHECKING:
    from wsod.stages.proposals.segmenter.model import ImageEmbedding, PromptableSegmenter

EMBEDDING_CACHE_SIZE = 8  # 4 MB each at the default size
NO_BOXES = np.zeros((0, 4))
Region = tuple[int, int, int, int]  # xyxy, in image pixels


def load_run_segmenter(run: Run) -> PromptableSegmenter:
    """Load onto the CPU the segmenter of `run`, or the default weights if it has none.

    Raises:
        WsodError: transformers is not installed, or the weights cannot be downloaded or read.
    """
    if find_spec("transformers") is None:
        raise WsodError("transformers is not installed. Run: pip install transformers")
    default_node = Segmenter(kind="segmenter")
    for name, output_type in run.output_types.items():
        if output_type == Segmenter.output_type and (run.directory / name).is_dir():
            return default_node.load(run.directory / name, "cpu")
    try:
        config_path, weights_path = default_node.source_files(default_node.kind)
    except WsodError:  # Its message names a setting that this run does not have.
        raise WsodError(f"{REPOSITORY} is not in the Hugging Face cache, and cannot be downloaded.") from None
    from wsod.stages.proposals.segmenter.model import PromptableSegmenter, read_published_network

    network, _ = read_published_network(config_path, weights_path, default_node.size)
    return PromptableSegmenter(network.eval())


class ReviewSegmenter:
    """Prompts a segmenter on the images of `run`, and caches their embeddings.

    A `region` is the part of the image that the segmenter sees. A small one resolves smaller objects.
    Points and boxes are in pixels of the whole image.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        # One worker computes the embeddings in turn. Prompts are decoded in the request's thread, so that a
        # click does not wait for the next image's embedding.
        self._executor = ThreadPoolExecutor(1)
        self._model: PromptableSegmenter | None = None
        self._submit_embedding = lru_cache(EMBEDDING_CACHE_SIZE)(self._submit_uncached_embedding)

    def find_load_error(self) -> str | None:
        """Load the model. Return why that failed, or None if it succeeded."""
        try:
            self._executor.submit(self._get_model).result()
        except (WsodError, OSError, ImportError) as error:
            return str(error)
        return None

    def get_embedding(self, image_id: str, region: Region) -> ImageEmbedding:
        """Return the embedding of `region` of `image_id`, and compute it unless it is cached."""
        future = self._submit_embedding(image_id, region)
        if future.exception():  # The image file may be restored.
            self._submit_embedding.cache_clear()
        return future.result()

    def find_extents(self, image_id: str, region: Region, point: np.ndarray) -> tuple[np.ndarray, int]:
        """Return what `select_extents` does for the object at the xy `point` in `region` of `image_id`."""
        from wsod.review.mask_selection import select_extents

        boxes, best_index = select_extents(*self._decode_points(image_id, region, point[None]))
        origin, size = _get_box_transform(region)
        return origin + size * boxes, best_index

    def split_box(self, image_id: str, region: Region, box: np.ndarray) -> np.ndarray:
        """Return the (M, 4) boxes of the objects inside the xyxy `box`, in `region` of `image_id`."""
        from wsod.review.mask_selection import sample_grid_points, select_instances

        origin, size = _get_box_transform(region)
        mask_logits, predicted_ious = self._decode_points(image_id, region, sample_grid_points(box))
        return origin + size * select_instances(mask_logits, predicted_ious, (box - origin) / size)

    def _decode_points(
        self, image_id: str, region: Region, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        embedding = self.get_embedding(image_id, region)
        return self._get_model().decode_masks(embedding, points - region[:2], NO_BOXES)

    def _get_model(self) -> PromptableSegmenter:
        if self._model is None:
            self._model = load_run_segmenter(self._run)
            import_module(
                "wsod.review.mask_selection"
            )  # It imports Numba, which would delay the first click.
        return self._model

    def _submit_uncached_embedding(self, image_id: str, region: Region) -> Future[ImageEmbedding]:
        return self._executor.submit(self._compute_embedding, image_id, region)

    def _compute_embedding(self, image_id: str, region: Region) -> ImageEmbedding:
        image = self._run.open_image(image_id)
        if region != (0, 0, *image.size):
            image = LazyImage(self._run.image(image_id).crop(region))
        return self._get_model().embed_image(image)


def _get_box_transform(region: Region) -> tuple[np.ndarray, np.ndarray]:
    """Return the (4,) offset and scale that map a box from fractions of `region` to image pixels."""
    x1, y1, x2, y2 = region
    return np.tile([x1, y1], 2), np.tile([x2 - x1, y2 - y1], 2)
