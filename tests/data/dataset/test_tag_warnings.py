"""Warnings about test leakage, and about tag distributions that cannot be learned."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from tests.data.layouts import get_notes, make_image, scan_directory, write_files
from wsod import check
from wsod.data.annotations.records import ImageAnnotation
from wsod.data.dataset.tag_warnings import find_tag_warnings


def write_near_duplicates(path):
    """Write an image to `path`, and a shifted, a downscaled and a darkened copy next to it."""
    first = Image.open(make_image(path, (200, 160)))
    first.crop((3, 2, 200, 160)).save(path.with_stem(f"{path.stem}-moved"))
    first.resize((100, 80)).save(path.with_name(f"{path.stem}-small.png"))
    ImageEnhance.Brightness(first).enhance(0.8).save(path.with_stem(f"{path.stem}-dark"), quality=40)


def test_holdout_groups_near_duplicates_and_only_those(tmp_path):
    for index in range(20):
        write_near_duplicates(tmp_path / ("cat", "dog")[index % 2] / f"{index:02}.jpg")
    scan = scan_directory(tmp_path, "holdout=0.5")
    assert len({(example.path.name[:2], example.split) for example in scan.annotations}) == 20
    assert "80 images in 20 groups" in "".join(scan.notes)


def test_scan_warns_of_near_duplicates_across_a_fixed_split(tmp_path):
    write_near_duplicates(write_files(tmp_path, "train/dog/b.jpg test/dog/c.jpg") / "train/cat/a.jpg")
    (tmp_path / "test/cat").mkdir()
    (tmp_path / "train/cat/a-dark.jpg").rename(tmp_path / "test/cat/d.jpg")
    assert "1 of the 2 test images, such as test/cat/d.jpg of train/cat/a" in get_notes(tmp_path)


def test_holdout_splits_a_single_static_scene(tmp_path):
    scene = np.array(Image.open(make_image(tmp_path / "cat/0.png")))
    for index in range(40):
        scene[index, index] = 0
        Image.fromarray(scene).save(tmp_path / f"cat/{index}.png")
    write_files(tmp_path, "dog/a.png")
    assert 2 < sum(example.split == "test" for example in scan_directory(tmp_path).annotations) < 20


def test_find_tag_warnings_reports_rare_classes_once():
    examples = [
        ImageAnnotation(str(index), Path(), "train", {f"class {index}": None}) for index in range(500)
    ]
    [warning] = find_tag_warnings(examples)
    assert "500 classes" in warning


def test_find_tag_warnings_reports_a_class_in_nearly_every_image():
    examples = [
        ImageAnnotation(str(index), Path(), "train", {"helmet": None} if index else {})
        for index in range(120)
    ]
    assert "(119 of 120)" in next(find_tag_warnings(examples))


def test_check_says_no_problems_only_without_warnings(tmp_path):
    write_files(tmp_path, " ".join(f"{tag}/{index}.jpg" for tag in ("cat", "dog") for index in range(10)))
    assert "No problems" in str(check(tmp_path, holdout=0))
    assert "No problems" not in str(check(write_files(tmp_path, "fox/a.jpg"), holdout=0))


def test_holdout_of_long_bursts_is_near_the_requested_fraction(tmp_path):
    for burst in range(5):
        first = Image.open(make_image(tmp_path / f"{'cat' if burst % 2 else 'dog'}/{burst}-0.png"))
        for frame in range(1, 10):
            ImageEnhance.Brightness(first).enhance(1 - frame / 50).save(
                first.filename.replace("-0.", f"-{frame}.")
            )
    held_out = [
        example.path.name[0] for example in scan_directory(tmp_path).annotations if example.split == "test"
    ]
    assert len(held_out) == 10
    assert held_out == held_out[:1] * 10
