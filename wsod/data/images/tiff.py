"""Decode scientific and geospatial TIFF layouts with tifffile: deep samples, bands, planes and nodata."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from wsod.data.images import bit_depth

MAX_DECODED_BYTES = 2 * 2**30
GDAL_METADATA_TAG = 42112
GDAL_NODATA_TAG = 42113
GDAL_BAND_COLOR = re.compile(r'sample="(\d+)" role="(?:colorinterp|description)">(red|green|blue)<', re.I)
GRAYSCALE = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)

# It logs irregular tags that it recovers from. Whatever prevents decoding is raised.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def read_tiff(path: Path) -> Image.Image:
    """Decode the first full-resolution page of the TIFF at `path` to an upright 8-bit image.

    Raises:
        ValueError: If the file is damaged or too large, or its color space is unsupported.
    """
    with _open_pages(path) as pages:
        page = pages[0]
        _check_size(page)
        # The normalized shape is (planes, depth, height, width, interleaved samples).
        planes = page.asarray(squeeze=False)[:, 0]
        samples = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        image = _render_samples(page, samples)
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    ImageOps.exif_transpose(image, in_place=True)
    return image


def find_unread_content(path: Path) -> list[str]:
    """Describe each part of the TIFF at `path` that `read_tiff` omits: further pages, and further bands."""
    descriptions = []
    with _open_pages(path) as pages:
        page = pages[0]
        if len(pages) > 1 or page.imagedepth > 1:
            descriptions.append("only the first of several pages is read")
        bands = _select_color_bands(page)
        band_count = page.samplesperpixel - (_find_alpha_band(page) is not None)
        if band_count > len(bands):
            numbers = ", ".join(str(band + 1) for band in bands)
            usage = f"band {numbers} is read" if len(bands) == 1 else f"bands {numbers} are read"
            descriptions.append(f"of {band_count} bands, only {usage}")
    return descriptions


@contextmanager
def _open_pages(path: Path) -> Iterator[list[TiffPage]]:
    """Yield up to two pages, leaving out thumbnails, overviews and masks."""
    try:
        with tifffile.TiffFile(path) as file:
            pages: list[TiffPage] = []
            for frame in file.pages:
                page = frame.aspage()
                if not page.is_reduced and not page.is_mask:
                    pages.append(page)
                if len(pages) == 2:
                    break
            yield pages or [file.pages.first]
    except (OSError, ValueError, MemoryError):
        raise
    except Exception as error:  # each codec has exception types of its own
        raise ValueError(f"its TIFF data is damaged ({error})") from None


def _check_size(page: TiffPage) -> None:
    if page.bitspersample != 8:
        bit_depth.check_deep_pixel_count(page.imagelength * page.imagewidth)
    if page.nbytes > MAX_DECODED_BYTES:
        raise ValueError(f"its bands exceed the limit of {MAX_DECODED_BYTES // 2**30} GiB when decoded")


def _find_alpha_band(page: TiffPage) -> int | None:
    first_extra_band = page.samplesperpixel - len(page.extrasamples)
    for band, meaning in enumerate(page.extrasamples, first_extra_band):
        if meaning != EXTRASAMPLE.UNSPECIFIED:
            return band
    return None


def _select_color_bands(page: TiffPage) -> list[int]:
    """Return the indices of the one gray band, the three RGB bands or the four CMYK bands."""
    bands = [band for band in range(page.samplesperpixel) if band != _find_alpha_band(page)]
    if page.photometric == PHOTOMETRIC.SEPARATED:
        return bands[:4]
    metadata = str(page.tags.valueof(GDAL_METADATA_TAG, ""))
    named = {
        name.lower(): int(band) for band, name in GDAL_BAND_COLOR.findall(metadata) if int(band) in bands
    }
    if len(named) == 3:
        return [named["red"], named["green"], named["blue"]]
    return bands[:3] if len(bands) >= 3 else bands[:1]


def _render_samples(page: TiffPage, samples: np.ndarray) -> Image.Image:
    """Convert (H, W, bands) `samples` to an 8-bit image in the stored orientation."""
    color = samples[..., _select_color_bands(page)]
    alpha_band = _find_alpha_band(page)
    alpha = None if alpha_band is None else _scale_alpha(samples[..., alpha_band])
    is_jpeg_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        image = Image.fromarray((page.colormap.T >> 8).astype(np.uint8)[color[..., 0].astype(np.uint16)])
    elif page.photometric == PHOTOMETRIC.SEPARATED and color.shape[2] == 4 and color.dtype.kind == "u":
        inks = (color >> (page.bitspersample - 8)).astype(np.uint8)
        image = Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes()).convert("RGB")
    elif page.photometric in (*GRAYSCALE, PHOTOMETRIC.RGB) or is_jpeg_ycbcr:
        image = _render_intensities(page, color, alpha)
    else:
        raise ValueError(f"PhotometricInterpretation={page.photometric!r} is unsupported in this layout")
    if alpha is None:
        return image
    image.putalpha(Image.fromarray(alpha))
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        return Image.frombytes("RGBa", image.size, image.convert("RGBA").tobytes()).convert("RGBA")
    return image


def _render_intensities(page: TiffPage, color: np.ndarray, alpha: np.ndarray | None) -> Image.Image:
    intensities = color[..., 0] if color.shape[2] == 1 else color
    if color.dtype == np.uint8 and page.bitspersample == 8:
        image = Image.fromarray(intensities)
    else:
        valid_mask = _find_valid_pixels(page, color)
        if alpha is not None:
            valid_mask &= alpha > 0
        magnitudes = np.abs(intensities) if color.dtype.kind == "c" else intensities
        image = bit_depth.convert_to_8_bit(magnitudes, valid_mask)
    return ImageOps.invert(image) if page.photometric == PHOTOMETRIC.MINISWHITE else image


def _find_valid_pixels(page: TiffPage, color: np.ndarray) -> np.ndarray:
    """Return an (H, W) mask that is False where every band of `color` has GDAL's nodata value."""
    nodata: Any = page.tags.valueof(GDAL_NODATA_TAG) or "nan"
    with np.errstate(over="ignore"):
        return (color != float(nodata.replace(",", "."))).any(axis=2)


def _scale_alpha(alpha: np.ndarray) -> np.ndarray:
    """Opaque is 1 for floats and the maximum for integers, but mapping software also writes 255."""
    opaque = next((level for level in (1, 255, 32767, 65535) if alpha.max() <= level), alpha.max())
    if alpha.dtype == np.uint8:
        return alpha
    return (np.nan_to_num(alpha.astype(np.float32) / opaque).clip(0, 1) * 255).round().astype(np.uint8)
