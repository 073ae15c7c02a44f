"""Detect objects in files or from a camera, and write the results: `wsod predict`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from wsod.data.annotations.dataframes import check_table_path, stack_detections, write_dataframe
from wsod.data.annotations.labeled_images import LabeledImage, to_labeled_boxes
from wsod.data.annotations.predictions.proposal_files import make_pickle_indexes, write_proposal_pickle
from wsod.data.annotations.thresholds import resolve_thresholds
from wsod.data.files import find_files, find_images
from wsod.data.images.camera import Camera
from wsod.data.images.unread_content import describe_unread_content
from wsod.data.images.video import is_video
from wsod.data.interrupted_exports import is_unchanged_partial_export, mark_interrupted, remove_partial_export
from wsod.data.output_files import atomic_export_directory, check_directory_empty, check_replaceable
from wsod.data.output_markers import DRAWN_SUFFIX, DRAWN_VIDEO_SUFFIX, make_export_names
from wsod.errors import WsodError, raise_if_problems
from wsod.export.omissions import OMITTED_IMAGES_FILE, find_omission_reason
from wsod.export.voc_results import write_voc_results
from wsod.export.writers import DATASET_WRITERS, TRAINING_FORMATS, write_dataset
from wsod.inference.prediction_pass import PredictionPass
from wsod.inference.predictor import Detector
from wsod.inference.results import CountTable, DetectionTable
from wsod.runtime.devices import Device
from wsod.runtime.memory import keep_freed_memory, suspend_garbage_collection
from wsod.runtime.progress import log
from wsod.runtime.text import format_truncated_list, pluralize


def predict_files(
    model_dir: Path,
    sources: Sequence[Path],
    to: Path | None,
    draw: Path | None,
    threshold: float | None = None,
    device: Device = "auto",
    *,
    export_format: str | None = None,
    tile: int | None = None,
    every: int = 1,
    force: bool = False,
    keep_failed: bool = False,
    counts: Path | None = None,
    track: bool = False,
    camera: int | None = None,
) -> None:
    """Detect objects in images, videos or a camera's frames, and write the results.

    Args:
        model_dir: A run's model directory.
        sources: Image files, video files and directories of them.
        to: The output table, or with `export_format`, the output directory.
        draw: The directory for copies with the boxes drawn.
        threshold: The minimum score of all classes, or None for the model's threshold of each.
        device: The device that runs the model.
        export_format: The export format, or None for a table.
        tile: The side of the finest tiles in pixels, 0 for no tiles, or None for the model's default.
        every: One video frame in this many is processed.
        force: Replace output files that wsod did not write.
        keep_failed: Keep the predictions of classes whose verdict is `failed` in an exported dataset.
        counts: The output table with the count of each class in each image and frame.
        track: Assign track ids in videos, and count the unique objects.
        camera: The index of a camera, which is read until an interrupt. `sources` must then be empty.
    """
    if (camera is None) == (not sources):
        raise WsodError("name either images and videos, or a camera with --camera INDEX.")
    camera_source = None if camera is None else Camera(camera, every)
    files = index_media_files(sources) if sources else {}
    suffixes = {name: DRAWN_VIDEO_SUFFIX if is_video(path) else DRAWN_SUFFIX for name, path in files.items()}
    if camera_source:
        suffixes[camera_source.name] = DRAWN_VIDEO_SUFFIX
    if track and DRAWN_VIDEO_SUFFIX not in suffixes.values():
        raise WsodError("--track needs a video or --camera, and the inputs are all images.")
    drawings = {name: draw / f"{name}{suffix}" for name, suffix in suffixes.items()} if draw else {}
    _check_targets(sources, to, export_format, counts, drawings.values(), force)
    for directory in filter(None, (to and to.parent, counts and counts.parent, draw)):
        directory.mkdir(parents=True, exist_ok=True)
    with suspend_garbage_collection():
        detector = Detector.load(model_dir, device)
    keep_freed_memory()
    for warning in describe_unread_content(files.values()):
        log.warning(warning)

    thresholds = resolve_thresholds(threshold, detector.class_thresholds)
    count_table = CountTable(detector.classes) if counts else None
    predictions = PredictionPass(
        detector, files, camera_source, drawings, thresholds, tile, every, track, count_table
    )
    with predictions.interrupt.handle_signals():
        if to and export_format:
            _write_export(predictions, export_format, to, keep_failed)
        elif to:
            _write_table(predictions, to)
        else:
            box_count = sum(len(prediction.boxes) for prediction in predictions)
            log.info(f"drew {box_count:,} boxes in {draw}" if draw else f"detected {box_count:,} objects")
        if counts and count_table:
            write_dataframe(count_table.to_dataframe(), counts)
            log.info(f"wrote the counts of {len(count_table):,} images to {counts}")
    raise_if_problems(sorted(predictions.problems))


def index_media_files(sources: Sequence[Path]) -> dict[str, Path]:
    """Return the images and videos in `sources`, each by its path below their common directory."""
    raise_if_problems([_describe_missing_source(source) for source in sources if not source.exists()])
    sources = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100 (links keep their names)
    root = os.path.commonpath([source if source.is_dir() else source.parent for source in sources])
    paths = [path for source in sources for path in (_find_media(source) if source.is_dir() else [source])]
    if not paths:
        raise WsodError(f"{', '.join(map(str, sources))}: no image or video found.")
    return {path.relative_to(root).as_posix(): path for path in paths}


def _describe_missing_source(source: Path) -> str:
    hint = f" To read a camera, use --camera {source}." if str(source).isdecimal() else ""
    return f"{source} does not exist.{hint}"


def _find_media(directory: Path) -> list[Path]:
    paths = [*find_images(directory), *filter(is_video, find_files(directory))]
    return [path for path in paths if not path.name.endswith((DRAWN_SUFFIX, DRAWN_VIDEO_SUFFIX))]


def _check_targets(
    sources: Sequence[Path],
    to: Path | None,
    export_format: str | None,
    counts: Path | None,
    drawings: Iterable[Path],
    force: bool,
) -> None:
    targets = list(drawings)
    if counts:
        check_table_path(counts)
        if to and counts.resolve().is_relative_to(to.resolve()):
            raise WsodError(f"--counts {counts} must be a separate file, outside --to {to}.")
        targets.append(counts)
    if to and export_format:
        holds_sources = any(source.resolve().is_relative_to(to.resolve()) for source in sources)
        if holds_sources or not is_unchanged_partial_export(to):
            check_directory_empty(to)
    elif to:
        check_table_path(to)
        targets.append(to)
    elif export_format:
        raise WsodError("name an output with --to DIRECTORY.")
    elif not targets:
        raise WsodError("name an output with --to TABLE, --counts TABLE or --draw DIRECTORY.")
    check_replaceable(targets, force)


def _write_table(predictions: PredictionPass, to: Path) -> None:
    table = DetectionTable()
    for prediction in predictions:
        table.add_image(prediction.key_columns, prediction.boxes, prediction.track_ids)
    if table:
        rows = table.to_dataframe()
        write_dataframe(rows, to)
        log.info(f"wrote {len(rows):,} boxes in {len(table):,} images to {to}")


def _write_export(predictions: PredictionPass, export_format: str, to: Path, keep_failed: bool) -> None:
    remove_partial_export(to)
    with atomic_export_directory(to) as directory:
        if export_format in DATASET_WRITERS:
            images = _label_images(predictions, export_format, keep_failed, directory / OMITTED_IMAGES_FILE)
            summary = write_dataset(export_format, images, predictions.detector.classes, directory)
        else:
            summary = _write_detections(predictions, export_format, directory)
    if predictions.is_interrupted:
        mark_interrupted(to)
    log.info(f"wrote {summary} to {to}")


def _label_images(
    predictions: PredictionPass, export_format: str, keep_failed: bool, omissions_path: Path
) -> Iterator[LabeledImage]:
    """Yield the images to export, by the rules of `wsod export` for untagged images."""
    failed_classes = [] if keep_failed else predictions.detector.failed_classes
    if failed_classes:
        log.info(f"The predictions for {', '.join(failed_classes)} are left out. --keep-failed keeps them.")
    names = dict(zip(predictions.files, make_export_names(predictions.files.items()), strict=True))
    omissions = []
    exported_count = 0
    for prediction in predictions:
        boxes = to_labeled_boxes(prediction.boxes, prediction.size)
        boxes = [box for box in boxes if box.label not in failed_classes]
        name = prediction.add_frame_number(names.get(prediction.image_id, prediction.image_id))
        image = LabeledImage(prediction.image_id, name, prediction.pixels, "train", *prediction.size, boxes)
        reason = find_omission_reason(image, prediction.detected_labels, is_untagged=True)
        if reason and export_format in TRAINING_FORMATS:
            omissions.append(f"{prediction.add_frame_number(prediction.image_id)} ({reason})")
        else:
            exported_count += 1
            yield image
    if omissions:
        omissions_path.write_text("".join(f"{line}\n" for line in omissions), "utf-8")
        log.warning(
            f"Left out {pluralize(len(omissions), 'image')} in which "
            "an object could be learned as background: "
            f"{format_truncated_list(omissions)}. Export as cvat or label-studio to annotate them."
        )
    if not exported_count:
        raise_if_problems(predictions.problems or [f"no image is left to export as {export_format}."])


def _write_detections(predictions: PredictionPass, export_format: str, directory: Path) -> str:
    boxes = {item.add_frame_number(item.image_id): item.boxes for item in predictions}
    if not boxes:
        raise_if_problems(predictions.problems)
    if export_format == "proposals-pkl":
        write_proposal_pickle(boxes, make_pickle_indexes(list(boxes)), directory / "test.pkl")
    else:
        table = stack_detections([{"image_id": image_id} for image_id in boxes], list(boxes.values()))
        write_voc_results(table, predictions.detector.classes, "test", directory)
    return f"{sum(map(len, boxes.values())):,} boxes in {len(boxes):,} images"
