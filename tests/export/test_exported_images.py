import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from wsod.data.annotations.labeled_images import encode_export_jpeg

SECRET = b"private"
NOISE = np.random.default_rng(0).integers(0, 255, (30, 40, 3), np.uint8)
IMAGE = Image.fromarray(NOISE).resize((400, 300))


def save_with_metadata(path, orientation=1, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: SECRET.decode()}
    IMAGE.save(path, exif=exif, xmp=SECRET, comment=SECRET, **options)
    return path.read_bytes()


def make_segment(marker_code, payload):
    return bytes([0xFF, marker_code]) + (len(payload) + 2).to_bytes(2) + payload


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"progressive": True},
        {"restart_marker_rows": 1},
        {"keep_rgb": True},
        {"format": "MPO", "save_all": True, "append_images": [IMAGE]},
    ],
)
def test_encode_export_jpeg_removes_metadata_and_keeps_pixels(tmp_path, options):
    path = tmp_path / "a.jpg"
    content = save_with_metadata(path, **options)
    thumbnail = make_segment(0xE0, b"JFXX\0\x10\xff\xd8" + SECRET + b"\xff\xd9")
    iptc = make_segment(0xED, SECRET)
    late_comment = make_segment(0xFE, SECRET)
    path.write_bytes(content[:2] + thumbnail + iptc + content[2:-2] + late_comment + content[-2:] + SECRET)
    exported = encode_export_jpeg(path)
    assert SECRET not in exported
    assert exported.count(b"\xff\xd8") == 1
    assert np.array_equal(Image.open(io.BytesIO(exported)), Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_encode_export_jpeg_removes_metadata_when_reencoding(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    save_with_metadata(path, orientation=6)
    exported = encode_export_jpeg(path)
    assert SECRET not in exported
    assert Image.open(io.BytesIO(exported)).size == (300, 400)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("missing_bytes", [1, 2, 200])
def test_encode_export_jpeg_repairs_truncated_file(tmp_path, progressive, missing_bytes):
    path = tmp_path / "a.jpg"
    content = save_with_metadata(path, progressive=progressive)
    path.write_bytes(content[:-missing_bytes])
    exported = encode_export_jpeg(path)
    assert SECRET not in exported
    assert np.abs(np.asarray(Image.open(io.BytesIO(exported)), int) - IMAGE)[:250].mean() < 8
