"""The ONNX export of the voters and dense heads that an earlier release stored."""

import json

import onnx
import pytest

from tests.export.onnx.assertions import assert_same_detections
from tests.stored.write_archives import TEST_IMAGE_ID, force_float32, unpack_archive
from wsod import Detector, Run
from wsod.errors import WsodError
from wsod.export.onnx.inference import OnnxDetector
from wsod.export.run_export import export_run


@pytest.fixture
def run(tmp_path):
    """A blend of a dense head and a voter, on zoomed features."""
    project = unpack_archive("version2-vit", tmp_path)
    run = Run(project.run_dir)
    run.images["path"] = [str(project.data / "JPEGImages" / f"{name}.jpg") for name in run.images.index]
    return run


@pytest.mark.parametrize("options", [{"imgsz": 160}, {"precision": "int8"}])
def test_export_says_how_to_retrain_for_options_that_need_a_student(run, tmp_path, options):
    with pytest.raises(WsodError, match="need a student detector.*`wsod run DATA --preset fast`"):
        export_run(run, "onnx", tmp_path / "model.onnx", **options)


def edit_model(run, edit_description):
    path = run.directory / "model" / "model.json"
    description = json.loads(path.read_text())
    description["nodes"]["zoom"]["levels"] = None  # the ONNX model does not quantize its features
    edit_description(description, description["nodes"][description["output"]]["inputs"]["teacher"])
    path.write_text(json.dumps(description))


def pool_two_voters(description, teacher_name):
    """Output the teacher's detections, with a second voter on features of its own."""
    nodes = description["nodes"]
    nodes["second_features"] = nodes["features"] | {"scales": [160], "levels": None}
    inputs = nodes[teacher_name]["inputs"]
    inputs |= {"second_head": inputs["head"], "second_features": "second_features"}
    description["output"] = teacher_name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit_description", "check"),
    [(lambda *_: None, True), (pool_two_voters, False)],
    ids=["blend", "two voters"],
)
def test_exported_stored_model_matches_the_detector(run, tmp_path, edit_description, check):
    edit_model(run, edit_description)
    model = onnx.load(export_run(run, "onnx", tmp_path / "model.onnx", check=check))
    with force_float32():
        image = run.image(TEST_IMAGE_ID).resize((160, 112))
        assert_same_detections(OnnxDetector(model), Detector.load(run.directory / "model", "cpu"), image)
