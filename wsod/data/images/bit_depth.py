"""Convert images of more than 8 bits a sample to 8 bits with usable contrast."""

from pathlib import Path

import numpy as np
from PIL import Image

STRETCH_PERCENTILES = (0.1, 99.9)  # so that a hot pixel does not set the range
VALID_RANGE = (-9999, 1e30)  # exclusive; rasters mark missing data with such values without declaring them
SAMPLED_SIDE = 512
ROWS_PER_CHUNK = 256
MAX_UINT16 = 65535
MAX_DEEP_PIXELS = 80_000_000  # they take several times the memory of 8-bit pixels


def is_deep_gray(image: Image.Image) -> bool:
    """Return whether `image` has one channel of more than 8 bits."""
    return image.mode.startswith(("I", "F"))


def is_deep_color_png(image: Image.Image) -> bool:
    """Return whether `image` is a 16-bit color PNG that is not yet decoded.

    Pillow would keep only each sample's high byte, which is dark where a sensor fills 10 or 12 bits.
    """
    tiles = getattr(image, "tile", None)
    is_deep = image.format == "PNG" and bool(tiles) and ";16" in str(tiles[0].args)  # type: ignore[index]
    return is_deep and image.mode in ("RGB", "RGBA")


def check_deep_pixel_count(pixel_count: int) -> None:
    """Raise `ValueError` if `pixel_count` exceeds the limit for images of more than 8 bits a sample."""
    if pixel_count > MAX_DEEP_PIXELS:
        raise ValueError(
            f"with more than 8 bits a sample, the limit is {MAX_DEEP_PIXELS // 10**6} megapixels"
        )


def read_deep_color_png(path: Path) -> Image.Image:
    """Decode the 16-bit color PNG at `path` to 8-bit RGB or RGBA, without applying its EXIF orientation."""
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    # On Windows, imread cannot open a path with non-ASCII characters.
    samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise ValueError("it is damaged")
    image = convert_to_8_bit(samples[..., 2::-1])
    if samples.shape[2] == 4:
        image.putalpha(Image.fromarray((samples[..., 3] >> 8).astype(np.uint8)))
    return image


def convert_to_8_bit(samples: np.ndarray, valid_mask: np.ndarray | None = None) -> Image.Image:
    """Stretch the contrast of `samples` linearly to 8 bits.

    Args:
        samples: (H, W) or (H, W, 3) integers or floats.
        valid_mask: (H, W) booleans. Pixels where it is False do not affect the stretch, and become black.

    Returns:
        A grayscale or RGB image.
    """
    step = max(max(samples.shape[:2]) // SAMPLED_SIDE, 1)
    subsample = samples[::step, ::step]
    black, white = _compute_levels(subsample if valid_mask is None else subsample[valid_mask[::step, ::step]])
    pixels = np.empty(samples.shape, np.uint8)
    for top in range(0, len(samples), ROWS_PER_CHUNK):
        rows = np.nan_to_num(samples[top : top + ROWS_PER_CHUNK].astype(np.float64), nan=black)
        fractions = (rows.clip(black, white) - black) / (white - black)
        pixels[top : top + ROWS_PER_CHUNK] = np.minimum(fractions * 256, 255)
    if valid_mask is not None:
        pixels[~valid_mask] = 0
    return Image.fromarray(pixels)


def _compute_levels(samples: np.ndarray) -> tuple[float, float]:
    """Return the sample values that map to black and to white."""
    values = samples.astype(np.float64)
    values = values[(values > VALID_RANGE[0]) & (values < VALID_RANGE[1])]
    if not values.size:
        return 0, 1
    black, white = np.percentile(values, STRETCH_PERCENTILES)
    if black == white:
        black = values.min()
        white = values.max()
    fits_uint16 = samples.dtype.kind in "iu" and values.min() >= 0 and values.max() <= MAX_UINT16
    if fits_uint16 and (black == white or white - black > MAX_UINT16 / 2):
        return 0, MAX_UINT16 + 1  # it uses its range, so it is displayed as a viewer displays it
    return (black, white) if black < white else (min(black, 0), max(white, 1))
