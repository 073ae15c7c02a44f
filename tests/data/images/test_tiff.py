import numpy as np
import pytest
import tifffile
from PIL import Image

from wsod.data.images.decoding import LazyImage, UnreadableImageError, load_image
from wsod.data.images.metadata import read_image_metadata
from wsod.data.images.unread_content import describe_unread_content

SCENE = np.full((32, 48, 3), (0, 120, 60), np.uint8)
SCENE[:16, :16] = (255, 30, 30)
GRAY = SCENE[..., 0]


def assert_loads_as(path, expected):
    assert read_image_metadata(path)[:2] == expected.shape[1::-1]
    assert np.abs(np.asarray(load_image(path), int) - np.atleast_3d(expected)).max() <= 2


@pytest.mark.parametrize("photometric", ["minisblack", "rgb"])
@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("band_count", [3, 4, 8])
@pytest.mark.parametrize(("dtype", "scale"), [("u1", 1), (">u2", 16), ("f4", 0.001)])
def test_load_image_reads_first_three_bands(tmp_path, photometric, planar, band_count, dtype, scale):
    samples = (np.dstack([SCENE, *[GRAY // 2] * (band_count - 3)]) * float(scale)).astype(dtype)
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path,
        samples if planar == "contig" else np.moveaxis(samples, 2, 0),
        photometric=photometric,
        planarconfig=planar,
        extrasamples=[0] * (band_count - (3 if photometric == "rgb" else 1)),
        compression="lzw",
    )
    assert_loads_as(path, SCENE)
    expected = [f"{path}: of {band_count} bands, only bands 1, 2, 3 are read."] if band_count > 3 else []
    assert describe_unread_content([path]) == expected


def test_load_image_follows_gdal_band_colors(tmp_path):
    items = [
        f'<Item name="COLORINTERP" sample="{band}" role="colorinterp">{color}</Item>'
        for band, color in enumerate(["Blue", "Green", "Red"])
    ]
    tags = [(42112, "s", 0, f"<GDALMetadata>{''.join(items)}</GDALMetadata>")]
    layout = {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "a.tif", SCENE[..., ::-1], extratags=tags, **layout)
    assert_loads_as(tmp_path / "a.tif", SCENE)


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("u2", "0"), ("u2", "65535"), ("i2", "-999"), ("f4", "-99.9"), ("f4", "nan")]
)
def test_load_image_excludes_nodata_from_stretch(tmp_path, dtype, nodata):
    samples = GRAY.astype(dtype) + 29_000
    samples[24:] = float(nodata)
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, samples, extratags=[(42113, "s", 0, nodata)])
    assert_loads_as(path, GRAY)
    with Image.open(path) as image:
        assert np.array_equal(LazyImage(image).resized(image.size), load_image(path))


def test_load_image_excludes_transparent_pixels_from_stretch(tmp_path):
    samples = np.dstack([GRAY.astype("u2") + 29_000, np.full(GRAY.shape, 65535, "u2")])
    samples[24:] = 0
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="minisblack", extrasamples=[2])
    assert_loads_as(tmp_path / "a.tif", np.where(samples[..., 1], GRAY, 255))


@pytest.mark.parametrize("dtype", ["u2", "f8"])
def test_load_image_applies_orientation_and_inverted_gray(tmp_path, dtype):
    samples = np.rot90(255 - GRAY).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="miniswhite", extratags=[(274, "H", 1, 6)])
    assert_loads_as(tmp_path / "a.tif", GRAY)


def test_load_image_skips_thumbnail_page_without_warning(tmp_path):
    path = tmp_path / "a.tif"
    with tifffile.TiffWriter(path) as writer:
        writer.write(SCENE[::4, ::4], subfiletype=1)
        writer.write(SCENE)
    assert_loads_as(path, SCENE)
    assert describe_unread_content([path]) == []


@pytest.mark.parametrize(("suffix", "expected"), [("tif", "first of several pages"), ("gif", "first frame")])
def test_describe_unread_content_groups_multipage_files(tmp_path, suffix, expected):
    paths = [tmp_path / f"{stem}.{suffix}" for stem in "ab"]
    for path in paths:
        Image.fromarray(SCENE).save(path, save_all=True, append_images=[Image.fromarray(255 - SCENE)])
    (warning,) = describe_unread_content(paths)
    assert f"a.{suffix} and 1 more: only the {expected}" in warning


@pytest.mark.parametrize("length", [6, 20, 150, -40])
def test_load_image_names_truncated_tiff(tmp_path, length):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, SCENE.astype("f4"), photometric="rgb", compression="zlib")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UnreadableImageError, match="a.tif cannot be read"):
        load_image(path)
    assert describe_unread_content([path]) == []
