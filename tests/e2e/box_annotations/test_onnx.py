"""The ONNX export of a run whose head needs proposals."""

import json

import numpy as np
import onnxruntime
import pytest

from wsod import Run
from wsod.config.schedule import Schedule
from wsod.export.onnx import distillation
from wsod.export.run_export import export_run


@pytest.mark.slow
def test_export_distills_a_region_head(tags_only_project, tmp_path, monkeypatch, capfd):
    changes = {"width": 8, "patch_count": 3000, "train": Schedule(steps=10)}
    monkeypatch.setattr(
        distillation, "STUDENT_SETTINGS", distillation.STUDENT_SETTINGS.model_copy(update=changes)
    )
    run = Run(tags_only_project.run_dir)
    path = export_run(run, "onnx", tmp_path / "model.onnx")
    capfd.readouterr()
    session = onnxruntime.InferenceSession(path)
    assert capfd.readouterr().err == ""
    boxes, _, _ = session.run(None, {"image": np.array(run.image("test0000"))})
    assert len(boxes)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == run.classes
    assert metadata["supervision"] == "tags"
