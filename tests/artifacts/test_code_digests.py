import pytest

from wsod.artifacts import code_digests
from wsod.artifacts.digests import FileCache

NODE_TEMPLATE = "from wsod.stages.base import Proposer\nclass Custom(Proposer):\n    count: int = {}\n"


@pytest.fixture
def compute_digest(tmp_path, monkeypatch):
    def write_and_digest(**files):
        for name, text in files.items():
            (tmp_path / "custom" / f"{name}.py").write_text(text)
        code_digests._find_source_file.cache_clear()
        return code_digests.compute_code_digest(FileCache(tmp_path / "unsaved.json"), "custom.step")

    (tmp_path / "custom").mkdir()
    (tmp_path / "custom/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    code_digests.find_import_root.cache_clear()
    return write_and_digest


@pytest.mark.parametrize(
    "statement",
    [
        "import custom.helper",
        "from custom import helper",
        "from . import helper",
        "from .helper import SIZE",
        "def later():\n    from .helper import SIZE",
        "from custom import SIZE",
    ],
)
def test_code_digest_follows_every_import_form(compute_digest, statement):
    package = "from .helper import SIZE" if statement == "from custom import SIZE" else ""
    assert compute_digest(step=statement, helper="SIZE = 1", __init__=package) != compute_digest(
        helper="SIZE = 2"
    )


def test_code_digest_ignores_modules_that_are_not_imported(compute_digest):
    assert compute_digest(step="import numpy", helper="SIZE = 1") == compute_digest(helper="SIZE = 2")


@pytest.mark.parametrize("statement", ["from wsod.kernels import nms", "import wsod\nwsod.kernels.nms"])
def test_code_digest_follows_lazy_package_attributes(compute_digest, monkeypatch, statement):
    read_names = []
    read_module = code_digests._read_module
    monkeypatch.setattr(
        code_digests, "_read_module", lambda path: read_names.append(path.name) or read_module(path)
    )
    compute_digest(step=statement)
    assert "suppression.py" in read_names


def test_code_digest_ignores_setting_defaults(compute_digest):
    assert compute_digest(step=NODE_TEMPLATE.format(1)) == compute_digest(step=NODE_TEMPLATE.format(2))
