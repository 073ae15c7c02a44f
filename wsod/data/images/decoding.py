"""Decode any supported image file to upright 8-bit RGB. Every other module loads images through this one."""

import io
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, TiffImagePlugin

from wsod.data.images import bit_depth
from wsod.errors import WsodError
from wsod.geometry import Size

MAX_PIXELS = 250_000_000
LARGE_IMAGE_PIXELS = 50_000_000
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
REDUCTIONS = (8, 4, 2)  # the factors by which libjpeg can downscale while decoding
MIN_DECODED_SIDE = 900  # so a file of ordinary size gives the same pixels as its PIL image
MAX_MISSING_FRACTION = 0.1  # of a truncated JPEG's rows
MISSING_PIXEL_VALUE = 128  # the gray that a decoder outputs after the end of the data
STRIP_ROWS = 512
JPEG_END = b"\xff\xd9"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Pillow warns at this limit and raises at twice that. Its default rejects the images of some phones.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Photoshop's history can fill megabytes
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # errors in unused EXIF tags
logging.getLogger("PIL.TiffImagePlugin").setLevel(logging.CRITICAL)  # layouts that tifffile then reads
_large_image_lock = threading.Lock()


class UnreadableImageError(WsodError):
    """An image file is damaged, too large or in an unsupported format."""


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open the image at `path` lazily. Decoding errors in the block become `UnreadableImageError`."""
    try:
        with _open_with_plugins(path) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise UnreadableImageError(f"{path} cannot be read as an image: its format is unknown.") from None
    except Image.DecompressionBombError:
        raise make_too_large_error(path) from None
    except MemoryError:
        raise UnreadableImageError(f"{path} does not fit in the available memory.") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise UnreadableImageError(f"{path} cannot be read as an image: {str(error).strip()}") from None


def make_too_large_error(path: Path) -> UnreadableImageError:
    """Return the error for an image at `path` that exceeds `MAX_PIXELS`."""
    return UnreadableImageError(f"{path} has more than the limit of {MAX_PIXELS // 10**6} megapixels.")


def _open_with_plugins(path: Path) -> Image.Image:
    try:
        image = Image.open(path)
        if not _is_tiff_thumbnail(image):
            return image
        image.close()
    except Image.UnidentifiedImageError:
        pass
    with path.open("rb") as file:
        if file.read(4) in TIFF_SIGNATURES:
            return _read_tiff(path)
    from pillow_heif import register_heif_opener  # seldom needed, and slow to import

    register_heif_opener()
    return Image.open(path)


def _read_tiff(path: Path) -> Image.Image:
    from wsod.data.images.tiff import read_tiff  # seldom needed, and slow to import

    return read_tiff(path)


def _is_tiff_thumbnail(image: Image.Image) -> bool:
    is_tiff = isinstance(image, TiffImagePlugin.TiffImageFile)
    return is_tiff and bool(image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1)


def _requires_tifffile(image: Image.Image) -> bool:
    """Return whether `image` is an undecoded first TIFF page in a layout that Pillow may misread."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or not image.tile or image.tell():
        return False
    tags = image.tag_v2
    return (
        max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8
        or max(tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))) > 1  # signed or floating-point
        or 0 in tags.get(TiffImagePlugin.EXTRASAMPLES, ())  # a band that is not alpha
        or (tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2 and image.mode in ("LA", "RGBA"))
    )


def get_oriented_size(image: Image.Image) -> Size:
    """Return the width and height of `image` after its EXIF orientation is applied."""
    if image.format == "TIFF":  # Pillow has already applied it
        return image.size
    is_transposed = image.getexif().get(ExifTags.Base.Orientation) in TRANSPOSING_ORIENTATIONS
    return image.size[::-1] if is_transposed else image.size


