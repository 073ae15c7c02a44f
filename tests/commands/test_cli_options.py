"""Options that the command line handles itself."""

from importlib.metadata import version
from unittest.mock import Mock

from typer.testing import CliRunner

import wsod
from wsod.cli import app


def test_version_option_prints_the_package_version():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.output) == (0, f"wsod {version('wsod')}\n")
    assert wsod.__version__ == version("wsod")


def test_compare_passes_boxes_to_every_variant(monkeypatch):
    compare_presets = Mock()
    monkeypatch.setattr("wsod.api.comparing.compare_presets", compare_presets)
    CliRunner().invoke(app, ["compare", "demo", "fast", "best", "--boxes", "all"])
    compare_presets.assert_called_once_with(
        data="demo", boxes="all", presets=["fast", "best"], snakemake_args=[], cores=None
    )
