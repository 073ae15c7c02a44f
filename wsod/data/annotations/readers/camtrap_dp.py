"""Read Camtrap DP: a table of media, and a table of observations of single media or of events."""

from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from statistics import median_high

from wsod.config.schema import Config
from wsod.data.annotations.boxes import NORMALIZED_FRAME, parse_number, try_parse_number, xywh_to_xyxy
from wsod.data.annotations.catalog import FileCatalog, normalize_name
from wsod.data.annotations.records import (
    UNTAGGED,
    Dataset,
    ImageAnnotation,
    MissingImageError,
    make_box_annotation,
)
from wsod.data.annotations.tables.sheets import (
    SHEET_SUFFIXES,
    make_header_predicate,
    normalize_header,
    read_sheet,
)
from wsod.data.files import is_image, wrap_read_errors
from wsod.errors import WsodError
from wsod.runtime.text import format_truncated_list, pluralize

TITLE = "Camtrap DP"
PACKAGE_FILE_STEMS = ("media", "observations", "deployments", "datapackage")
BOX_FIELDS = ("bboxx", "bboxy", "bboxwidth", "bboxheight")
MISSING_VALUES = ("", "NA", "NaN", "nan")  # as the standard lists them
MIN_PROBABILITY = 0.5  # of a machine's classification
# Two observations of one species that differ in none of these fields may be of the same individuals.
IDENTITY_FIELDS = ("count", "lifestage", "sex", "behavior", "individualid", *BOX_FIELDS)

Record = dict[str, str]


def read_datasets(catalog: FileCatalog, config: Config) -> list[Dataset]:
    """Read each Camtrap DP package in `catalog`, with the class in `reader.tag_column` of `config`."""
    tag_column = normalize_header(config.reader.tag_column or "scientificName")
    package_files = filter(_is_package_file, catalog.find_unclaimed_files(*SHEET_SUFFIXES, ".json"))
    sources = []
    for directory in sorted({path.parent for path in package_files}):
        files = {
            path.stem.lower(): path
            for path in catalog.other_files
            if _is_package_file(path) and path.parent == directory
        }
        if {"media", "observations"} <= files.keys():
            source = catalog.create_source(TITLE, list(files.values()))
            source.name = catalog.get_relative_path(files["observations"])
            with source.collect_errors(directory), wrap_read_errors(directory, TITLE):
                _read_package(files, catalog, tag_column, source)
            sources.append(source)
    return sources


def _is_package_file(path: Path) -> bool:
    return path.stem.lower() in PACKAGE_FILE_STEMS


def _read_records(path: Path, id_heading: str) -> list[tuple[int, Record]]:
    """Read the numbered rows under `id_heading` in the table at `path`, without their missing values."""
    sheet = read_sheet(path, make_header_predicate(id_heading))
    records = []
    for row_number, cells in sheet.rows:
        record = dict(zip(sheet.normalized_header, cells, strict=False))
        records.append(
            (row_number, {key: cell for key, cell in record.items() if cell not in MISSING_VALUES})
        )
    return records


def _read_package(files: dict[str, Path], catalog: FileCatalog, tag_column: str, source: Dataset) -> None:
    media = _read_records(files["media"], "mediaid")
    observations = ObservationIndex(
        [record for _, record in _read_records(files["observations"], "observationid")]
    )
    media_by_image = _match_media(media, files["media"], catalog, source)
    event_count = 0
    ambiguous_ids = []
    for image, candidates in media_by_image.items():
        annotation = catalog.get_or_add_image(source, image)
        best_media = _select_best_media(candidates, annotation.image_id)
        annotation.is_private = any(map(_is_private, best_media))
        if len(best_media) > 1:
            annotation.split = UNTAGGED
            ambiguous_ids.append(annotation.image_id)
            continue
        with source.collect_errors(f"{files['observations']}, of {best_media[0]['mediaid']}"):
            records, is_media_level = observations.select_observations(best_media[0], tag_column)
            event_count += bool(records) and not is_media_level
            _add_observations(annotation, records, tag_column, is_media_level)
    if ambiguous_ids:
        source.warnings.append(
            "Several media records name the same file, "
            f"so it is untagged: {format_truncated_list(ambiguous_ids)}. "
            "Name each file by its mediaID, or put it in a directory named by its deploymentID."
        )
    if event_count:
        source.notes.append(f"Tagged with all classes of their event: {pluralize(event_count, 'image')}.")


