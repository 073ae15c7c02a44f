"""Streams, cameras, batches, counts, tracks and class thresholds, with a mock model."""

import signal
from fractions import Fraction
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.inference.mock_detector import ColorDetector, draw_frame
from wsod import Detector, predict
from wsod.data.images.video import Video, open_video_writer
from wsod.errors import WsodError
from wsod.inference.batching import compute_node_values
from wsod.inference.files import predict_files
from wsod.stages.base import PerImageNode

BOTH_COLORS = draw_frame(("red", 10, 10), ("green", 100, 50))
# One square crosses the frame and is hidden in frame 4. A second enters at frame 5. A third lasts one frame.
SCENE = [
    draw_frame(
        *[("red", 10 + 18 * index, 10)] * (index != 4),
        *[("red", 280 - 6 * index, 90)] * (index >= 5),
        *[("green", 20, 80)] * (index == 2),
    )
    for index in range(8)
]


@pytest.fixture
def detector(monkeypatch):
    mock_detector = ColorDetector()
    monkeypatch.setattr(Detector, "load", lambda *_: mock_detector)
    return mock_detector


@pytest.fixture
def video_path(tmp_path):
    with open_video_writer(tmp_path / "scene.mp4", Fraction(10)) as write_frame:
        for index, pixels in enumerate(SCENE):
            write_frame(Image.fromarray(pixels), index / 10)
    return tmp_path / "scene.mp4"


@pytest.fixture
def camera(monkeypatch):
    """Replaces OpenCV's capture device by one that gives `frames`, and then calls `on_end`."""
    state = SimpleNamespace(frames=iter(SCENE), on_end=lambda: None, opened_indices=[], is_open=False)

    class MockCapture:
        def __init__(self, index):
            state.opened_indices.append(index)
            state.is_open = True

        def set(self, _property, _value):
            return True

        def read(self):
            pixels = next(state.frames, None)
            if pixels is None:
                state.on_end()
                return False, None
            return True, pixels[..., ::-1].copy()

        def release(self):
            state.is_open = False

    monkeypatch.setattr("cv2.VideoCapture", MockCapture)
    return state


def test_stream_yields_each_result_of_an_endless_iterator_before_reading_the_next(detector):
    frame_indices = count()
    results = detector.stream(draw_frame(("red", index, 0)) for index in frame_indices)
    assert [result.detections["x1"].item() for result in islice(results, 3)] == [0, 1, 2]
    assert next(frame_indices) == 3


def test_stream_selects_every_nth_frame_in_batches(detector):
    results = list(detector.stream(iter(SCENE), every=3, batch_size=2))
    assert [(result.frame, result.counts["red"]) for result in results] == [(0, 1), (3, 1), (6, 2)]
    assert detector.batch_lengths == [2, 1]


def test_detector_returns_a_list_for_a_finite_generator(detector):
    assert [len(table) for table in detector(pixels for pixels in SCENE[2:5])[::-1]] == [0, 1, 2]


def test_detector_returns_the_same_tables_in_batches():
    batched_detector = ColorDetector(batch_size=3)
    for actual, expected in zip(batched_detector(SCENE * 3), ColorDetector()(SCENE * 3), strict=True):
        pd.testing.assert_frame_equal(actual, expected)
    assert batched_detector.batch_lengths == [3] * 8


def test_detector_batches_the_tiles_of_an_image():
    batched_detector = ColorDetector(batch_size=4)
    pd.testing.assert_frame_equal(
        batched_detector(BOTH_COLORS, tile=150), ColorDetector()(BOTH_COLORS, tile=150)
    )
    assert max(batched_detector.batch_lengths) == 4


def test_compute_node_values_batches_only_the_nodes_that_the_output_reads():
    calls = []

    class Width(PerImageNode):
        batch = 2

        def compute(self, image):
            raise AssertionError("expected a batch")

        def compute_batch(self, images):
            calls.append((self.kind, len(images)))
            return [image.picture.size[0] for image in images]

    class Double(PerImageNode):
        def compute(self, image):
            return 2 * image.boxes("used")

    output = Double(kind="double", inputs={"used": "used", "unused": "unused"})
    nodes = {"used": Width(kind="used"), "unused": Width(kind="unused"), "output": output}
    images = [SimpleNamespace(size=(width, 1)) for width in (1, 2, 3)]
    assert compute_node_values(SimpleNamespace(nodes=nodes, device="cpu"), "output", images) == [2, 4, 6]
    assert calls == [("used", 2), ("used", 1)]


