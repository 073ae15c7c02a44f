import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from tests.data.layouts import scan_directory
from wsod.data.dataset import downloads
from wsod.data.dataset.demo import write_demo
from wsod.errors import WsodError


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A small VOC, served on loopback in place of the official one."""
    write_demo(tmp_path / "source/VOCdevkit/VOC2007", seed=0, train_images=3, test_images=2)
    path = Path(shutil.make_archive(str(tmp_path / "voc"), "tar", tmp_path / "source"))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(downloads, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setitem(
            downloads.ARCHIVES, "voc2007", {path.name: hashlib.md5(path.read_bytes()).hexdigest()}
        )
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield path
        server.shutdown()


def test_download_dataset_downloads_only_once(archive):
    assert len(scan_directory("voc2007").images) == 5
    archive.unlink()
    assert len(scan_directory("voc2007").images) == 5


def test_download_dataset_leaves_nothing_for_a_corrupt_or_missing_archive(archive, tmp_path):
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(WsodError, match="has the MD5 checksum"):
        scan_directory("voc2007")
    archive.unlink()
    with pytest.raises(WsodError, match="could not be downloaded.*404"):
        scan_directory("voc2007")
    assert not list((tmp_path / "cache/wsod").iterdir())