def _match_media(
    media: list[tuple[int, Record]], path: Path, catalog: FileCatalog, source: Dataset
) -> dict[Path, list[Record]]:
    """Group the `media` records of `path` by image of `catalog`. Errors are recorded in `source`."""
    media_by_image = defaultdict(list)
    media_ids = set()
    absent_count = 0
    for row, medium in media:
        with source.collect_errors(f"{path}, row {row}"):
            if medium["mediaid"] in media_ids:
                raise WsodError(f"its mediaID {medium['mediaid']} is not unique.")
            media_ids.add(medium["mediaid"])
            if image := _find_image(medium, path.parent, catalog):
                media_by_image[image].append(medium)
            else:
                absent_count += 1
    if absent_count:
        source.notes.append(f"Skipped, as videos or not downloaded: {pluralize(absent_count, 'media file')}.")
    return media_by_image


def _find_image(medium: Record, directory: Path, catalog: FileCatalog) -> Path | None:
    location = medium.get("filepath", "")
    name = medium.get("filename", "")
    if "://" in location:
        for candidate in (f"{medium.get('deploymentid')}/{name}", medium["mediaid"], location):
            with suppress(WsodError):
                return catalog.resolve_image(candidate, directory)
        return None
    if not (is_image(location or name) or medium.get("filemediatype", "").startswith("image")):
        return None
    try:
        return catalog.resolve_image(location or f"{medium.get('deploymentid')}/{name}", directory)
    except MissingImageError:
        if _is_private(medium):  # withheld from a published package
            return None
        raise


def _is_private(medium: Record) -> bool:
    return medium.get("filepublic", "").lower() in ("false", "0")


def _select_best_media(candidates: list[Record], image_id: str) -> list[Record]:
    """Return the media records among `candidates` that best match the path `image_id`."""
    path = PurePosixPath(normalize_name(image_id))

    def rank_medium(medium: Record) -> tuple[bool, bool, bool]:
        file_path = PurePosixPath(normalize_name(medium.get("filepath", "")))
        has_path = bool(file_path.parts) and path.parts[-len(file_path.parts) :] == file_path.parts
        return (
            normalize_name(medium["mediaid"]) == path.stem,
            has_path,
            normalize_name(medium.get("deploymentid", "")) in path.parts,
        )

    best_rank = max(map(rank_medium, candidates))
    return [medium for medium in candidates if rank_medium(medium) == best_rank]


class ObservationIndex:
    """Indexes observation `records` by media id, event id and time interval."""

    def __init__(self, records: list[Record]) -> None:
        self._by_media_id: dict[str, list[Record]] = defaultdict(list)
        self._by_event_id: dict[str, list[Record]] = defaultdict(list)
        self._intervals_by_deployment: dict[str, list[tuple[datetime, datetime, Record]]] = defaultdict(list)
        for record in records:
            if "mediaid" in record and record.get("observationlevel") != "event":
                self._by_media_id[record["mediaid"]].append(record)
                continue
            self._by_event_id[_get_event_id(record)].append(record)
            if "eventstart" in record and "eventend" in record:
                start, end = (datetime.fromisoformat(record[key]) for key in ("eventstart", "eventend"))
                self._intervals_by_deployment[record["deploymentid"]].append((start, end, record))

    def select_observations(self, medium: Record, tag_column: str) -> tuple[list[Record], bool]:
        """Return the observations that label `medium`, and whether they are media-level.

        A person's come before a machine's, and media-level ones before those of the event. A person's that
        name no class in `tag_column` come only before a machine's.
        """
        levels = (
            (self._by_media_id[medium["mediaid"]], True),
            (self._find_event_observations(medium), False),
        )
        best_rank = None
        selection: tuple[list[Record], bool] = ([], False)
        for is_machine in (False, True):
            for records, is_media_level in levels:
                usable = [
                    record
                    for record in records
                    if _is_machine(record) == is_machine and _is_classified(record)
                ]
                is_definite = any(_is_definite(record, tag_column) for record in usable)
                rank = (not is_machine, is_definite, is_media_level)
                if usable and (best_rank is None or rank > best_rank):
                    best_rank = rank
                    selection = (usable, is_media_level)
        return selection

    def _find_event_observations(self, medium: Record) -> list[Record]:
        event_id = _get_event_id(medium)
        if event_id and self._by_event_id[event_id]:
            return self._by_event_id[event_id]
        intervals = self._intervals_by_deployment[medium.get("deploymentid", "")]
        if "timestamp" not in medium or not intervals:
            return []
        timestamp = datetime.fromisoformat(medium["timestamp"])
        return [record for start, end, record in intervals if start <= timestamp <= end]