def test_predict_files_keeps_the_rest_of_a_batch_with_an_unreadable_image(detector, tmp_path):
    detector.batch_size = 4
    for name in "abc":
        Image.fromarray(BOTH_COLORS).save(tmp_path / f"{name}.png")
    (tmp_path / "b.png").write_bytes((tmp_path / "b.png").read_bytes()[:100])
    with pytest.raises(WsodError, match="^[^\n]*b.png cannot be read[^\n]*$"):
        predict_files(tmp_path, [tmp_path], tmp_path / "boxes.csv", None)
    assert set(pd.read_csv(tmp_path / "boxes.csv")["image_id"]) == {"a.png", "c.png"}


def test_detector_streams_rgb_frames_from_a_camera_and_releases_it(detector, camera):
    results = detector(1, every=2)
    assert [(result.frame, result.counts["red"]) for result in islice(results, 3)] == [(0, 1), (2, 1), (4, 0)]
    assert camera.opened_indices == [1] and camera.is_open
    results.close()
    assert not camera.is_open


def test_stream_raises_for_a_camera_without_frames(detector, camera):
    camera.frames = iter([])
    with pytest.raises(WsodError, match="camera 0 gives no frame"):
        next(detector.stream(0))


def test_predict_files_writes_camera_results_at_an_interrupt(detector, camera, tmp_path):
    camera.on_end = lambda: signal.raise_signal(signal.SIGINT)
    predict_files(tmp_path, [], tmp_path / "boxes.csv", tmp_path, camera=0, track=True)
    table = pd.read_csv(tmp_path / "boxes.csv")
    assert set(table["image_id"]) == {"camera0"} and table["track_id"].nunique() == 3
    assert len(Video(tmp_path / "camera0.boxes.mp4")) == len(SCENE)
    assert not camera.is_open


def test_predict_files_keeps_the_frames_before_a_camera_fails(detector, camera, tmp_path):
    with pytest.raises(WsodError, match="camera 0 stopped at frame 8"):
        predict_files(tmp_path, [], None, None, camera=0, counts=tmp_path / "counts.csv")
    assert pd.read_csv(tmp_path / "counts.csv")["frame"].nunique() == len(SCENE)


def test_detector_keeps_a_track_id_across_a_missed_frame(detector, video_path):
    table = detector(video_path, track=True)
    assert table.groupby("track_id")["frame"].agg(list).tolist() == [[0, 1, 2, 3, 5, 6, 7], [2], [5, 6, 7]]
    assert "track_id" not in detector(video_path)


def test_detector_keeps_the_track_ids_of_objects_that_cross(detector):
    frames = [draw_frame(("red", 10 + 14 * index, 30), ("red", 290 - 14 * index, 52)) for index in range(20)]
    table = pd.concat(detector(frames, track=True))
    assert table.groupby("y1")["track_id"].unique().map(list).tolist() == [[1], [2]]


def test_count_includes_zeros_and_omits_single_frame_tracks_from_unique_counts(detector, video_path):
    table = detector.count(video_path, track=True)
    assert list(table) == ["frame", "seconds", "label", "count", "unique_count"]
    counts = table.groupby("label")["count"].agg(list).to_dict()
    assert counts == {"blue": [0] * 8, "green": [0, 0, 1, 0, 0, 0, 0, 0], "red": [1, 1, 1, 1, 0, 2, 2, 2]}
    assert table.groupby("label")["unique_count"].last().to_dict() == {"blue": 0, "green": 0, "red": 2}


def test_count_names_an_image_by_its_path_or_index(detector, tmp_path):
    Image.fromarray(draw_frame()).save(path := tmp_path / "empty.png")
    table = detector.count([path, BOTH_COLORS])
    assert table.groupby("image_id")["count"].agg(list).to_dict() == {str(path): [0, 0, 0], "1": [0, 1, 1]}


