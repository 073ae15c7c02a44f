"""What `wsod predict` writes after an interrupt, and for classes whose verdict is `failed`."""

import json
import signal

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.videos import write_video
from wsod import Detector
from wsod.data.annotations.labeled_images import LabeledImage
from wsod.data.images.video import Video
from wsod.errors import WsodError
from wsod.inference import files, prediction_pass, predictor
from wsod.inference.files import predict_files
from wsod.values import Boxes

# The mock model recognizes each image by its width.
DETECTIONS_BY_WIDTH = {40: {"cat": 0.9}, 41: {"cat": 0.9, "dog": 0.6}, 42: {}, 96: {"cat": 0.9}}


@pytest.fixture
def detector(monkeypatch):
    def detect_by_width(picture):
        scores = DETECTIONS_BY_WIDTH[picture.size[0]]
        corners = np.tile(np.float32([1, 1, 20, 20]), (len(scores), 1))
        return Boxes(corners, np.float32(list(scores.values())), np.array(list(scores), str))

    mock_detector = Detector(None, "detections", ["cat", "dog"], 0.5)
    monkeypatch.setattr(mock_detector, "_detect_untiled", lambda images: list(map(detect_by_width, images)))
    monkeypatch.setattr(Detector, "load", lambda *_: mock_detector)
    return mock_detector


@pytest.fixture
def images(tmp_path, detector):
    (tmp_path / "images").mkdir()
    for name, width in {"cat": 40, "cat_dog": 41, "empty": 42}.items():
        Image.new("RGB", (width, 30)).save(tmp_path / "images" / f"{name}.jpg")
    return tmp_path / "images"


def send_signal_on_first_call(monkeypatch, owner, name, signal_number=signal.SIGINT):
    original = getattr(owner, name)

    def send_signal_and_call(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        signal.raise_signal(signal_number)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, send_signal_and_call)


def read_exported_ids(directory):
    return pd.read_csv(directory / "sources.csv")["image_id"].tolist()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_predict_keeps_interrupted_export_and_retry_completes_it(
    images, tmp_path, monkeypatch, signal_number
):
    previous_handler = signal.getsignal(signal_number)
    send_signal_on_first_call(monkeypatch, LabeledImage, "copy_to", signal_number)
    with pytest.raises(WsodError, match="interrupted"):
        predict_files(tmp_path, [images], tmp_path / "out", None, export_format="coco")
    assert signal.getsignal(signal_number) == previous_handler
    assert len(json.loads((tmp_path / "out/annotations.json").read_text())["images"]) == 1
    predict_files(tmp_path, [images], tmp_path / "out", None, export_format="coco")
    assert read_exported_ids(tmp_path / "out") == ["cat.jpg", "cat_dog.jpg"]
    with pytest.raises(WsodError, match="already exists"):
        predict_files(tmp_path, [images], tmp_path / "out", None, export_format="coco")


def test_predict_retry_never_replaces_edited_export(images, tmp_path, monkeypatch):
    send_signal_on_first_call(monkeypatch, LabeledImage, "copy_to")
    with pytest.raises(WsodError, match="interrupted"):
        predict_files(tmp_path, [images], tmp_path / "out", None, export_format="yolo")
    (label_path := tmp_path / "out/labels/train/cat.txt").write_text("corrected")
    with pytest.raises(WsodError, match="already exists"):
        predict_files(tmp_path, [images], tmp_path / "out", None, export_format="yolo")
    assert label_path.read_text() == "corrected"


def test_predict_finishes_writing_table_after_signal(images, tmp_path, monkeypatch):
    send_signal_on_first_call(monkeypatch, files, "write_dataframe", signal.SIGTERM)
    predict_files(tmp_path, [images], tmp_path / "a.csv", None)
    assert len(pd.read_csv(tmp_path / "a.csv")) == 3


def test_predict_keeps_finished_images_when_detection_is_interrupted(images, tmp_path, monkeypatch):
    send_signal_on_first_call(monkeypatch, predictor, "map_batches", signal.SIGTERM)
    write_video(images / "a.mp4")
    with pytest.raises(WsodError, match="interrupted"):
        predict_files(tmp_path, [images], tmp_path / "a.csv", None)
    assert set(pd.read_csv(tmp_path / "a.csv")["image_id"]) == {"cat.jpg", "cat_dog.jpg"}


def test_predict_keeps_drawn_frames_after_signal(detector, tmp_path, monkeypatch):
    send_signal_on_first_call(monkeypatch, prediction_pass, "_draw_prediction")
    with pytest.raises(WsodError, match="interrupted"):
        predict_files(tmp_path, [write_video(tmp_path / "a.mp4")], tmp_path / "a.csv", tmp_path)
    assert len(pd.read_csv(tmp_path / "a.csv")) == len(Video(tmp_path / "a.mp4.boxes.mp4")) == 1


@pytest.mark.parametrize(
    ("options", "expected_ids"),
    [
        ({"export_format": "yolo"}, ["cat.jpg"]),
        ({"export_format": "yolo", "keep_failed": True}, ["cat.jpg", "cat_dog.jpg"]),
        ({"export_format": "yolo", "keep_failed": True, "threshold": 0.7}, ["cat.jpg"]),
        ({"export_format": "cvat"}, ["cat.jpg", "cat_dog.jpg", "empty.jpg"]),
    ],
)
def test_predict_omits_images_that_would_teach_background(detector, images, tmp_path, options, expected_ids):
    detector.failed_classes = ["dog"]
    predict_files(tmp_path, [images], tmp_path / "out", None, **options)
    assert read_exported_ids(tmp_path / "out") == expected_ids


def test_predict_warns_about_unread_pages(detector, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(predictor.log, "warning", warnings.append)
    page = Image.new("RGB", (40, 30))
    page.save(path := tmp_path / "a.tif", save_all=True, append_images=[page])
    predict_files(tmp_path, [path], tmp_path / "a.csv", None)
    detector(path)
    assert warnings == [f"{path}: only the first of several pages is read."] * 2


@pytest.mark.parametrize("stored", [{}, {"failed_classes": ["dog"]}])
def test_detector_load_warns_about_failed_classes(tmp_path, monkeypatch, stored):
    warnings = []
    monkeypatch.setattr(predictor.log, "warning", warnings.append)
    model = {"format_version": 1, "nodes": {}, "output": "", "classes": ["cat", "dog"], "threshold": 0.5}
    (tmp_path / "model.json").write_text(json.dumps(model | stored))
    assert Detector.load(tmp_path, "cpu").failed_classes == stored.get("failed_classes", [])
    assert ["on dog is 'failed'" in warning for warning in warnings] == [True] * len(stored)
