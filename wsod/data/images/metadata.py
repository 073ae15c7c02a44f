"""Validate an image file for planning, and read its size, digests and thumbnail."""

import base64
import hashlib
import re
from pathlib import Path
from typing import NamedTuple

import simplejpeg
from PIL import ExifTags, Image, ImageOps

from wsod.data.files import check_path_encoding
from wsod.data.images.decoding import (
    JPEG_END,
    MAX_PIXELS,
    UnreadableImageError,
    check_jpeg_complete,
    get_oriented_size,
    load_image,
    make_too_large_error,
    open_image,
)
from wsod.data.images.jpeg_metadata import START_OF_SCAN
from wsod.data.output_markers import DRAWING_MARKER
from wsod.geometry import Size

THUMBNAIL_SIDE = 8
DIGEST_LENGTH = 32
JPEG_START = b"\xff\xd8\xff"
FIRST_READ_BYTES = 2**16
SOF0 = 0xC0  # the frame header of a baseline JPEG
APP1 = 0xE1  # EXIF or XMP
COMMENT = 0xFE
MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7]")  # in a scan, excludes escaped bytes and restart markers
ZERO_RUN = bytes(256)  # left by a failed disk or download


class ImageMetadata(NamedTuple):
    width: int  # upright
    height: int
    digest: str  # equal to `compute_file_digest`
    pixel_digest: str  # empty if the image was not decoded
    thumbnail: str  # RGB bytes in base64; empty if the image was not decoded
    is_drawing: bool  # whether wsod drew boxes on it


class JpegHeader(NamedTuple):
    size: Size
    has_metadata: bool  # EXIF or XMP, which may specify an orientation
    comment: bytes
    scan_start: int


def read_header_metadata(path: Path) -> ImageMetadata:
    """Like `read_image_metadata` on `path` without decoding, which takes a fifth of the time."""
    return read_image_metadata(path, decode=False)


def read_image_metadata(path: Path, decode: bool = True) -> ImageMetadata:
    """Read the metadata of an image file.

    Args:
        path: The image file.
        decode: If False, a baseline JPEG is validated by its markers alone, and gets no thumbnail or
            pixel digest.

    Raises:
        UnreadableImageError: If the file cannot be decoded, or is damaged.
    """
    check_path_encoding(path)
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (faster)
        content = file.read(FIRST_READ_BYTES)
        is_jpeg = content.startswith(JPEG_START)
        if is_jpeg:
            if len(content) == FIRST_READ_BYTES:
                content += file.readall()
            hasher = hashlib.sha256(content)
        else:
            hasher = hashlib.file_digest(file, lambda: hashlib.sha256(content))
    digest = hasher.hexdigest()[:DIGEST_LENGTH]
    if not is_jpeg:
        return _read_with_pillow(path, digest)
    try:
        return _read_jpeg(path, content, digest, decode)
    except ValueError as decoder_error:  # simplejpeg rejects many files that viewers display
        metadata = _read_with_pillow(path, digest)
        _check_damage(path, content, str(decoder_error))
        return metadata


def _read_jpeg(path: Path, content: bytes, digest: str, decode: bool) -> ImageMetadata:
    header = _parse_baseline_header(content)
    if header and not header.has_metadata:
        size = header.size
        orientation = 1
        comment = header.comment
    else:
        with open_image(path) as image:
            size = get_oriented_size(image)
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            comment = image.info.get("comment", b"")
    if size[0] * size[1] > MAX_PIXELS:
        raise make_too_large_error(path)
    thumbnail = pixel_digest = ""
    if decode or not (header and _has_single_complete_scan(content, header.scan_start)):
        pixels = simplejpeg.decode_jpeg(content, min_height=THUMBNAIL_SIDE, min_width=THUMBNAIL_SIDE)
        reduced = Image.frombytes("RGB", pixels.shape[1::-1], pixels)
        if orientation != 1:
            reduced.getexif()[ExifTags.Base.Orientation] = orientation
            ImageOps.exif_transpose(reduced, in_place=True)
        thumbnail = _encode_thumbnail(reduced)
        pixel_digest = _hash_pixels(reduced)
    return ImageMetadata(*size, digest, pixel_digest, thumbnail, comment == DRAWING_MARKER.encode())


def _parse_baseline_header(content: bytes) -> JpegHeader | None:
    """Parse the header in `content`, several times faster than Pillow. None unless it is a baseline JPEG."""
    position = 2
    size = (0, 0)
    has_metadata = False
    comment = b""
    while position + 4 < len(content) and content[position] == 0xFF:
        marker_code = content[position + 1]
        start = position + 4
        position += 2 + (content[position + 2] << 8 | content[position + 3])
        if marker_code == SOF0:
            height = int.from_bytes(content[start + 1 : start + 3])
            width = int.from_bytes(content[start + 3 : start + 5])
            size = (width, height)
        elif marker_code == APP1:
            has_metadata = True
        elif marker_code == COMMENT:
            comment = content[start:position]
        elif marker_code == START_OF_SCAN:
            return JpegHeader(size, has_metadata, comment, position) if all(size) else None
    return None


def _has_single_complete_scan(content: bytes, start: int) -> bool:
    marker = MARKER.search(content, start)
    ends_at_marker = marker is not None and marker.end() == len(content) and marker[0] == JPEG_END
    return ends_at_marker and content.find(ZERO_RUN, start) < 0


def _check_damage(path: Path, content: bytes, decoder_error: str) -> None:
    """Detect the corruption that Pillow silently decodes to garbled or gray pixels."""
    scan_start = content.rfind(bytes([0xFF, START_OF_SCAN]))
    search_end = content.find(JPEG_END, scan_start) - len(ZERO_RUN)
    has_zero_run = content.endswith(JPEG_END) and content.find(ZERO_RUN, scan_start, search_end) >= 0
    if has_zero_run or "bad Huffman code" in decoder_error:
        raise UnreadableImageError(f"{path} is damaged: its compressed data is corrupt.")
    with open_image(path) as image:
        if "Corrupt" in decoder_error and content.endswith(JPEG_END):
            image.draft(None, (1, 1))
            check_jpeg_complete(image)


def _read_with_pillow(path: Path, digest: str) -> ImageMetadata:
    with open_image(path) as image:
        stored_size = image.size
        comments = (image.info.get("comment"), image.info.get("xmp"))
    decoded = load_image(path, reduction=8)
    # The orientation is inferred, since Pillow would decode a PNG again to find its EXIF data.
    is_transposed = (decoded.width - decoded.height) * (stored_size[0] - stored_size[1]) < 0
    size = stored_size[::-1] if is_transposed else stored_size
    is_drawing = DRAWING_MARKER in comments or DRAWING_MARKER.encode() in comments
    return ImageMetadata(*size, digest, _hash_pixels(decoded), _encode_thumbnail(decoded), is_drawing)


def _hash_pixels(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()[:DIGEST_LENGTH]


def _encode_thumbnail(image: Image.Image) -> str:
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    if image.size != size:
        image = image.resize(size, Image.Resampling.BOX)
    return base64.b64encode(image.tobytes()).decode()
