"""Detect objects in new images, videos and camera frames with a trained model."""

from collections.abc import Generator, Iterable, Sequence, Sized
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

import pandas as pd
from PIL import Image

from wsod.artifacts.migrations import get_class_thresholds, read_model_description
from wsod.artifacts.run_record import MODEL_FILE
from wsod.data.annotations.dataframes import boxes_to_dataframe
from wsod.data.annotations.thresholds import ClassThresholds, resolve_thresholds, select_confident_boxes
from wsod.data.images.camera import Camera
from wsod.data.images.decoding import LazyImage
from wsod.data.images.video import DEFAULT_FRAME_RATE, UnreadableVideoError, Video
from wsod.errors import WsodError
from wsod.graph.runner import GraphRunner
from wsod.graph.topology import parse_nodes
from wsod.inference.batching import GPU_BATCH_SIZE, compute_node_values, map_batches
from wsod.inference.results import (
    CountTable,
    DetectionTable,
    FrameResult,
    convert_to_supervision,
    count_boxes,
)
from wsod.inference.sources import (
    ImageLike,
    is_camera_index,
    is_single_image,
    is_video_path,
    open_frames,
    to_lazy_image,
)
from wsod.inference.tiling import Tile, TilePlan, compute_finest_tile_size, detect_coarse_to_fine, plan_tiles
from wsod.inference.tracking import ObjectTracker
from wsod.runtime.devices import Device, resolve_torch_device
from wsod.runtime.progress import ensure_logging, log
from wsod.stages.inputs import check_type
from wsod.values import Boxes

if TYPE_CHECKING:
    import supervision

Threshold = float | ClassThresholds | None
Frame = TypeVar("Frame", bound=tuple[int, float | None, ImageLike])  # its index, its seconds and its image


