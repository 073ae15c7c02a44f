"""Execute docs/tutorial.ipynb, with a small version of the default preset."""

import json

import nbformat
import pytest
import yaml
from nbclient import NotebookClient

from tests.conftest import SHORT_SCHEDULE, build_tiny_nodes, write_random_weights
from tests.harness import ROOT

# Starting a process for each job would take minutes. test_measuring.py runs `wsod.train` unpatched.
TEST_PARAMETERS = f"""
import sys
sys.path.append({str(ROOT)!r})
import wsod.api.training
from tests.harness import run_request_in_process
wsod.api.training._run_process = run_request_in_process
PRESET = "small.yaml"
TRAIN_IMAGES = 10
TEST_IMAGES = 6
"""


def build_small_preset(weights, segmenter):
    """The only settings that differ from the tutorial's."""
    return {
        "extends": "fast",
        "every": {"voter": {"width": 8, "min_scenes": 2, "rounds": 1, "train": SHORT_SCHEDULE}},
        "nodes": build_tiny_nodes(weights, segmenter) | dict.fromkeys(("p0", "edges", "p1", "p2")),
    }


@pytest.mark.slow
def test_tutorial_measures_and_exports_a_detector(tmp_path, tmp_path_factory, tiny_segmenter):
    preset = build_small_preset(write_random_weights("test_vit", tmp_path_factory), tiny_segmenter)
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(preset))
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    [parameters] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    parameters.source += TEST_PARAMETERS
    NotebookClient(notebook, timeout=None, resources={"metadata": {"path": tmp_path}}).execute()

    metrics = json.loads((tmp_path / "results/small/metrics.json").read_text())
    assert metrics["test_annotations"]["images"] == metrics["previous_model"]["images"] == 6
    assert [(entry["model"], entry["images"]) for entry in metrics["before_training"]] == [("history/1", 10)]
    assert (tmp_path / "detector.onnx").stat().st_size
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    assert any("<th>Difference</th>" in output.get("data", {}).get("text/html", "") for output in outputs)
