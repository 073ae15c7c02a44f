"""The ONNX exports of students on tiny backbones, in each runtime."""

import copy
import json
import shutil

import numpy as np
import onnx
import pandas as pd
import pytest
import yaml

from benchmarks.onnx_runtimes import RUNTIMES
from tests.conftest import write_random_weights
from tests.export.onnx.assertions import assert_same_detections
from tests.harness import Project
from wsod import Detector, Run
from wsod.data.dataset.demo import write_demo
from wsod.errors import WsodError
from wsod.export.onnx import student
from wsod.export.onnx.inference import OnnxDetector, load_network
from wsod.export.run_export import export_run

pytestmark = pytest.mark.slow

NONSTANDARD_OPERATORS = {"Resize", "Loop", "If", "NonMaxSuppression", "NonZero", "Shape", "Range"}


@pytest.fixture(scope="module", autouse=True)
def trace_each_shape_once():
    """Tracing takes most of an export's time, and does not depend on the precision."""
    trace_networks = student._trace_networks
    models = {}

    def trace_or_copy(head, backbone, *shape):
        key = (backbone.name, *shape)
        if key not in models:
            models[key] = trace_networks(head, backbone, *shape)
        return copy.deepcopy(models[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(student, "_trace_networks", trace_or_copy)
        patch.setattr("wsod.nn.precision.has_bfloat16", lambda _device_type: False)
        yield


def train_student(backbone_name, tmp_path_factory):
    directory = tmp_path_factory.mktemp(backbone_name)
    weights = write_random_weights(backbone_name, tmp_path_factory)
    nodes = {
        "backbone": {"kind": "backbone", "name": backbone_name, "weights": str(weights)},
        "student": {
            "kind": "student",
            "inputs": {"backbone": "backbone"},
            "given_boxes": True,
            "patch_count": 5000,
            "width": 8,
            "train": {"steps": 60, "warmup_steps": 0, "learning_rate": 0.01},
        },
        "detections": {"kind": "student_detections", "inputs": {"head": "student", "backbone": "backbone"}},
    }
    (directory / "student.yaml").write_text(yaml.safe_dump({"nodes": nodes}))
    project = Project(directory, {"preset": str(directory / "student.yaml"), "boxes": "all"})
    write_demo(project.data, seed=0, train_images=6, test_images=3)
    return project.run_in_process()


@pytest.fixture(scope="module")
def vit_run(tmp_path_factory):
    return train_student("test_vit", tmp_path_factory)


@pytest.fixture(scope="module")
def cnn_run(tmp_path_factory):
    return train_student("test_resnet", tmp_path_factory)


@pytest.fixture(params=["vit_run", "cnn_run"])
def run(request):
    return request.getfixturevalue(request.param)


def export_model(run, directory, **options):
    path = export_run(run, "onnx", directory / "model.onnx", **options)
    onnx.checker.check_model(path)
    return onnx.load(path)


def get_metadata(model):
    return {entry.key: entry.value for entry in model.metadata_props}


def export_fixed_model(run, directory, **options):
    """The networks are too weak to agree with the run under padding, so each test has its own reference."""
    return export_model(run, directory, imgsz="auto", batch=2, check=False, **options)


def load_square_image(run, model):
    """Return a test image that needs no resizing or padding."""
    return run.image("test0000").resize([int(get_metadata(model)["recommended_imgsz"])] * 2)


def test_any_size_export_matches_the_detector_and_passes_its_check(run, tmp_path, caplog):
    with caplog.at_level("INFO", "wsod"):
        model = export_model(run, tmp_path)
    assert "detections agree" in caplog.text
    image = load_square_image(run, model)
    image = image.crop((0, 0, image.width, image.height - 48))
    assert_same_detections(OnnxDetector(model), Detector.load(run.directory / "model"), image)
    assert json.loads(get_metadata(model)["class_thresholds"]) == run.class_thresholds


@pytest.mark.parametrize(("height", "width"), [(1, 1), (9, 2000), (700, 300)])
def test_any_size_export_returns_sorted_boxes_inside_the_image(cnn_run, tmp_path, height, width):
    network = load_network(export_model(cnn_run, tmp_path, check=False))
    boxes, scores, _ = network(np.full((height, width, 3), 90, np.uint8))
    assert 0 < len(boxes) <= 100
    assert (np.diff(scores) <= 0).all()
    assert ((boxes >= 0) & (boxes <= 1.001 * np.array([width, height] * 2))).all()


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_fixed_export_matches_the_detector_in_each_runtime(run, tmp_path, runtime):
    model = export_fixed_model(run, tmp_path)
    detector = Detector.load(run.directory / "model")
    assert_same_detections(
        OnnxDetector(model, RUNTIMES[runtime](model)), detector, load_square_image(run, model)
    )


def test_fixed_export_has_static_shapes_and_standard_operators(run, tmp_path):
    model = export_fixed_model(run, tmp_path, threshold=0.25)
    shapes = {
        value.name: [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
        for value in (*model.graph.input, *model.graph.output)
    }
    metadata = get_metadata(model)
    side = int(metadata["recommended_imgsz"])
    candidate_count = shapes["boxes"][1]
    assert candidate_count > 0
    assert shapes == {
        "images": [2, 3, side, side],
        "boxes": [2, candidate_count, 4],
        "scores": [2, candidate_count, len(run.classes)],
    }
    assert {node.domain for node in model.graph.node} == {""}
    assert not {node.op_type for node in model.graph.node} & NONSTANDARD_OPERATORS
    assert json.loads(metadata["class_thresholds"]) == dict.fromkeys(run.classes, 0.25)


@pytest.mark.parametrize(
    ("precision", "max_size_ratio", "tolerance"), [("float16", 0.7, 0.02), ("int8", 0.6, 0.15)]
)
def test_reduced_precision_is_smaller_and_close_in_each_runtime(
    run, tmp_path, precision, max_size_ratio, tolerance
):
    reference = export_fixed_model(run, tmp_path)
    model = export_fixed_model(run, tmp_path, precision=precision)
    assert model.ByteSize() < max_size_ratio * reference.ByteSize()
    pixels = np.float32(load_square_image(run, model)).transpose(2, 0, 1) / 255
    batch = np.stack([pixels, pixels[..., ::-1]])
    expected_outputs = load_network(reference)(batch)
    for runtime, load_model in RUNTIMES.items():
        for actual, expected in zip(load_model(model)(batch), expected_outputs, strict=True):
            assert np.std(actual - expected) < tolerance * np.std(expected), runtime


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_any_size_export_passes_its_check_in_reduced_precision(vit_run, tmp_path, precision):
    assert get_metadata(export_model(vit_run, tmp_path, precision=precision))["precision"] == precision


def test_fixed_export_pads_a_size_that_is_no_multiple_of_the_stride(cnn_run, tmp_path):
    padded = load_network(export_model(cnn_run, tmp_path, imgsz="250x245", batch=2, check=False))
    reference = load_network(export_model(cnn_run, tmp_path, imgsz=256, batch=2, check=False))
    pixels = np.full((2, 3, 256, 256), 114 / 255, np.float32)
    pixels[..., :245, :250] = np.random.default_rng(0).random((2, 3, 245, 250))
    np.testing.assert_allclose(padded(pixels[..., :245, :250].copy())[1], reference(pixels)[1], atol=1e-4)


def test_export_refuses_a_model_that_disagrees_with_the_run(cnn_run, tmp_path):
    run = Run(shutil.copytree(cnn_run.directory, tmp_path / "run"))
    for path in (run.directory / "detections").rglob("*.parquet"):
        table = pd.read_parquet(path)
        table.assign(x1=table["x1"] + 1000, x2=table["x2"] + 1000).to_parquet(path)
    with pytest.raises(WsodError, match=r"detections agree, and 80% must, so the file is not written"):
        export_run(run, "onnx", tmp_path / "model.onnx")
    assert not list(tmp_path.glob("*onnx*"))