class Detector:
    """A trained detector. Create it with `Detector.load`, and call it on an image, a list or a video.

    Attributes:
        classes: The class names.
        class_thresholds: The default minimum score of each class, which training selected.
        failed_classes: The classes whose verdict in training was `failed`.
        tile: The default side of the finest tiles in pixels, or 0 if images are tiled only on request.
        batch_size: The number of images or tiles in one forward pass: 8 on a GPU, and 1 on a CPU, where
            images run in parallel threads instead.
    """

    def __init__(
        self,
        runner: GraphRunner,
        output: str,
        classes: list[str],
        threshold: float,
        object_fraction: float = 0,
        image_side: float = 0,
        failed_classes: Sequence[str] = (),
        class_thresholds: ClassThresholds | None = None,
        batch_size: int = 1,
    ) -> None:
        """Use `load` to create a detector from a model directory.

        Args:
            runner: Evaluates the model's graph.
            output: The node that gives the detections.
            classes: The class names.
            threshold: The default minimum score of a class that `class_thresholds` omits.
            object_fraction: The side of a typical training object, as a fraction of its image's.
            image_side: The side of a typical training image in pixels. With 0, tiling is only on request.
            failed_classes: The classes whose verdict in training was `failed`.
            class_thresholds: The default minimum scores, by class name.
            batch_size: The number of images or tiles in one forward pass.
        """
        self.classes = classes
        self._threshold = threshold
        self.class_thresholds = resolve_thresholds(class_thresholds, dict.fromkeys(classes, threshold))
        self.batch_size = batch_size
        self.failed_classes = list(failed_classes)
        self.tile = compute_finest_tile_size(object_fraction, image_side) if image_side else 0
        self._runner = runner
        self._output = output
        self._object_fraction = object_fraction

    @property
    def threshold(self) -> float:
        """The best single minimum score for all classes. Assigning it sets all of `class_thresholds`."""
        return self._threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._threshold = value
        self.class_thresholds = dict.fromkeys(self.classes, value)

    @classmethod
    def load(cls, model_dir: str | PathLike[str], device: Device = "auto") -> "Detector":
        """Load a detector. It needs no network access, and no other file of the run.

        Args:
            model_dir: A run's `model` directory, or a copy of it.
            device: `"cpu"`, `"cuda"`, `"mps"`, or `"auto"` to use a GPU if one works.

        Raises:
            WsodError: `model_dir` is not a model directory.
        """
        directory = Path(model_dir)
        if not (directory / MODEL_FILE).is_file():
            subdirectory = directory / "model"
            hint = f" Did you mean {subdirectory}?" if (subdirectory / MODEL_FILE).exists() else ""
            raise WsodError(f"{directory} is not a model directory: it has no {MODEL_FILE}.{hint}")
        description = read_model_description(directory)
        nodes = parse_nodes(description["nodes"])
        runner = GraphRunner(nodes, {name: directory / name for name in nodes}, device)
        runner.load_models()
        failed_classes = description["failed_classes"]
        if failed_classes:
            log.warning(
                f"This model's verdict on {', '.join(failed_classes)} is 'failed', so those boxes are "
                "unreliable. Annotate a few images with `wsod review`, and train again."
            )
        return cls(
            runner,
            output=description["output"],
            classes=description["classes"],
            threshold=description["threshold"],
            object_fraction=description["object_share"],
            image_side=description["image_side"],
            failed_classes=failed_classes,
            class_thresholds=get_class_thresholds(description),
            batch_size=GPU_BATCH_SIZE if resolve_torch_device(device) == "cuda" else 1,
        )

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        image: ImageLike,
        threshold: Threshold = None,
        *,
        tile: int | None = None,
        every: int = 1,
        track: bool = False,
    ) -> pd.DataFrame: ...

    @overload
    def __call__(
        self,
        image: Iterable[ImageLike],
        threshold: Threshold = None,
        *,
        tile: int | None = None,
        track: bool = False,
    ) -> list[pd.DataFrame]: ...

    @overload
    def __call__(
        self,
        image: int,
        threshold: Threshold = None,
        *,
        tile: int | None = None,
        every: int = 1,
        track: bool = False,
    ) -> Generator[FrameResult]: ...

    def __call__(
        self,
        image: ImageLike | Iterable[ImageLike] | int,
        threshold: Threshold = None,
        *,
        tile: int | None = None,
        every: int = 1,
        track: bool = False,
    ) -> pd.DataFrame | list[pd.DataFrame] | Generator[FrameResult]:
        """Detect objects in an image, in several images, in a video or from a camera.

        Args:
            image: An image's path, a PIL image or a uint8 array of shape (H, W), (H, W, 3) or (H, W, 4); a
                finite iterable of those; a video's path; or a camera's index. For an endless or live
                iterable, use `stream`.
            threshold: The minimum score of all classes, or of some by name. The default is
                `class_thresholds`.
            tile: The side of the finest tiles in pixels, at least 64, or 0 to disable tiling. By default,
                only images much larger than the training images are tiled, from coarse to fine.
            every: For a video or camera, the stride between the frames that are processed.
            track: Add the column `track_id`. The images of an iterable are then consecutive frames.

        Returns:
            A table of `label, x1, y1, x2, y2, score` by descending score, in pixels of the upright image.
            An iterable gives a list of tables. A video gives one table with `frame` and `seconds` added.
            A camera gives the generator of `stream`.

        Raises:
            WsodError: An input cannot be read. For a damaged video, the error's `found` holds the table of
                the preceding frames.
        """
        ensure_logging()
        if is_camera_index(image):
            return self.stream(image, threshold, tile=tile, every=every, track=track)
        if is_video_path(image):
            return self._detect_video_as_table(Video(Path(image), every), threshold, tile, track)
        images: list[Any] = [image] if is_single_image(image) else list(cast("Iterable", image))
        tables = [result.detections for result in self.stream(images, threshold, tile=tile, track=track)]
        return tables[0] if is_single_image(image) else tables

    def stream(
        self,
        source: ImageLike | Iterable[ImageLike] | int,
        threshold: Threshold = None,
        *,
        tile: int | None = None,
        every: int = 1,
        track: bool = False,
        batch_size: int | None = None,
    ) -> Generator[FrameResult]:
        """Detect objects frame by frame, in constant memory. Closing the generator releases a camera.

        Args:
            source: A camera's index, a video's path, or an iterable of images, which may be endless.
            threshold: As in `__call__`.
            tile: As in `__call__`.
            every: The stride between the frames that are processed.
            track: Assign track ids, and count the unique objects.
            batch_size: The number of frames in one forward pass. By default it is 1 for a camera or an
                iterator, so that each result is yielded before the next frame is read, and otherwise the
                attribute `batch_size`.

        Returns:
            A generator of one `FrameResult` for each processed frame, in order.

        Raises:
            WsodError: A frame cannot be read.
        """
        ensure_logging()
        thresholds = resolve_thresholds(threshold, self.class_thresholds)
        frames = open_frames(source, every)
        frame_rate = frames.frame_rate if isinstance(frames, Video | Camera) else DEFAULT_FRAME_RATE / every
        tracker = ObjectTracker(self.classes, frame_rate) if track else None
        return self._iter_frame_results(self.detect_frames(frames, tile, batch_size), thresholds, tracker)

    def count(
        self,
        source: ImageLike | Iterable[ImageLike],
        threshold: Threshold = None,
        *,
        tile: int | None = None,
        every: int = 1,
        track: bool = False,
    ) -> pd.DataFrame:
        """Count the objects of each class in each image or frame, zeros included.

        Args:
            source: An image, a finite iterable of images, or a video's path.
            threshold: As in `__call__`.
            tile: As in `__call__`.
            every: As in `stream`.
            track: Add `unique_count`, the number of distinct objects up to each frame.

        Returns:
            A table of `image_id, label, count`, where `image_id` is an image's path, or else its index. For
            a video, `frame` and `seconds` replace `image_id`.
        """
        if is_camera_index(source):
            raise WsodError("a camera has no last frame. Read `counts` from each result of `stream`.")
        table = CountTable(self.classes)
        for result in self.stream(source, threshold, tile=tile, every=every, track=track):
            keys: dict[str, object] = {"frame": result.frame, "seconds": result.seconds}
            if result.seconds is None:
                keys = {
                    "image_id": str(
                        result.image if isinstance(result.image, str | PathLike) else result.frame
                    )
                }
            table.add_image(keys, result.counts, result.unique_counts)
        return table.to_dataframe()

    def to_supervision(self, detections: pd.DataFrame) -> "supervision.Detections":
        """Convert the table `detections` of one image or frame to supervision's, with any track ids."""
        return convert_to_supervision(detections, self.classes)

    def detect_batch(
        self, images: Sequence[LazyImage], tile: int | None = None, parallel_tiles: bool = False
    ) -> list[Boxes]:
        """Return the detections of each image, at any score.

        Args:
            images: The images. Those that need no tiles form one batch.
            tile: As in `__call__`.
            parallel_tiles: Whether to process the tiles in threads, for a caller that uses none itself.
        """
        plans = [plan_tiles(image.size, tile, self.tile) for image in images]
        untiled_images = [image for image, plan in zip(images, plans, strict=True) if plan is None]
        untiled_detections = iter(self._detect_untiled(untiled_images))
        return [
            next(untiled_detections) if plan is None else self._detect_tiled(image, plan, parallel_tiles)
            for image, plan in zip(images, plans, strict=True)
        ]

    def detect_frames(
        self, frames: Iterable[Frame], tile: int | None = None, batch_size: int | None = None
    ) -> Generator[tuple[Frame, Boxes]]:
        """Yield each of `frames` with its detections at any score. See `stream` for `tile` and `batch_size`.

        Raises:
            UnreadableVideoError: The video is damaged, or the camera fails. Earlier frames are yielded first.
        """
        is_threaded = isinstance(frames, Sized) and len(frames) > 1
        if batch_size is None:
            batch_size = self.batch_size if is_threaded else 1
        if batch_size < 1:
            raise WsodError(f"batch_size={batch_size} is invalid: it must be at least 1.")

        def detect_frame_batch(batch: list[Frame]) -> list[tuple[Frame, Boxes]]:
            images = [to_lazy_image(image) for _, _, image in batch]
            return list(zip(batch, self.detect_batch(images, tile, not is_threaded), strict=True))

        unit = f"frames of {frames.name}" if isinstance(frames, Video) else "images"
        yield from map_batches(detect_frame_batch, frames if is_threaded else iter(frames), batch_size, unit)
        if isinstance(frames, Video | Camera):
            frames.check_complete()

    def _iter_frame_results(
        self,
        detections: Generator[tuple[Frame, Boxes]],
        thresholds: ClassThresholds,
        tracker: ObjectTracker | None,
    ) -> Generator[FrameResult]:
        with closing(detections):
            for (index, seconds, image), candidates in detections:
                boxes = select_confident_boxes(candidates, thresholds)
                table = boxes_to_dataframe(boxes)
                unique_counts = None
                if tracker:
                    table["track_id"] = tracker.assign_track_ids(boxes)
                    unique_counts = dict(tracker.unique_counts)
                yield FrameResult(
                    index, seconds, image, table, count_boxes(boxes, self.classes), unique_counts
                )

    def _detect_untiled(self, images: Sequence[LazyImage]) -> list[Boxes]:
        return [check_type(value, Boxes) for value in compute_node_values(self._runner, self._output, images)]

    def _detect_tiled(self, image: LazyImage, plan: TilePlan, parallel_tiles: bool) -> Boxes:
        pixels = image.resized(image.size)

        def crop_tile(tile: Tile) -> LazyImage:
            if tile.level == 0:
                return image
            return LazyImage(Image.fromarray(pixels[tile.y1 : tile.y2, tile.x1 : tile.x2]))

        def detect_tile_batch(batch: list[Tile]) -> list[Boxes]:
            return self._detect_untiled([crop_tile(tile) for tile in batch])

        def detect_tiles(tiles: list[Tile], unit: str) -> list[Boxes]:
            return list(
                map_batches(
                    detect_tile_batch, tiles if parallel_tiles else iter(tiles), self.batch_size, unit
                )
            )

        return detect_coarse_to_fine(plan, detect_tiles, self.class_thresholds, self._object_fraction)

    def _detect_video_as_table(
        self, video: Video, threshold: Threshold, tile: int | None, track: bool
    ) -> pd.DataFrame:
        thresholds = resolve_thresholds(threshold, self.class_thresholds)
        tracker = ObjectTracker(self.classes, video.frame_rate) if track else None
        table = DetectionTable()
        try:
            for frame, candidates in self.detect_frames(video, tile):
                boxes = select_confident_boxes(candidates, thresholds)
                track_ids = tracker.assign_track_ids(boxes) if tracker else None
                table.add_image({"frame": frame.frame_index, "seconds": frame.seconds}, boxes, track_ids)
        except UnreadableVideoError as error:
            error.found = table.to_dataframe() if table else None
            raise
        return table.to_dataframe()
