"""Export a finished run in any format."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from wsod.data.annotations.labeled_images import LabeledImage
from wsod.data.annotations.predictions.proposal_files import make_pickle_indexes, write_proposal_pickle
from wsod.data.output_files import (
    atomic_export_directory,
    check_directory_empty,
    check_replaceable,
    write_tracked_file,
)
from wsod.errors import WsodError, raise_if_problems, suggest_closest
from wsod.evaluation.test_annotations import DEFAULT_SAMPLE_SIZE, TestAnnotations
from wsod.export.export_selection import find_incomplete_images, get_private_image_ids
from wsod.export.omissions import OMITTED_IMAGES_FILE
from wsod.export.onnx.options import OnnxOptions, Precision
from wsod.export.voc_results import write_voc_results
from wsod.export.writers import DATASET_WRITERS, TRAINING_FORMATS, write_dataset
from wsod.graph.finished_run import Run
from wsod.review.corrections import Corrections
from wsod.review.queue import read_review_queue
from wsod.review.run_labels import collect_labeled_images, list_failed_classes
from wsod.runtime.progress import log, track_progress
from wsod.runtime.shell import format_command
from wsod.runtime.text import format_truncated_list, pluralize

MAX_IMAGES_LOGGED = 10
EXPORT_FORMATS = (*DATASET_WRITERS, "voc-results", "proposals-pkl", "onnx")


def export_run(
    run: Run,
    export_format: str,
    to: str | PathLike[str],
    table: str = "p2",
    *,
    threshold: float | None = None,
    queue: int | None = None,
    keep_failed: bool = False,
    force: bool = False,
    include_private: bool = False,
    test: bool = False,
    imgsz: int | str | None = None,
    batch: int = 1,
    precision: Precision = "float32",
    check: bool = True,
) -> Path:
    """Export a run's labelled images, detections, proposals or model.

    Args:
        run: The finished run.
        export_format: The export format.
        to: The output directory, or the output file of `onnx`.
        table: The proposals that `proposals-pkl` writes.
        threshold: The minimum score of a prediction, or None for the model's threshold of each class.
        queue: Export only this many images from the review queue or the test sample, and the annotated ones.
        keep_failed: Keep the predictions of classes whose verdict is `failed`.
        force: Replace output files that wsod did not write.
        include_private: Also export the images that the data marks as private.
        test: Export the random sample of test images for annotation, without the model's boxes.
        imgsz: For `onnx`, a fixed input size in pixels: N, "WIDTHxHEIGHT", or "auto" for that of training.
        batch: The batch size of the fixed input.
        precision: For `onnx`, the number format of the backbone.
        check: For `onnx`, refuse a model whose detections disagree with the run's.

    Returns:
        `to`, as a path.

    Raises:
        WsodError: An option is invalid for the format or the run, or `to` holds the user's files.
    """
    to = Path(to)
    onnx_options = OnnxOptions(imgsz, batch, precision, check)
    if export_format not in EXPORT_FORMATS:
        raise WsodError(
            f"--format {export_format} is unknown. {suggest_closest(export_format, EXPORT_FORMATS)}"
        )
    if export_format not in DATASET_WRITERS and (queue or test):
        option = "--test" if test else "--queue"
        raise WsodError(f"{option} is for the formats that hold images: {', '.join(DATASET_WRITERS)}.")
    if export_format != "onnx" and onnx_options != OnnxOptions():
        raise WsodError("--imgsz, --batch, --precision and --no-check are for --format onnx.")
    if test and threshold is not None:
        raise WsodError("--test exports no predictions, so it takes no --threshold.")

    if test:
        _export_test_sample(run, export_format, to, queue or DEFAULT_SAMPLE_SIZE, include_private)
    elif export_format == "proposals-pkl":
        _export_proposals(run, table, to, threshold or 0, force)
    elif export_format == "onnx":
        _export_model(run, to, threshold, force, onnx_options)
    elif export_format == "voc-results":
        _export_detections(run, to, threshold or 0)
    else:
        _export_dataset(run, export_format, to, threshold, queue, keep_failed, include_private)
    return to


def _export_dataset(
    run: Run,
    export_format: str,
    to: Path,
    threshold: float | None,
    queue: int | None,
    keep_failed: bool,
    include_private: bool,
) -> None:
    check_directory_empty(to)
    corrections = Corrections(run)
    for warning in corrections.get_warnings():
        log.warning(warning)
    failed_classes = [] if keep_failed else list_failed_classes(run)
    if failed_classes:
        log.info(
            f"The predictions for {', '.join(failed_classes)} are left out, since their verdict is "
            "'failed'. Annotate a few images with `wsod review`, or keep the predictions with --keep-failed."
        )
    images = collect_labeled_images(run, threshold, failed_classes)
    if not include_private:
        private_ids = _report_private_images(run)
        images = [image for image in images if image.image_id not in private_ids]
    omitted = {}
    if queue:
        images = _select_queued_images(run, images, queue)
    elif export_format in TRAINING_FORMATS:
        omitted = find_incomplete_images(run, images)
        images = [image for image in images if image.image_id not in omitted]
    omissions = [f"{image_id} ({reason})" for image_id, reason in omitted.items()]
    if omissions:
        log.warning(
            f"Left out {pluralize(len(omissions), 'image')} in which "
            "an object could be learned as background: "
            f"{format_truncated_list(omissions, MAX_IMAGES_LOGGED)}. "
            "Export as cvat or label-studio to annotate them."
        )
    if not images:
        raise WsodError(f"no image is left to export as {export_format}.")
    _validate_images(run, images)
    with atomic_export_directory(to) as directory:
        summary = write_dataset(
            export_format, track_progress(images, "images", quiet_if_quick=True), run.classes, directory
        )
        if omissions:
            (directory / OMITTED_IMAGES_FILE).write_text("".join(f"{line}\n" for line in omissions), "utf-8")
        corrections.record_export(export_format, images)
    log.info(f"wrote {summary} to {to}")
    if omissions:
        log.info(f"{OMITTED_IMAGES_FILE} lists the images that were left out.")
    if annotated_count := sum(image.source == "user" for image in images):
        log.info(f"{annotated_count:,} of the images have your boxes, and sources.csv names them.")


def _export_test_sample(run: Run, export_format: str, to: Path, count: int, include_private: bool) -> None:
    check_directory_empty(to)
    annotations = TestAnnotations(run)
    for warning in annotations.get_warnings():
        log.warning(warning)
    images = annotations.collect_images(count, () if include_private else _report_private_images(run))
    if not images:
        raise WsodError("every test image is private. --include-private exports them.")
    _validate_images(run, images)
    with atomic_export_directory(to) as directory:
        summary = write_dataset(
            export_format, track_progress(images, "images", quiet_if_quick=True), run.classes, directory
        )
        annotations.record_export(export_format, images)
    log.info(f"wrote {summary} to {to}")
    log.info(
        "These are a random sample of the test images, without the model's boxes. Annotate them in order, "
        f"skip none, and score them with `wsod evaluate {format_command([str(run.directory)])} --boxes FILE`."
    )


def _report_private_images(run: Run) -> set[str]:
    """Log that the private images of `run` are left out, and return their ids."""
    private_ids = get_private_image_ids(run)
    if private_ids:
        log.info(
            f"Left out {pluralize(len(private_ids), 'image')} that the data marks as private: "
            f"{format_truncated_list(sorted(private_ids), MAX_IMAGES_LOGGED)}. "
            "--include-private exports them."
        )
    return private_ids


def _select_queued_images(run: Run, images: list[LabeledImage], count: int) -> list[LabeledImage]:
    """Return the first `count` of `images` in the queue of `run`, then all the annotated ones."""
    unannotated = {image.image_id: image for image in images if image.source == "model"}
    queued = [unannotated[image_id] for image_id in read_review_queue(run) if image_id in unannotated]
    selected = queued[:count] + [image for image in images if image.source == "user"]
    digits = max(4, len(str(len(selected))))  # CVAT and file browsers sort by name
    return [replace(image, name=f"q{rank:0{digits}}_{image.name}") for rank, image in enumerate(selected, 1)]


def _validate_images(run: Run, images: list[LabeledImage]) -> None:
    problems = [
        f"corrections.csv: '{label}' is not a class of the run. {suggest_closest(label, run.classes)}"
        for label in sorted({box.label for image in images for box in image.boxes} - set(run.classes))
    ]
    for image in track_progress(images, "images checked", quiet_if_quick=True):
        try:
            run.open_image(image.image_id)
        except WsodError as problem:
            problems.append(str(problem))
    raise_if_problems(problems, max_shown=5)


def _export_model(run: Run, to: Path, threshold: float | None, force: bool, options: OnnxOptions) -> None:
    from wsod.export.onnx.export import export_onnx

    check_replaceable([to], force)
    with write_tracked_file(to) as temp_path:
        export_onnx(run, temp_path, threshold, options)
    log.info(f"wrote {to}")


def _export_detections(run: Run, to: Path, min_score: float) -> None:
    detections = run.table("detections")
    detections = detections[detections["score"] >= min_score]
    with atomic_export_directory(to) as directory:
        write_voc_results(detections, run.classes, run.config["test_split"] or "test", directory)
    log.info(f"wrote {len(detections):,} detections to {to}")


def _export_proposals(run: Run, table: str, to: Path, min_score: float, force: bool) -> None:
    tables = [name for name, output_type in run.output_types.items() if output_type == "proposals"]
    if table not in tables:
        raise WsodError(f"--table: the run has no proposals '{table}'. {suggest_closest(table, tables)}")
    indexes = make_pickle_indexes(list(run.images["image_id"]))
    files = {
        to.with_stem(f"{to.stem}_{split}") if to.suffix == ".pkl" else to / f"{split}.pkl": list(image_ids)
        for split, image_ids in run.images.groupby("split")["image_id"]
    }
    check_replaceable(files, force)
    for path, image_ids in files.items():
        proposals = {}
        for image_id in track_progress(image_ids, "images", quiet_if_quick=True):
            boxes = run.stored(table, image_id)
            proposals[image_id] = boxes[boxes.scores >= min_score]
        with write_tracked_file(path) as temp_path:
            write_proposal_pickle(proposals, indexes, temp_path)
        log.info(f"wrote {table} of {len(image_ids):,} images to {path}")