def test_predict_files_counts_images_and_tracks_each_video_separately(detector, video_path, tmp_path):
    (tmp_path / "copy.mp4").write_bytes(video_path.read_bytes())
    Image.fromarray(draw_frame()).save(tmp_path / "empty.png")
    Image.fromarray(BOTH_COLORS).save(tmp_path / "still.png")
    predict_files(
        tmp_path, [tmp_path], tmp_path / "boxes.csv", None, counts=tmp_path / "counts.csv", track=True
    )
    counts = pd.read_csv(tmp_path / "counts.csv").query("label == 'red'").groupby("image_id")
    assert counts["count"].sum().to_dict() == {
        "copy.mp4": 10,
        "empty.png": 0,
        "scene.mp4": 10,
        "still.png": 1,
    }
    assert counts["unique_count"].last().dropna().to_dict() == {"copy.mp4": 2, "scene.mp4": 2}
    track_ids = pd.read_csv(tmp_path / "boxes.csv").groupby("image_id")["track_id"]
    assert track_ids.nunique().to_dict() == {"copy.mp4": 3, "scene.mp4": 3, "still.png": 0}


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ([], {}, "name either images and videos, or a camera"),
        (["a.png"], {"camera": 0}, "name either images and videos, or a camera"),
        (["0"], {}, "To read a camera, use --camera 0"),
        (["a.png"], {"track": True}, "--track needs a video"),
        (["a.png"], {"counts": Path("boxes.csv")}, "must be a separate file"),
    ],
)
def test_predict_files_rejects_inconsistent_options(tmp_path, monkeypatch, sources, options, message):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(BOTH_COLORS).save("a.png")
    with pytest.raises(WsodError, match=message):
        predict_files(tmp_path, list(map(Path, sources)), Path("boxes.csv"), None, **options)


@pytest.mark.parametrize(
    ("threshold", "expected_labels"),
    [(None, ["green"]), (0.5, ["red"]), (0, ["red", "green"]), ({"red": 0.9}, ["red", "green"])],
)
def test_detector_applies_class_thresholds_unless_overridden(threshold, expected_labels):
    detector = ColorDetector(class_thresholds={"red": 0.95})
    assert detector(BOTH_COLORS, threshold)["label"].tolist() == expected_labels


def test_assigning_threshold_replaces_the_class_thresholds():
    detector = ColorDetector(class_thresholds={"red": 0.95})
    detector.threshold = 0.5
    assert detector(BOTH_COLORS)["label"].tolist() == ["red"]


def test_detector_rejects_a_threshold_for_an_unknown_class(detector):
    with pytest.raises(WsodError, match="no class 'rad'. Did you mean 'red'"):
        detector(BOTH_COLORS, {"rad": 0.5})


@pytest.mark.parametrize(("threshold", "expected_labels"), [(None, ["green"]), (0.5, ["red"])])
def test_predict_files_applies_class_thresholds_unless_overridden(
    detector, tmp_path, threshold, expected_labels
):
    detector.class_thresholds["red"] = 0.95
    Image.fromarray(BOTH_COLORS).save(tmp_path / "a.png")
    predict(tmp_path, str(tmp_path / "a.png"), str(tmp_path / "boxes.csv"), threshold=threshold)
    assert pd.read_csv(tmp_path / "boxes.csv")["label"].tolist() == expected_labels


def test_to_supervision_keeps_boxes_classes_and_track_ids(detector):
    table, empty_table = detector([BOTH_COLORS, draw_frame()], track=True)
    detections = detector.to_supervision(table)
    assert detections.xyxy.tolist() == [[10, 10, 30, 30], [100, 50, 120, 70]]
    np.testing.assert_allclose(detections.confidence, [0.9, 0.4])
    assert detections.class_id.tolist() == [2, 1]
    assert detections["class_name"].tolist() == ["red", "green"]
    assert detections.tracker_id.tolist() == [1, 2]
    assert len(detector.to_supervision(empty_table)) == 0
