"""`Detector`, `wsod predict` and `wsod show` on a finished run of the default preset."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.harness import run_wsod
from tests.videos import write_video
from wsod import Detector, Run
from wsod.commands.show import show_image
from wsod.data.images.video import Video
from wsod.errors import WsodError
from wsod.inference.files import predict_files


@pytest.fixture(scope="module")
def model_directory(finished_project, tmp_path_factory):
    """A copy of model/ alone, with links preserved so that one that points outside it breaks."""
    target = tmp_path_factory.mktemp("copy") / "model"
    return shutil.copytree(finished_project.run_dir / "model", target, symlinks=True)


@pytest.fixture(scope="module")
def detector(model_directory):
    return Detector.load(model_directory)


@pytest.fixture(scope="module")
def image_path(finished_project):
    return finished_project.data / "JPEGImages" / "test0001.jpg"


@pytest.fixture
def image_directory(image_path, tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    shutil.copy(image_path, directory / "a.jpg")
    return directory


def assert_same_detections(actual, expected):
    assert len(expected) > 0
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected.reset_index(drop=True), rtol=1e-3)


def test_detector_matches_the_pipeline_for_a_path_an_image_and_an_array(
    finished_project, detector, image_path
):
    detections = finished_project.read_table("detections")
    expected = detections.query("image_id == 'test0001'").drop(columns="image_id")
    image = Image.open(image_path)
    for source in (image_path, str(image_path), image, np.asarray(image)):
        assert_same_detections(detector(source, 0), expected)


def test_detector_applies_the_trained_threshold_by_default(
    finished_project, detector, image_path, monkeypatch
):
    assert detector.threshold == Run(finished_project.run_dir).threshold
    scores = detector(image_path, 0).score
    monkeypatch.setattr(detector, "threshold", scores.median())
    assert 0 < len(detector(image_path)) == (scores >= scores.median()).sum() < len(scores)


@pytest.mark.parametrize(("width", "height"), [(1, 1), (20, 600), (5000, 40), (300, 200)])
def test_detector_returns_boxes_inside_a_uniform_image_of_any_size(detector, width, height):
    table = detector(Image.new("L", (width, height), 128), 0)
    assert list(table.columns) == ["label", "x1", "y1", "x2", "y2", "score"]
    assert len(table) > 0
    assert table[["x1", "x2"]].stack().between(0, width + 0.01).all()
    assert table[["y1", "y2"]].stack().between(0, height + 0.01).all()


def test_detector_rejects_a_float_array(detector):
    with pytest.raises(WsodError, match=r"must be uint8.*not float32 with shape \(3, 32, 32\)"):
        detector(np.zeros((3, 32, 32), np.float32))


def test_detector_load_suggests_the_model_directory_of_a_run(finished_project):
    with pytest.raises(WsodError, match=r"Did you mean .*model"):
        Detector.load(finished_project.run_dir)


def test_detector_returns_a_table_for_each_image_of_a_list(finished_project, detector):
    paths = sorted(finished_project.data.glob("JPEGImages/test*"))[:3]
    tables = detector([paths[0], str(paths[1]), Image.open(paths[2])], 0)
    for path, table in zip(paths, tables, strict=True):
        assert_same_detections(table, detector(path, 0))
    assert detector([]) == []


def test_detector_returns_frame_indices_and_times_for_a_video(detector, tmp_path):
    path = write_video(tmp_path / "a.mp4")
    table = detector(path, 0, every=10)
    assert table.groupby("frame").seconds.first().to_dict() == {0: 0, 10: 1, 20: 2}
    frame_detections = table[table.frame == 20].drop(columns=["frame", "seconds"])
    assert_same_detections(frame_detections, detector(list(Video(path))[20].image, 0))


@pytest.mark.slow
def test_predict_command_writes_other_results_when_an_image_is_truncated(
    model_directory, image_path, tmp_path
):
    images = tmp_path / "images"
    (images / "sub").mkdir(parents=True)
    for name in ("=a.JPG", "sub/b.jpg"):
        shutil.copy(image_path, images / name)
    (images / "truncated.jpg").write_bytes(image_path.read_bytes()[:2000])
    table_path = tmp_path / "boxes.csv"
    drawings = tmp_path / "drawings"
    process = run_wsod(
        "predict", model_directory, images, "--to", table_path, "--draw", drawings, "--threshold", 0
    )
    assert process.returncode == 2
    assert "truncated.jpg cannot be read" in process.stderr
    assert "Traceback" not in process.stderr
    assert set(pd.read_csv(table_path).image_id) == {"'=a.JPG", "sub/b.jpg"}
    assert (drawings / "sub" / "b.jpg.boxes.jpg").exists()


def test_predict_files_keeps_the_frames_before_a_video_is_truncated(
    model_directory, image_directory, tmp_path
):
    path = write_video(image_directory / "cut.mp4")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(WsodError, match="cut.mp4 is .* at frame 1"):
        predict_files(model_directory, [image_directory], tmp_path / "a.csv", tmp_path, 0, every=4)
    frames = pd.read_csv(tmp_path / "a.csv", dtype=str).fillna("").groupby("image_id").frame.unique()
    assert frames.map(list).to_dict() == {"a.jpg": [""], "cut.mp4": ["0", "4", "8", "12"]}
    assert len(Video(tmp_path / "cut.mp4.boxes.mp4")) == 4


def test_predict_files_replaces_its_outputs_and_never_reads_them(model_directory, image_directory):
    table_path = image_directory / "boxes.csv"
    for _ in range(2):
        predict_files(model_directory, [image_directory], table_path, image_directory, 0)
    assert set(pd.read_csv(table_path).image_id) == {"a.jpg"}


@pytest.mark.parametrize("name", ["tags.csv", "a.jpg.boxes.jpg"])
def test_predict_files_does_not_overwrite_a_user_file(model_directory, image_directory, name):
    (image_directory / name).write_text("user content")
    with pytest.raises(WsodError, match=f"{name} already exists"):
        predict_files(model_directory, [image_directory], image_directory / "tags.csv", image_directory)
    assert (image_directory / name).read_text() == "user content"


def test_predict_files_draws_without_a_table(model_directory, image_directory, tmp_path):
    predict_files(model_directory, [image_directory], None, tmp_path / "drawings")
    assert Image.open(tmp_path / "drawings" / "a.jpg.boxes.jpg").info["comment"] == b"wsod"


def test_predict_files_exports_images_and_video_frames(model_directory, detector, image_directory, tmp_path):
    write_video(image_directory / "a.mp4")
    options = {"export_format": "yolo", "every": 20, "keep_failed": True}  # the tiny model fails some classes
    output_directory = tmp_path / "export"
    predict_files(model_directory, [image_directory], output_directory, None, 0, **options)
    labels = {path.name: path.read_text() for path in output_directory.glob("labels/train/*")}
    assert set(labels) == {"a.txt", "a_2.000000.txt", "a_2.000020.txt"}
    assert len(labels["a.txt"].splitlines()) == len(detector(image_directory / "a.jpg", 0)) > 0


@pytest.mark.parametrize(
    ("export_format", "pattern"), [("voc-results", "comp4_*"), ("proposals-pkl", "test.pkl")]
)
def test_predict_files_exports_formats_without_images(
    model_directory, image_directory, tmp_path, export_format, pattern
):
    output_directory = tmp_path / "export"
    predict_files(model_directory, [image_directory], output_directory, None, 0, export_format=export_format)
    assert any(b"a.jpg" in path.read_bytes() for path in output_directory.glob(pattern))


def test_show_image_draws_a_row_of_panels(finished_project, tmp_path):
    show_image(finished_project.run_dir, "test0001", tmp_path / "a.png")
    overview = Image.open(tmp_path / "a.png")
    assert overview.width > 3 * overview.height


def test_show_image_suggests_a_similar_image_id(finished_project, tmp_path):
    with pytest.raises(WsodError, match="Did you mean 'test0001'"):
        show_image(finished_project.run_dir, "test0001.jpg", tmp_path / "a.png")
