import pytest

from tests.data.layouts import write_images
from wsod.artifacts import digests
from wsod.data.dataset import scan
from wsod.engine.planner import Planner
from wsod.errors import WsodError
from wsod.graph.presets import load_config


def test_file_cache_recomputes_when_file_or_code_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "PACKAGE_DIRECTORY", tmp_path)
    reader = tmp_path / "data" / "reader.py"
    reader.parent.mkdir()
    reader.write_text("one")
    file = tmp_path / "file"
    file.write_text("a")

    def read_cached(value):
        file_cache = digests.FileCache(tmp_path / "memo.json")
        result = file_cache.get_or_compute(file, lambda _: value)
        file_cache.save()
        return result

    assert [read_cached("first"), read_cached("second")] == ["first", "first"]
    file.write_text("bb")
    assert read_cached("third") == "third"
    reader.write_text("two")
    assert read_cached("fourth") == "fourth"


def test_planner_caches_valid_images_when_validation_fails(tmp_path, monkeypatch):
    data = tmp_path / "data"
    write_images(data, "cat/a.jpg", "dog/b.jpg")
    (data / "dog/broken.jpg").write_text("not an image")
    opened = []
    read_metadata = scan.read_image_metadata
    monkeypatch.setattr(
        scan, "read_image_metadata", lambda path: opened.append(path.name) or read_metadata(path)
    )
    for _ in range(2):
        with pytest.raises(WsodError, match="broken.jpg"):
            Planner(*load_config({"data": str(data), "out": str(tmp_path / "out")}))
    assert sorted(opened) == ["a.jpg", "b.jpg", "broken.jpg", "broken.jpg"]
