"""Read the keywords that image managers write: embedded or sidecar XMP, IPTC, and Windows tags."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from PIL import ExifTags, IptcImagePlugin

from wsod.config.reader import ReaderSettings
from wsod.data.annotations.catalog import FileCatalog, normalize_name
from wsod.data.annotations.records import UNTAGGED, Dataset
from wsod.data.files import wrap_read_errors
from wsod.data.images.decoding import UnreadableImageError, open_image
from wsod.errors import WsodError, suggest_closest
from wsod.runtime.progress import track_progress
from wsod.runtime.text import format_quoted_list

TITLE = "image keywords"
IPTC_KEYWORDS = (2, 25)
XMP_LIST_SEPARATORS = {"subject": None, "hierarchicalSubject": "|", "TagsList": "/", "LastKeywordXMP": "/"}
# Parent keywords whose children are not object classes.
METADATA_GROUP_PATTERN = re.compile(
    r"darktable|_digikam.*|places?|locations?|where|when|sites?|stations?|cameras?|events?|dates?|years?"
    r"|individuals?|counts?|number.*|sex|age|behaviou?r|photographer|status|workflow|projects?|quality|weather"
    r"|people|persons?|personen|personnes|personas|faces|who|family members|friends|orte|lieux|albums?"
)
PEOPLE_GROUP = "People"
PERSON_FIELDS = ("PersonInImage", "PersonDisplayName")  # IPTC's and Windows'
COPYRIGHT_NOTICE_PATTERN = re.compile(r"©|\(c\)|copyright\b", re.IGNORECASE)

Keyword = list[str]  # a path in the keyword hierarchy, root first


def read_keywords(catalog: FileCatalog, images: Sequence[Path], settings: ReaderSettings) -> Dataset | None:
    """Read keywords as tags. An image without keywords is untagged.

    Args:
        catalog: The dataset's files. A sidecar's keywords replace the embedded ones.
        images: The images to read.
        settings: The `reader` settings, whose `tag_column` selects the keywords under one parent.

    Returns:
        The tags, or None if there are neither tags nor errors.
    """
    dataset = Dataset(TITLE)
    sidecars = {normalize_name(str(path)): path for path in catalog.find_unclaimed_files(".xmp")}
    groups: set[str] = set()
    for image in track_progress(images, "images read for keywords", quiet_if_quick=True):
        keywords = _read_image_keywords(image, sidecars, catalog, dataset)
        groups.update(parent for keyword in keywords for parent in keyword[:-1])
        tags = _select_tags(keywords, settings.tag_column)
        annotation = catalog.get_or_add_image(dataset, image, None if tags else UNTAGGED)
        for tag in tags:
            annotation.ensure_tag(tag)
    if settings.tag_column and groups and not dataset.get_class_names():
        hint = suggest_closest(settings.tag_column, groups)
        raise WsodError(f"reader.tag_column: no keyword has the parent '{settings.tag_column}'. {hint}")
    metadata_groups = sorted(filter(_is_metadata_group, groups))
    if metadata_groups and not settings.tag_column:
        dataset.notes.append(
            f"Keywords under {format_quoted_list(metadata_groups)} are ignored (reader.tag_column)."
        )
    if not settings.classes:
        _drop_credits(dataset)
    return dataset if dataset.get_class_names() or dataset.problems else None


def _read_image_keywords(
    image: Path, sidecars: dict[str, Path], catalog: FileCatalog, dataset: Dataset
) -> list[Keyword]:
    sidecar_names = (normalize_name(f"{image}.xmp"), normalize_name(f"{str(image).rpartition('.')[0]}.xmp"))
    image_sidecars = [sidecars[name] for name in sidecar_names if name in sidecars]
    dataset.files += image_sidecars
    keywords: list[Keyword] = []
    with dataset.collect_errors(image):
        for sidecar in image_sidecars:
            keywords = keywords or catalog.parse_cached(sidecar, _read_sidecar_keywords)
        keywords = keywords or catalog.parse_cached(image, _read_embedded_keywords)
    return list(map(_split_group, keywords))


def _select_tags(keywords: list[Keyword], group: str | None) -> list[str]:
    """Return the leaves of the `keywords` under `group` or, without one, under no metadata group."""
    if group:
        return [
            keyword[-1] for keyword in keywords if normalize_name(group) in map(normalize_name, keyword[:-1])
        ]
    metadata_groups = {
        parent for keyword in keywords for parent in keyword[:-1] if _is_metadata_group(parent)
    }
    return [keyword[-1] for keyword in keywords if metadata_groups.isdisjoint(keyword)]


def _is_metadata_group(name: str) -> bool:
    return bool(METADATA_GROUP_PATTERN.fullmatch(name.lower()))


def _split_group(keyword: Keyword) -> Keyword:
    """Split a flat `keyword` such as `People/Ann`, as Windows and IPTC store a hierarchy."""
    parts = re.split(r"\s*[/|]\s*", keyword[0])
    return parts if len(keyword) == 1 and _is_metadata_group(parts[0]) and all(parts) else keyword


def _drop_credits(dataset: Dataset) -> None:
    """Drop copyright notices from `dataset`, and keywords on every image, which name an album or owner."""
    annotations = list(dataset.annotations.values())
    classes = dataset.get_class_names()
    credits = classes.intersection(*(annotation.tags for annotation in annotations))
    credits |= set(filter(COPYRIGHT_NOTICE_PATTERN.match, classes))
    if credits and credits != classes:
        dataset.notes.append(
            f"Ignored, as on every image or a copyright notice: {format_quoted_list(sorted(credits))}."
        )
        for annotation in annotations:
            annotation.tags = {label: None for label in annotation.tags if label not in credits}
            annotation.split = annotation.split if annotation.tags else UNTAGGED


def _read_sidecar_keywords(path: Path) -> list[Keyword]:
    with wrap_read_errors(path, "XMP"):
        return _parse_xmp_keywords(path.read_bytes().lstrip())


def _read_embedded_keywords(path: Path) -> list[Keyword]:
    with suppress(UnreadableImageError), open_image(path) as image:  # image validation reports the error
        packet = image.info.get("xmp") or b""
        if isinstance(packet, str):
            packet = packet.encode()
        with suppress(ElementTree.ParseError):
            if keywords := _parse_xmp_keywords(packet.strip(b"\0 \n")):
                return keywords
        if image.format not in ("JPEG", "MPO", "TIFF"):
            return []
        records = (IptcImagePlugin.getiptcinfo(image) or {}).get(IPTC_KEYWORDS) or []  # type: ignore[arg-type]
        iptc_words = list(map(_decode_iptc_record, [records] if isinstance(records, bytes) else records))
        windows_tags = bytes(image.getexif().get(ExifTags.Base.XPKeywords, b"")).decode(
            "utf-16-le", "replace"
        )
        words = iptc_words or windows_tags.rstrip("\0").split(";")
        return [[word.strip()] for word in words if word.strip()]
    return []


def _decode_iptc_record(record: bytes) -> str:
    """Decode `record`: newer tools write UTF-8, and IPTC's default is Latin-1."""
    try:
        return record.decode()
    except UnicodeDecodeError:
        return record.decode("latin-1")


