"""One pass of `wsod predict` over its images, videos and camera."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from wsod.data.annotations.dataframes import boxes_to_dataframe
from wsod.data.annotations.thresholds import ClassThresholds, select_confident_boxes
from wsod.data.files import check_path_encoding
from wsod.data.images.camera import Camera
from wsod.data.images.decoding import LazyImage, UnreadableImageError
from wsod.data.images.video import UnreadableVideoError, Video, is_video, open_video_writer
from wsod.geometry import Size
from wsod.inference.batching import map_batches
from wsod.inference.predictor import Detector
from wsod.inference.results import CountTable, count_boxes
from wsod.inference.tracking import ObjectTracker
from wsod.runtime.interrupts import DeferredInterrupt
from wsod.runtime.progress import log
from wsod.values import Boxes

MAX_DRAWING_SIDE = 1920


class Prediction(NamedTuple):
    """The detections in an image, or in a video frame."""

    image_id: str
    frame: dict[str, float]  # the columns `frame` and `seconds` of a video frame; empty for an image
    pixels: Path | Image.Image
    size: Size
    boxes: Boxes  # at the requested thresholds
    detected_labels: set[str]  # at the model's own thresholds
    track_ids: np.ndarray | None = None  # (N,) for `boxes`
    unique_counts: dict[str, int] | None = None  # of the tracks so far, by class

    @property
    def key_columns(self) -> dict[str, object]:
        return {"image_id": self.image_id, **self.frame}

    def add_frame_number(self, name: str) -> str:
        """Append a video frame's number to `name`, after a dot, which no exported image name contains."""
        return f"{name}.{self.frame['frame']:06}" if self.frame else name


@dataclass
class PredictionPass:
    """Yields a `Prediction` for each image and frame. It skips unreadable files, and ends at an interrupt.

    Attributes:
        detector: The model.
        files: The images and videos, by image id.
        camera: A camera, which is read until an interrupt.
        drawings: The file in which to draw each source's boxes, by image id. If empty, nothing is drawn.
        thresholds: The minimum score of each class.
        tile: As in `Detector.__call__`.
        every: One video frame in this many is processed.
        track: Whether to assign track ids in videos.
        counts: Receives the counts of each image and frame, if given.
        problems: Receives a message for each source that was not read completely.
    """

    detector: Detector
    files: dict[str, Path]
    camera: Camera | None
    drawings: dict[str, Path]
    thresholds: ClassThresholds
    tile: int | None
    every: int
    track: bool
    counts: CountTable | None
    problems: list[str] = field(default_factory=list)
    interrupt: DeferredInterrupt = field(default_factory=DeferredInterrupt)
    is_interrupted: bool = False

    def __iter__(self) -> Iterator[Prediction]:
        with closing(self._predict_sources()) as predictions:
            for prediction in predictions:
                if self.counts is not None:
                    counts = count_boxes(prediction.boxes, self.detector.classes)
                    self.counts.add_image(prediction.key_columns, counts, prediction.unique_counts)
                yield prediction

    def _predict_sources(self) -> Generator[Prediction]:
        try:
            yield from self.interrupt.iterate(self._predict_images())
            for image_id, path in self.files.items():
                if is_video(path):
                    yield from self._predict_video(image_id)
            if self.camera:
                log.info(f"reading {self.camera.name}. Press Ctrl-C to stop and write the results.")
                yield from self._predict_video(self.camera.name)
        except KeyboardInterrupt:
            if not self.camera:
                self.is_interrupted = True
                self.problems.append("interrupted. What was done is kept, and the same command starts again.")

    def _predict_images(self) -> Generator[Prediction]:
        image_ids = [image_id for image_id, path in self.files.items() if not is_video(path)]
        if len(image_ids) > 1:
            yield from filter(
                None, map_batches(self._predict_batch, image_ids, self.detector.batch_size, "images")
            )
        elif image_ids:
            yield from filter(None, self._predict_batch(image_ids, parallel_tiles=True))

    def _predict_batch(self, image_ids: list[str], parallel_tiles: bool = False) -> list[Prediction | None]:
        if self.interrupt.is_requested:  # the thread pool still runs its queued tasks
            return [None] * len(image_ids)
        paths = [self.files[image_id] for image_id in image_ids]
        try:
            for path in paths:
                check_path_encoding(path)
            images = [LazyImage(path) for path in paths]
            detections = self.detector.detect_batch(images, self.tile, parallel_tiles)
        except UnreadableImageError as problem:
            if len(image_ids) > 1:  # decoding is lazy, so one file fails its whole batch
                return [self._predict_batch([image_id])[0] for image_id in image_ids]
            self.problems.append(str(problem))
            return [None]
        predictions: list[Prediction | None] = []
        for image_id, path, image, boxes in zip(image_ids, paths, images, detections, strict=True):
            prediction = Prediction(image_id, {}, path, image.size, *self._apply_thresholds(boxes))
            if self.drawings:
                from wsod.report.drawing import save_drawing

                save_drawing(_draw_prediction(image, prediction), self.drawings[image_id])
            predictions.append(prediction)
        return predictions

    def _predict_video(self, image_id: str) -> Iterator[Prediction]:
        tracker = None
        try:
            video = self.camera or self._open_video(self.files[image_id])
            tracker = ObjectTracker(self.detector.classes, video.frame_rate) if self.track else None
            results = self.interrupt.iterate(self.detector.detect_frames(video, self.tile))
            writer = (
                open_video_writer(self.drawings[image_id], video.frame_rate)
                if self.drawings
                else nullcontext()
            )
            with writer as write_frame:
                for (frame_index, seconds, image), boxes in results:
                    frame = {"frame": frame_index, "seconds": seconds}
                    prediction = Prediction(
                        image_id, frame, image, image.size, *self._apply_thresholds(boxes)
                    )
                    if tracker:
                        track_ids = tracker.assign_track_ids(prediction.boxes)
                        prediction = prediction._replace(
                            track_ids=track_ids, unique_counts=dict(tracker.unique_counts)
                        )
                    if write_frame:
                        write_frame(_draw_prediction(LazyImage(image), prediction), seconds)
                    yield prediction
        except (UnreadableImageError, UnreadableVideoError) as problem:
            self.problems.append(str(problem))
        finally:
            if tracker:
                log.info(f"unique objects in {image_id}: {_format_counts(tracker.unique_counts)}")

    def _open_video(self, path: Path) -> Video:
        check_path_encoding(path)
        return Video(path, self.every)

    def _apply_thresholds(self, boxes: Boxes) -> tuple[Boxes, set[str]]:
        confident_boxes = select_confident_boxes(boxes, self.detector.class_thresholds)
        return select_confident_boxes(boxes, self.thresholds), set(
            np.asarray(confident_boxes.labels).tolist()
        )


def _draw_prediction(image: LazyImage, prediction: Prediction) -> Image.Image:
    from wsod.report.drawing import draw_boxes  # imports Zarr, which nothing else here needs

    table = boxes_to_dataframe(prediction.boxes)
    if prediction.track_ids is not None:  # a caption sets the color too, so each track has its own
        table["label"] = [
            f"{label} #{track_id}"
            for label, track_id in zip(table["label"], prediction.track_ids, strict=True)
        ]
    return draw_boxes(image, table, min(MAX_DRAWING_SIDE, max(image.size)))


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{label} {count:,}" for label, count in counts.items() if count) or "none"