def _convert_for_display(image: Image.Image) -> Image.Image:
    """Convert an opened `image` to upright 8-bit RGB."""
    filename = getattr(image, "filename", "")
    if filename and (bit_depth.is_deep_color_png(image) or _requires_tifffile(image)):
        return load_image(Path(filename))
    return _convert_to_rgb(ImageOps.exif_transpose(image))


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if bit_depth.is_deep_gray(image):
        image = bit_depth.convert_to_8_bit(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def load_image(path: Path, reduction: int = 1) -> Image.Image:
    """Decode an image file to upright 8-bit RGB, with transparency composited on white.

    Args:
        path: The image file.
        reduction: The downscaling factor, 1, 2, 4 or 8. It applies only to JPEGs and to images of more than
            `LARGE_IMAGE_PIXELS`; others are returned at full size.

    Raises:
        UnreadableImageError: If the file cannot be decoded.
    """
    with (
        open_image(path) as image,
        _large_image_lock if _count_pixels(image) > LARGE_IMAGE_PIXELS else nullcontext(),
    ):
        if image.format in ("JPEG", "MPO"):
            decoded = _decode_jpeg(image, path, reduction)
        else:
            decoded = _decode_image(image, path, reduction)
        ImageOps.exif_transpose(decoded, in_place=True)
        return _convert_to_rgb(decoded)


def _count_pixels(image: Image.Image) -> int:
    return image.width * image.height


def _decode_jpeg(image: Image.Image, path: Path, reduction: int) -> Image.Image:
    size = max(image.width // reduction, 1), max(image.height // reduction, 1)
    try:
        image.draft(None, size)
        image.load()
    except OSError:  # viewers tolerate a file that lacks its last bytes
        image = Image.open(io.BytesIO(path.read_bytes().rstrip(b"\0") + JPEG_END))
        image.draft(None, size)
        check_jpeg_complete(image)
    return image


def check_jpeg_complete(image: Image.Image) -> None:
    """Raise `OSError` if too many bottom rows of the JPEG `image`, in stored orientation, are missing."""
    last_column = image.crop((image.width - 1, 0, image.width, image.height)).convert("RGB")
    decoded_rows = np.flatnonzero((np.asarray(last_column) != MISSING_PIXEL_VALUE).any(axis=(1, 2)))
    decoded_height = decoded_rows[-1] + 1 if len(decoded_rows) else 0
    missing_fraction = 1 - decoded_height / image.height
    if missing_fraction > MAX_MISSING_FRACTION:
        raise OSError(f"it is truncated or damaged, and {missing_fraction:.0%} of its rows are missing")


def _decode_image(image: Image.Image, path: Path, reduction: int) -> Image.Image:
    if _requires_tifffile(image):
        return _read_tiff(path)
    is_deep_color = bit_depth.is_deep_color_png(image)
    if is_deep_color or bit_depth.is_deep_gray(image):
        bit_depth.check_deep_pixel_count(_count_pixels(image))
    if is_deep_color:
        decoded = bit_depth.read_deep_color_png(path)
        decoded.info["exif"] = image.getexif().tobytes()
        return decoded
    image.load()
    if reduction == 1 or _count_pixels(image) <= LARGE_IMAGE_PIXELS or bit_depth.is_deep_gray(image):
        return image
    reduced = _reduce_in_strips(image, reduction)
    image.close()  # free its memory before the lock is released
    return reduced


def _reduce_in_strips(image: Image.Image, reduction: int) -> Image.Image:
    """Downscale `image` by `reduction` without a second copy at full size."""
    reduced = Image.new("RGB", (-(-image.width // reduction), -(-image.height // reduction)))
    reduced.info["exif"] = image.getexif().tobytes()
    for top in range(0, image.height, STRIP_ROWS):
        strip = image.crop((0, top, image.width, min(top + STRIP_ROWS, image.height)))
        reduced.paste(_convert_to_rgb(strip).reduce(reduction), (0, top // reduction))
    return reduced


class LazyImage:
    """An image that is decoded on first use, at the lowest resolution that suffices.

    Args:
        source: An image file, or an opened image.
        size: Its upright width and height in pixels. By default they are read from `source`.
        image_id: Its id, if it belongs to a run.
    """

    def __init__(
        self, source: Path | Image.Image, size: Size | None = None, image_id: str | None = None
    ) -> None:
        self._source = source if isinstance(source, Path) else _convert_for_display(source)
        self._decoded: dict[int, Image.Image] = {}
        self.image_id = image_id
        self.size: Size = size or self._read_size()

    def resized(self, size: Size) -> np.ndarray:
        """Return the (H, W, 3) uint8 RGB pixels, resized bicubically to `size` (W, H)."""
        max_reduction = max(self.size) / max(*size, MIN_DECODED_SIDE)
        reduction = next((factor for factor in REDUCTIONS if factor <= max_reduction), 1)
        image = self._load_reduced(reduction)
        return np.array(image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3))

    def _load_reduced(self, reduction: int) -> Image.Image:
        if not isinstance(self._source, Path):
            return self._source
        if reduction not in self._decoded:
            self._decoded[reduction] = load_image(self._source, reduction)
        return self._decoded[reduction]

    def _read_size(self) -> Size:
        if not isinstance(self._source, Path):
            return self._source.size
        with open_image(self._source) as image:
            return get_oriented_size(image)
