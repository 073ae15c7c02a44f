from contextlib import nullcontext

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from tests.data.layouts import scan_directory
from wsod.artifacts.digests import compute_file_digest
from wsod.data.files import find_images
from wsod.data.images import decoding
from wsod.data.images.decoding import LazyImage, load_image
from wsod.data.images.metadata import read_header_metadata, read_image_metadata
from wsod.errors import WsodError

UNDO_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_load_image_applies_every_exif_orientation(tmp_path, orientation, suffix):
    upright = Image.new("RGB", (48, 32))
    upright.paste("white", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = upright.transpose(UNDO_ORIENTATION[orientation]) if orientation > 1 else upright
    path = tmp_path / f"a.{suffix}"
    stored.save(path, exif=exif)
    assert read_image_metadata(path)[:2] == (48, 32)
    assert np.abs(np.asarray(load_image(path), int) - upright).mean() < 3


@pytest.mark.parametrize(
    ("image", "name", "expected_color"),
    [
        (Image.new("L", (8, 8), 90), "a.png", (90, 90, 90)),
        (Image.new("I;16", (8, 8), 90 * 257), "a.png", (90, 90, 90)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "a.png", (255, 255, 255)),
        (Image.new("RGB", (8, 8), (255, 0, 0)).convert("P"), "a.png", (255, 0, 0)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg", (255, 0, 0)),
    ],
)
def test_load_image_converts_every_mode_to_rgb(tmp_path, image, name, expected_color):
    image.save(tmp_path / name)
    assert load_image(tmp_path / name).getpixel((4, 4)) == pytest.approx(expected_color, abs=2)


def test_find_images_skips_hidden_files(tmp_path):
    expected = ["a b.c.JPEG", "sub/é.webp"]
    for name in [*expected, "._a.jpg", "__MACOSX/a.jpg", ".cache/a.jpg", "Thumbs.db"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / name for name in expected]


def test_lazy_image_decodes_a_large_rotated_jpeg_at_reduced_size(tmp_path):
    upright = Image.linear_gradient("L").resize((3001, 2000)).convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / "a.jpg"
    upright.transpose(UNDO_ORIENTATION[6]).save(path, exif=exif)
    image = LazyImage(path)
    assert image.size == (3001, 2000) and load_image(path, 2).size == (1501, 1000)
    assert np.abs(image.resized((300, 200)).astype(int) - LazyImage(upright).resized((300, 200))).mean() < 1


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(("side", "is_rejected"), [(15_000, False), (16_000, True)])
def test_read_header_metadata_enforces_the_pixel_limit(tmp_path, side, is_rejected):
    path = tmp_path / "a.jpg"
    Image.new("RGB", (8, 8)).save(path)
    path.write_bytes(path.read_bytes().replace(b"\x08\x00\x08\x00\x08", b"\x08" + side.to_bytes(2) * 2, 1))
    with pytest.raises(WsodError, match="limit of 250 megapixels") if is_rejected else nullcontext():
        assert read_header_metadata(path)[:2] == (side, side)


def test_scan_reads_jfif_avif_gif_and_heic(tmp_path):
    for shade, name in enumerate(["cat/a.jfif", "cat/b.avif", "dog/c.gif"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (30, 20), (80 * shade, 0, 0)).save(tmp_path / name)
    pillow_heif.from_pillow(Image.new("RGB", (30, 20), "blue")).save(tmp_path / "dog/d.HEIC")
    assert [(image.width, image.height) for image in scan_directory(tmp_path).images] == [(30, 20)] * 4


def test_load_image_applies_heic_orientation(tmp_path):
    upright = Image.new("RGB", (96, 64))
    upright.paste("white", (0, 0, 32, 32))
    stored = upright.transpose(UNDO_ORIENTATION[6])
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / "a.heic"
    pillow_heif.from_pillow(stored).save(path, quality=95, exif=exif.tobytes())
    assert np.abs(np.asarray(load_image(path), int) - upright).mean() < 3


RAMP = np.tile(np.linspace(0, 1, 100), (40, 1))


@pytest.mark.parametrize(
    ("name", "samples"),
    [
        ("12-bit.png", (RAMP * 4095).astype(np.uint16)),
        ("thermal.tif", (29_000 + RAMP * 800).astype(np.uint16)),
        ("signed.tif", (RAMP * 3000 - 1000).astype(np.int16)),
        ("int32.tif", (RAMP * 2e9).astype(np.int32)),
        ("float.tif", RAMP.astype(np.float32)),
        ("double.tif", RAMP * 1e-3),
        ("12-bit color.png", np.dstack([RAMP * 4095] * 3).astype(np.uint16)),
        ("12-bit color.tif", np.dstack([RAMP * 4095] * 3).astype(np.uint16)),
        ("float color.tif", np.dstack([RAMP] * 3).astype(np.float32)),
    ],
)
def test_load_image_stretches_any_bit_depth_to_8_bits(tmp_path, name, samples):
    path = tmp_path / name
    cv2.imwrite(str(path), samples)
    assert read_image_metadata(path)[:2] == (100, 40)
    assert np.abs(np.asarray(load_image(path))[..., 1] - 255 * RAMP).max() < 3


def test_contrast_stretch_ignores_nodata_and_hot_pixels(tmp_path):
    samples = RAMP.astype(np.float32)
    samples[0, :3] = np.nan, -9999, 1e6
    path = tmp_path / "a.tif"
    Image.fromarray(samples).save(path)
    assert np.abs(np.asarray(load_image(path))[1:, :, 0] - 255 * RAMP[1:]).max() < 3


@pytest.mark.parametrize("channels", [1, 3])
def test_lazy_image_gives_equal_pixels_for_a_16_bit_image_and_its_path(tmp_path, channels):
    path = tmp_path / "a.png"
    cv2.imwrite(str(path), np.dstack([RAMP * 4095] * channels).astype(np.uint16))
    assert np.array_equal(LazyImage(Image.open(path)).resized((50, 20)), LazyImage(path).resized((50, 20)))


def write_noise_jpeg(path, **options):
    noise = np.random.default_rng(0).integers(0, 255, (30, 40, 3), np.uint8)
    Image.fromarray(noise).resize((400, 300)).save(path, **options)
    return path.read_bytes()


@pytest.mark.parametrize("progressive", [False, True])
def test_load_image_reads_a_slightly_truncated_jpeg(tmp_path, progressive):
    path = tmp_path / "a.jpg"
    content = write_noise_jpeg(path, progressive=progressive)
    intact = np.asarray(load_image(path))
    path.write_bytes(content[:-22])
    assert read_image_metadata(path)[:2] == (400, 300)
    assert np.array_equal(np.asarray(load_image(path))[:250], intact[:250])


def test_read_image_metadata_rejects_a_half_truncated_jpeg(tmp_path):
    path = tmp_path / "a.jpg"
    content = write_noise_jpeg(path)
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(WsodError, match=r"a.jpg .* 5\d% of its rows are missing"):
        read_image_metadata(path)


def test_load_image_reduces_a_large_image_in_strips(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "LARGE_IMAGE_PIXELS", 1000)
    image = Image.linear_gradient("L").resize((600, 1100)).convert("RGBA")
    path = tmp_path / "a.png"
    image.save(path)
    assert np.array_equal(load_image(path, 4), image.convert("RGB").reduce(4))


@pytest.mark.parametrize("read_metadata", [read_image_metadata, read_header_metadata])
@pytest.mark.parametrize(
    "damage",
    [bytes(512), b"\xff" * 512, *(np.random.default_rng(n).bytes(512) for n in range(3))],
    ids=range(5),
)
def test_metadata_readers_reject_a_corrupt_jpeg(tmp_path, damage, read_metadata):
    path = tmp_path / "a.jpg"
    content = write_noise_jpeg(path)
    middle = len(content) // 2
    path.write_bytes(content[:middle] + damage + content[middle + len(damage) :])
    with pytest.raises(WsodError, match="a.jpg"):
        read_metadata(path)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_read_image_metadata_hashes_the_entire_file(tmp_path, name):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (500, 500, 3), np.uint8)).save(tmp_path / name)
    assert read_image_metadata(tmp_path / name).digest == compute_file_digest(tmp_path / name)
