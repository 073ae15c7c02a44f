"""The inputs of a `Detector`: an image, an iterable of images, the path of a video or a camera index."""

from collections.abc import Iterable
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from PIL import Image

from wsod.data.images.camera import Camera
from wsod.data.images.decoding import LazyImage
from wsod.data.images.unread_content import describe_unread_content
from wsod.data.images.video import Video, check_stride, is_video
from wsod.errors import WsodError
from wsod.runtime.progress import log

ImageLike = str | PathLike[str] | Image.Image | np.ndarray


def is_camera_index(source: object) -> TypeGuard[int]:
    return isinstance(source, int) and not isinstance(source, bool)


def is_video_path(source: object) -> TypeGuard[str | PathLike[str]]:
    return isinstance(source, str | PathLike) and is_video(Path(source))


def is_single_image(source: object) -> bool:
    return isinstance(source, str | np.ndarray) or not isinstance(source, Iterable)


def open_frames(source: Any, every: int) -> Iterable[tuple[int, float | None, ImageLike]]:
    """Return every `every`th frame of `source`. The result has a length unless `source` is lazy."""
    if is_camera_index(source):
        return Camera(source, every)
    if is_video_path(source):
        return Video(Path(source), every)
    check_stride(every)
    images = [source] if is_single_image(source) else source
    frames = islice(((index, None, image) for index, image in enumerate(images)), 0, None, every)
    if not isinstance(images, list | tuple):
        return frames
    _warn_about_unread_content(images)
    return list(frames)


def _warn_about_unread_content(images: Iterable[object]) -> None:
    paths = (Path(image) for image in images if isinstance(image, str | PathLike))
    for warning in describe_unread_content(paths):
        log.warning(warning)


def to_lazy_image(image: object) -> LazyImage:
    """Wrap `image`, a path, a PIL image or a uint8 array. Anything else raises `WsodError`."""
    if isinstance(image, np.ndarray):
        has_image_shape = image.size > 0 and image.ndim >= 2 and image.shape[2:] in ((), (3,), (4,))
        if image.dtype != np.uint8 or not has_image_shape:
            raise WsodError(
                "an image array must be uint8 with shape (H, W), (H, W, 3) RGB or (H, W, 4) RGBA, "
                f"not {image.dtype} with shape {image.shape}."
            )
        return LazyImage(Image.fromarray(image))
    if isinstance(image, Image.Image):
        return LazyImage(image)
    if isinstance(image, str | PathLike):
        return LazyImage(Path(image))
    raise WsodError(f"an image must be a path, a PIL image or an array, not {type(image).__name__}.")
