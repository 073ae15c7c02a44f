"""An image with its boxes: the input of every export writer."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from wsod.data.images.decoding import load_image, open_image
from wsod.data.images.jpeg_metadata import strip_jpeg_metadata
from wsod.geometry import Size
from wsod.values import Boxes

LabelSource = Literal["user", "model"]
JPEG_QUALITY = 95


class LabeledBox(NamedTuple):
    label: str
    corners: list[float]
    score: float


@dataclass(frozen=True)
class LabeledImage:
    image_id: str
    name: str  # unique, without a suffix
    pixels: Path | Image.Image  # an image file, or a video frame
    split: str  # train or val
    width: int
    height: int
    boxes: list[LabeledBox]
    source: LabelSource = "model"  # of all its boxes

    @property
    def file_name(self) -> str:
        return f"{self.name}.jpg"

    def copy_to(self, directory: Path) -> None:
        """Write the image into `directory`, as `encode_export_jpeg` encodes it."""
        directory.mkdir(parents=True, exist_ok=True)
        (directory / self.file_name).write_bytes(encode_export_jpeg(self.pixels))


def encode_export_jpeg(source: Path | Image.Image) -> bytes:
    """Encode `source`, an image file or a video frame, as an upright JPEG without metadata.

    Importers differ on EXIF orientation and on other formats, and metadata can reveal a location or a person.
    An intact upright JPEG keeps its compressed data, so its pixels do not change.
    """
    if isinstance(source, Path) and is_plain_jpeg(source):
        with suppress(ValueError):  # a truncated or irregular file is re-encoded
            content = strip_jpeg_metadata(source.read_bytes())
            simplejpeg.decode_jpeg(content, "GRAY", min_height=1, min_width=1)
            return content
    image = load_image(source) if isinstance(source, Path) else source
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY, comment=b"")  # Pillow copies only the comment
    return buffer.getvalue()


def is_plain_jpeg(path: Path) -> bool:
    """Return whether the file at `path` is an RGB or grayscale JPEG that is stored upright."""
    with open_image(path) as image:
        is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return is_upright and image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")


def to_labeled_boxes(boxes: Boxes, size: Size) -> list[LabeledBox]:
    """Clip `boxes` to the image `size` (width, height), and round them for export."""
    corners = boxes.xyxy.astype(float).clip(0, size * 2).round(2).tolist()
    scores = boxes.scores.astype(float).round(4).tolist()
    return list(map(LabeledBox, np.asarray(boxes.labels).tolist(), corners, scores))
