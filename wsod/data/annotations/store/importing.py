"""Import the file or directory that the setting `boxes` names, in any layout that holds boxes."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wsod.artifacts.run_record import RUN_FILE
from wsod.config.schema import Config
from wsod.data.annotations.boxes import FrameRelation, compare_frame, convert_to_pixels
from wsod.data.annotations.catalog import FileCatalog, find_common_directory
from wsod.data.annotations.class_names import ClassNames, normalize_class_name
from wsod.data.annotations.readers import cvat, label_studio, table, yolo
from wsod.data.annotations.records import UNTAGGED, Dataset, ImageAnnotation, SourceStatus
from wsod.data.annotations.sources import merge_sources, read_sources, select_trusted_sources
from wsod.data.annotations.store.annotation import Annotation, ImageContent, are_boxes_equal, round_boxes
from wsod.data.annotations.store.export_log import ExportLog
from wsod.data.annotations.store.matching import ImageMatcher
from wsod.data.annotations.store.provenance import Provenance, is_unchanged
from wsod.data.annotations.store.run_store import TABLE_NAME, AnnotationStore, group_rows
from wsod.data.annotations.store.table import has_digest_column, read_annotation_rows
from wsod.data.files import list_directory
from wsod.errors import WsodError, raise_if_problems
from wsod.runtime.text import format_truncated_list, pluralize

# These formats list only annotated images. The others list every image of a task.
EXPLICIT_LAYOUTS = (table.TITLE, label_studio.TITLE)
UNCONFIRMED_EMPTY = (
    "with no box and no confirmation that it shows no object "
    f"(confirm it in `wsod review`, or with the CVAT tag {cvat.REVIEWED_TAG})"
)
UNEDITED_PREDICTIONS = "with predictions that no one has corrected"


Candidate = tuple[ImageAnnotation, Annotation]  # as parsed, and converted to the store's form
SkippedImages = defaultdict[str, list[str]]  # image ids by reason


class ImportedAnnotations(NamedTuple):
    annotations: list[Annotation]
    notes: list[str]


def import_source(
    source: Path,
    store: AnnotationStore,
    matcher: ImageMatcher,
    tags: Mapping[str, Collection[str]],
    *,
    ignored_paths: Collection[Path] = (),
    export_logs: Sequence[ExportLog] = (),
) -> ImportedAnnotations:
    """Read the annotations that a person made in `source`, each bound to the pixels that it was drawn on.

    Args:
        source: A label file or directory, or the table of an annotation store.
        store: The store that will receive the annotations.
        matcher: The run's images.
        tags: The classes that each image is tagged with, by image id.
        ignored_paths: Images of the data that the run excludes.
        export_logs: The exports that `source` may derive from.
    """
    if not source.exists():
        raise WsodError(f"boxes: {source} does not exist.")
    if source.name == TABLE_NAME and (source.parent / RUN_FILE).exists():
        return ImportedAnnotations(AnnotationStore(source.parent).read(), [])
    if source.suffix.lower() in (".csv", ".tsv", ".xlsx") and has_digest_column(source):
        return ImportedAnnotations(group_rows(read_annotation_rows(source), matcher), [])
    journal = store.read_journal() or store.read()  # older runs have no journal
    return _import_labels(source.resolve(), matcher, tags, ignored_paths, journal, export_logs)


def _import_labels(
    source: Path,
    matcher: ImageMatcher,
    tags: Mapping[str, Collection[str]],
    ignored_paths: Collection[Path],
    journal: Sequence[Annotation],
    export_logs: Sequence[ExportLog],
) -> ImportedAnnotations:
    if source.is_file():  # a file cannot derive from a later export
        export_logs = [log for log in export_logs if log.time <= source.stat().st_mtime + 1] or export_logs
    provenance = Provenance(str(source), journal, export_logs)
    dataset, recorded_images = _read_dataset(source, matcher, ignored_paths, provenance)
    class_names = ClassNames({label for image_tags in tags.values() for label in image_tags})
    skipped: SkippedImages = defaultdict(list)
    candidates = _convert_dataset(dataset, recorded_images, matcher, class_names, provenance, skipped)
    raise_if_problems([f"boxes: {problem}" for problem in (*dataset.problems, *dataset.bad_images)])
    annotations = _select_reviewed(candidates, dataset.layout, matcher, tags, provenance, skipped)
    notes = [
        f"boxes: {pluralize(len(image_ids), 'image')} left out, {reason}: {format_truncated_list(image_ids)}."
        for reason, image_ids in skipped.items()
    ]
    if not annotations:
        raise WsodError("\n  ".join([f"boxes: {source} has no image that a person has annotated.", *notes]))
    return ImportedAnnotations(annotations, [*notes, *(f"boxes: {warning}" for warning in dataset.warnings)])


def _convert_dataset(
    dataset: Dataset,
    recorded_images: Mapping[Path, Annotation],
    matcher: ImageMatcher,
    class_names: ClassNames,
    provenance: Provenance,
    skipped: SkippedImages,
) -> list[Candidate]:
    """Convert each image's labels to pixel boxes that are bound to the image's content.

    Args:
        dataset: The parsed labels. It also collects the errors.
        recorded_images: The logged image for each placeholder path.
        matcher: The run's images.
        class_names: The run's classes.
        provenance: The history of the imported file.
        skipped: Collects the images that cannot be converted.
    """
    candidates = []
    for labels in dataset.annotations.values():
        recorded = recorded_images.get(labels.path)
        image_id, content = _identify_image(labels, recorded, matcher)
        if content is None:
            skipped["not in the run"].append(image_id)
            continue
        if reason := _get_exclusion_reason(labels):
            skipped[reason].append(image_id)
            continue
        with dataset.collect_errors(f"{provenance.source}, {image_id}"):
            class_names.validate(labels.boxes)
            labels.boxes = class_names.normalize(labels.boxes)
            if not recorded and (dataset.layout != table.TITLE or labels.annotated_at):
                content = provenance.get_exported_content(image_id) or content
            content = _find_previous_content(labels, provenance.get_previous_imports(image_id)) or content
            relation = compare_frame(labels.boxes, labels.coordinate_frame, content.size)
            if relation is FrameRelation.MISMATCHED:
                skipped["annotated at another aspect ratio"].append(image_id)
                continue
            boxes = round_boxes(convert_to_pixels(labels.boxes, labels.coordinate_frame, content.size))
            edit_time = _get_edit_time(labels, dataset)
            candidates.append((labels, Annotation(image_id, content, boxes, provenance.source, edit_time)))
    return candidates


def _identify_image(
    labels: ImageAnnotation, recorded: Annotation | None, matcher: ImageMatcher
) -> tuple[str, ImageContent | None]:
    if recorded:
        return recorded.image_id, recorded.content
    image = matcher.by_path.get(labels.path)
    if image:
        return image.image_id, ImageContent.from_record(image)
    return labels.image_id, None


def _get_edit_time(labels: ImageAnnotation, dataset: Dataset) -> float:
    label_file = labels.label_file or dataset.files[0]
    edit_time = labels.annotated_at or label_file.stat().st_mtime
    return round(min(edit_time, time.time()), 6)


def _select_reviewed(
    candidates: Sequence[Candidate],
    layout: str,
    matcher: ImageMatcher,
    tags: Mapping[str, Collection[str]],
    provenance: Provenance,
    skipped: SkippedImages,
) -> list[Annotation]:
    """Select the annotations that a person made or confirmed.

    Args:
        candidates: The converted annotations.
        layout: The title of the imported format.
        matcher: The run's images.
        tags: The classes that each image is tagged with, by image id.
        provenance: The history of the imported file.
        skipped: Collects the images that are not selected.
    """
    has_predictions = any(labels.boxes and labels.is_prediction for labels, _ in candidates)
    annotations = []
    for labels, annotation in candidates:
        image = matcher.match(annotation)
        is_tagged = bool(image and tags.get(image.image_id))
        reason = _get_unreviewed_reason(labels, annotation, layout, provenance, is_tagged, has_predictions)
        if not reason:
            annotations.append(provenance.correct_timestamp(annotation))
        elif known_version := provenance.find_known_version(annotation):
            annotations.append(known_version)
        else:
            skipped[reason].append(annotation.image_id)
    return annotations


def _read_dataset(
    source: Path, matcher: ImageMatcher, ignored_paths: Collection[Path], provenance: Provenance
) -> tuple[Dataset, dict[Path, Annotation]]:
    """Parse the imported labels.

    Args:
        source: A label file or directory.
        matcher: The run's images.
        ignored_paths: Images of the data that the run excludes.
        provenance: The logged names of images, which get placeholder paths.

    Returns:
        The labels, and the logged image for each placeholder path.
    """
    images = [*matcher.by_path, *ignored_paths]
    root = find_common_directory(images)
    recorded_images: dict[Path, Annotation] = {}

    def assign_placeholders(records: Mapping[str, Annotation]) -> dict[str, Path]:
        paths = {}
        for name, record in records.items():
            digest = record.content.digest if record.content else ""
            paths[name] = root / ".recorded" / digest / record.image_id.lstrip("./")
            recorded_images[paths[name]] = record
        return paths

    files = []
    if source.suffix.lower() in yolo.YAML_SUFFIXES:
        files = list_directory(source.parent).other_files
    elif source.is_dir():
        files = list_directory(source).other_files
    neighbors = [path for path in (*source.parent.iterdir(), *files) if not path.is_dir()]
    catalog = FileCatalog(
        root,
        images,
        files if source.is_dir() else [source],
        neighbors,
        run_ids={image.image_id: path for path, image in matcher.by_path.items()},
        export_names=assign_placeholders(provenance.by_export_name),
        previous_ids=assign_placeholders(provenance.by_previous_id),
    )
    sources = read_sources(catalog, Config())
    selected = select_trusted_sources(sources)
    if not selected:
        unread = [
            other for other in sources if other.status in (SourceStatus.PREDICTED, SourceStatus.UNRELATED)
        ]
        reasons = [problem for other in unread for problem in other.problems]
        raise WsodError(
            "\n  ".join([f"boxes: {source} holds no boxes that wsod can train on.", *reasons[:5]])
        )
    return merge_sources(selected), recorded_images


def _find_previous_content(
    labels: ImageAnnotation, previous_imports: Sequence[Annotation]
) -> ImageContent | None:
    """Return the image content of the first of `previous_imports` whose boxes equal those of `labels`."""
    for previous in previous_imports:
        if previous.content and (previous.boxes or previous.image_id == labels.image_id):
            with suppress(WsodError):  # the boxes do not fit that image
                boxes = convert_to_pixels(labels.boxes, labels.coordinate_frame, previous.content.size)
                if are_boxes_equal(boxes, previous.boxes):
                    return previous.content
    return None


def _get_exclusion_reason(labels: ImageAnnotation) -> str | None:
    if labels.has_unlabeled_object:
        return "with a box that has no class"
    if labels.split == UNTAGGED:
        return "with no annotation"
    tags_without_boxes = labels.tags.keys() - {box.label for box in labels.boxes}
    if any(normalize_class_name(label) not in Config().reader.no_object for label in tags_without_boxes):
        return "with a tag that has no box"
    return None


def _get_unreviewed_reason(
    labels: ImageAnnotation,
    annotation: Annotation,
    layout: str,
    provenance: Provenance,
    is_tagged: bool,
    has_predictions: bool,
) -> str | None:
    """Return why there is no evidence that a person made an annotation, or None if there is.

    Args:
        labels: The image's labels, as parsed.
        annotation: The same labels, in the store's form.
        layout: The title of the imported format.
        provenance: The history of the imported file.
        is_tagged: Whether the run's data tags the image with a class.
        has_predictions: Whether any image in the file has uncorrected predictions.
    """
    if labels.is_reviewed:
        return None
    if layout in EXPLICIT_LAYOUTS:
        return UNEDITED_PREDICTIONS if labels.is_prediction else None
    exported = provenance.get_exported_predictions(annotation)
    is_unedited = any(is_unchanged(annotation, predictions) for predictions in exported)
    if annotation.boxes:
        # CVAT marks an accepted box like a prediction, so only the export log reveals a deletion.
        is_edited = bool(exported) and layout == cvat.TITLE and not is_unedited
        return UNEDITED_PREDICTIONS if is_unedited or (labels.is_prediction and not is_edited) else None
    if labels.tags:  # a tag such as `empty`
        return None
    if layout == cvat.TITLE:  # had the predictions not been uploaded, every image would look cleared
        is_cleared = bool(exported) and not is_unedited and has_predictions
        return None if is_cleared and not is_tagged else UNCONFIRMED_EMPTY
    return UNCONFIRMED_EMPTY if is_tagged or is_unedited or labels.is_prediction else None