def _parse_xmp_keywords(packet: bytes) -> list[Keyword]:
    """Return the leaf keywords in the XMP `packet`. Its flat list repeats parents, which are not tags."""
    if not packet:
        return []
    flat_keywords = []
    nested_keywords = []
    person_names = set()
    for element in ElementTree.fromstring(packet).iter():
        person_names.update(_read_person_names(element))
        name = _strip_namespace(element.tag)
        if name not in XMP_LIST_SEPARATORS:
            continue
        texts = _read_texts(element)
        separator = XMP_LIST_SEPARATORS[name]
        if separator:
            nested_keywords += [
                [part.strip() for part in text.split(separator) if part.strip()] for text in texts
            ]
        else:
            flat_keywords += texts
    parents = {part for keyword in nested_keywords for part in keyword[:-1]}
    nested_parts = {part for keyword in nested_keywords for part in keyword}
    leaves = [keyword for keyword in nested_keywords if keyword and keyword[-1] not in parents]
    keywords = leaves + [text.split("|") for text in flat_keywords if text not in nested_parts]
    return [[PEOPLE_GROUP, *keyword] if keyword[-1] in person_names else keyword for keyword in keywords]


def _strip_namespace(name: str) -> str:
    return name.rpartition("}")[2]


def _read_texts(element: ElementTree.Element) -> list[str]:
    return [text.strip() for text in element.itertext() if text.strip()]


def _read_person_names(element: ElementTree.Element) -> list[str]:
    """Return the names in the face regions of `element`, which image managers copy into the keywords."""
    # RDF allows a property as either an attribute or a child element.
    fields = {_strip_namespace(name): [value] for name, value in element.attrib.items()}
    for child in element:
        name = _strip_namespace(child.tag)
        if name in ("Type", "Name", *PERSON_FIELDS):
            fields[name] = _read_texts(child)
    face_names = fields.get("Name", []) if fields.get("Type") == ["Face"] else []
    return face_names + [name for field in PERSON_FIELDS for name in fields.get(field, [])]
