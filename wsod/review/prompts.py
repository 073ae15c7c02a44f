"""The review page's requests to the segmenter, and their responses. Coordinates are image pixels."""

import numpy as np
from pydantic import BaseModel, FiniteFloat

from wsod.errors import WsodError
from wsod.geometry import Size
from wsod.graph.finished_run import Run
from wsod.review.segmenter import Region, ReviewSegmenter

# A box that is small for its image is split in a crop of this many times its long side.
CROP_SCALE = 2
MIN_CROP_ZOOM = 2
Json = dict[str, object]


class EmbeddingRequest(BaseModel):
    """Prepare `region` of an image, or the whole image if it is None."""

    region: Region | None = None


class ClickRequest(EmbeddingRequest):
    point: tuple[FiniteFloat, FiniteFloat]


class SplitRequest(BaseModel):
    corners: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class PromptHandler:
    """Answers the prompts for the images of `run`. An invalid prompt or image raises `WsodError`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._segmenter = ReviewSegmenter(run)

    def prepare_embedding(self, image_id: str, request: EmbeddingRequest) -> Json:
        """Cache the embedding of `request.region` of `image_id`, or return why there is no segmenter."""
        region = self._resolve_region(image_id, request.region)
        load_error = self._segmenter.find_load_error()
        if load_error is None:
            self._segmenter.get_embedding(image_id, region)
        return {"unavailable_reason": load_error}

    def find_extents(self, image_id: str, request: ClickRequest) -> Json:
        """Return the boxes of the object at `request.point` of `image_id`, from the part to the whole."""
        region = self._resolve_region(image_id, request.region)
        boxes, best_index = self._segmenter.find_extents(image_id, region, np.array(request.point))
        return {"extents": boxes.round(2).tolist(), "best_index": best_index}

    def find_instances(self, image_id: str, request: SplitRequest) -> Json:
        """Return the boxes of the objects inside `request.corners` of `image_id`."""
        image_size = self._get_size(image_id)
        box = np.clip(request.corners, 0, np.tile(image_size, 2))
        if (box[:2] >= box[2:]).any():
            raise WsodError(f"the box {request.corners} is empty or outside {image_id}.")
        region = self._resolve_region(image_id, _select_crop(box, image_size))
        return {"instances": self._segmenter.split_box(image_id, region, box).round(2).tolist()}

    def _get_size(self, image_id: str) -> Size:
        record = self._run.get_image_record(image_id)
        return int(record["width"]), int(record["height"])

    def _resolve_region(self, image_id: str, region: Region | None) -> Region:
        width, height = self._get_size(image_id)
        x1, y1, x2, y2 = region or (0, 0, width, height)
        if not (0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height):
            raise WsodError(
                f"region={region} is empty, or exceeds the {width} × {height} pixels of {image_id}."
            )
        return x1, y1, x2, y2


def _select_crop(box: np.ndarray, image_size: Size) -> Region | None:
    """Return a region around the xyxy `box`, or None if the embedding of the whole image resolves it."""
    crop_side = CROP_SCALE * (box[2:] - box[:2]).max()
    if crop_side * MIN_CROP_ZOOM > max(image_size):
        return None
    center = (box[:2] + box[2:]) / 2
    x1, y1 = np.floor(center - crop_side / 2).clip(0).astype(int).tolist()
    x2, y2 = np.minimum(np.ceil(center + crop_side / 2), image_size).astype(int).tolist()
    return x1, y1, x2, y2