def _get_event_id(record: Record) -> str:
    return record.get("eventid") or record.get("sequenceid", "")  # its name before version 1.0


def _is_machine(record: Record) -> bool:
    return record.get("classificationmethod", "").lower() == "machine"


def _get_type(record: Record) -> str:
    return record.get("observationtype", "").lower()


def _is_classified(record: Record) -> bool:
    probability = try_parse_number(record.get("classificationprobability")) if _is_machine(record) else None
    return _get_type(record) != "unclassified" and (probability is None or probability >= MIN_PROBABILITY)


def _get_label(record: Record, tag_column: str) -> str:
    return record.get(tag_column) or (_get_type(record) if _get_type(record) in ("human", "vehicle") else "")


def _is_definite(record: Record, tag_column: str) -> bool:
    return bool(_get_label(record, tag_column)) or _get_type(record) == "blank"


def _has_box(record: Record) -> bool:
    return all(field in record for field in BOX_FIELDS)


def _read_count(record: Record) -> int | None:
    if "count" in record:
        return int(parse_number("count", record["count"])) or None
    return 1 if _has_box(record) else None


def _group_by_classifier(records: list[Record], tag_column: str) -> list[list[Record]]:
    """Group `records` by person or model.

    Without `classifiedBy`, a record that repeats another's `tag_column` and attributes is a second person's.
    """
    groups = defaultdict(list)
    repeat_counts = Counter[tuple]()
    for record in records:
        identity = (_get_label(record, tag_column), *map(record.get, IDENTITY_FIELDS))
        repeat_counts[identity] += "classifiedby" not in record
        groups[record.get("classifiedby") or repeat_counts[identity]].append(record)
    return list(groups.values())


def _add_observations(
    annotation: ImageAnnotation, records: list[Record], tag_column: str, is_media_level: bool
) -> None:
    """Add each class that at least half of the classifiers report.

    Args:
        annotation: The image's annotation.
        records: The observations of the image or of its event.
        tag_column: The field that holds the class.
        is_media_level: Whether `records` describe this image, so that the median count and its boxes apply.
    """
    annotation.is_prediction = all(map(_is_machine, records))
    groups = _group_by_classifier(records, tag_column)
    voters = [group for group in groups if any(_is_definite(record, tag_column) for record in group)]
    labels = dict.fromkeys(_get_label(record, tag_column) for record in records)
    for label in filter(None, labels):
        votes = [[record for record in group if _get_label(record, tag_column) == label] for group in voters]
        votes = list(filter(None, votes))
        if 2 * len(votes) < len(voters):
            continue
        if is_media_level:
            _add_individuals(annotation, label, _select_median_vote(votes))
        else:
            annotation.add_tag(label)
    blank_count = sum(all(_get_type(record) == "blank" for record in group) for group in voters)
    deciding_records = [record for group in voters or groups for record in group]
    if any(_has_box(record) and not _is_definite(record, tag_column) for record in deciding_records):
        annotation.add_unlabeled_object()
    elif not annotation.tags and 2 * blank_count <= len(voters):
        annotation.split = UNTAGGED


def _select_median_vote(votes: list[list[Record]]) -> list[Record]:
    """Return the one of `votes` with the median count, preferring a classifier who drew boxes."""
    totals = [sum(_read_count(record) or 0 for record in vote) for vote in votes]
    median = median_high(list(filter(None, totals)) or [0])
    candidates = [vote for vote, total in zip(votes, totals, strict=True) if total == median]
    return max(candidates, key=lambda vote: any(map(_has_box, vote)))


def _add_individuals(annotation: ImageAnnotation, label: str, records: list[Record]) -> None:
    for record in records:
        count = _read_count(record)
        is_group = (count or 1) > 1
        if _has_box(record):
            corners = xywh_to_xyxy(*(parse_number(field, record[field]) for field in BOX_FIELDS))
            annotation.coordinate_frame = NORMALIZED_FRAME
            annotation.add_box(make_box_annotation(label, corners, difficult=is_group))
        if is_group or not _has_box(record):
            annotation.add_tag(label, count)
