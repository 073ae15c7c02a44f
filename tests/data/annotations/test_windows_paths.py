"""Image ids have forward slashes, and names match, when the files have Windows paths."""

import ntpath
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest

from wsod.data.annotations import catalog as catalog_module
from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.label_files import pair_label_files

ROOT = PureWindowsPath(r"C:\Users\me\data")
IMAGES = [ROOT / "images" / split / "a.jpg" for split in ("train", "val")]


@pytest.fixture
def catalog(monkeypatch):
    monkeypatch.setattr(catalog_module, "os", SimpleNamespace(path=ntpath, sep="\\"))
    monkeypatch.setattr(catalog_module, "Path", PureWindowsPath)
    return FileCatalog(ROOT, IMAGES, [], [])


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (IMAGES[0], "images/train/a.jpg"),
        (ROOT.parent / "other" / "b.jpg", "../other/b.jpg"),
        (PureWindowsPath(r"D:\photos\b.jpg"), "D:/photos/b.jpg"),
    ],
)
def test_get_relative_path_has_forward_slashes(catalog, path, expected):
    assert catalog.get_relative_path(path) == expected


@pytest.mark.parametrize(
    "name", ["images/val/a.jpg", r"val\a.jpg", "val/a", str(IMAGES[1]), r"E:\old\images\val\a.jpg"]
)
def test_resolve_image_tells_directories_apart(catalog, name):
    assert catalog.resolve_image(name, ROOT) == IMAGES[1]


def test_pair_label_files_follows_parallel_directories(catalog):
    label_files = [ROOT / "labels" / split / "a.txt" for split in ("train", "val")]
    assert list(pair_label_files(catalog, label_files).values()) == [IMAGES[:1], IMAGES[1:]]
