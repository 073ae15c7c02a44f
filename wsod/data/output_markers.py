"""Mark and recognize wsod's outputs, so that its predictions are never read as ground truth."""

import csv
import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path, PurePath

from wsod.data.annotations.formulas import unescape_formula

EXPORT_MARKER_FILE = ".wsod-export"  # at the root of an export
EXPORT_SOURCES_FILE = "sources.csv"  # states whether the user or the model annotated each image
EXPORT_INDEX_FILES = (EXPORT_SOURCES_FILE, "train.json", "val.json")  # they add no annotations
DRAWING_MARKER = "wsod"  # the metadata comment of an image with drawn boxes
DRAWN_SUFFIX = ".boxes.jpg"
DRAWN_VIDEO_SUFFIX = ".boxes.mp4"
QUEUE_PREFIX = re.compile(r"^q\d{4,}_")
LABEL_SUFFIXES = (".json", ".txt", ".xml")
PREDICTION_COLUMNS = {"imageid", "x1", "y1", "x2", "y2", "score"}
COCO_DESCRIPTION = "Boxes model-labelled by wsod"
RUN_ENTRIES = ("metrics.json", "report.html")
MODEL_ENTRIES = ("model.json", "backbone")
MAX_EXPORT_NAME_LENGTH = 100


def make_export_names(images: Iterable[tuple[str, str | PurePath]]) -> list[str]:
    """Return a file stem for each (id, path) in `images`, valid in any importer and unique ignoring case."""
    names = []
    use_counts = Counter[str]()
    for image_id, path in images:
        stem = _sanitize_file_name(image_id.removesuffix(PurePath(path).suffix))
        name = stem
        while use_counts[name.lower()]:
            use_counts[stem.lower()] += 1
            name = f"{stem}_{use_counts[stem.lower()]}"
        use_counts[name.lower()] += 1
        names.append(name)
    return names


def _sanitize_file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)[-MAX_EXPORT_NAME_LENGTH:]


def write_export_marker(directory: Path) -> None:
    """Mark `directory` as an export, with its label files' digests, by which later edits are detected."""
    label_files = [path for path in sorted(directory.rglob("*")) if path.suffix in LABEL_SUFFIXES]
    digests = {path.relative_to(directory).as_posix(): _compute_text_digest(path) for path in label_files}
    (directory / EXPORT_MARKER_FILE).write_text(json.dumps(digests), "utf-8")


def _compute_text_digest(path: Path) -> str:
    """Hash the text at `path`, ignoring a BOM, line endings and the amount of whitespace."""
    words = path.read_bytes().removeprefix(b"\xef\xbb\xbf").split()
    return hashlib.sha256(b" ".join(words)).hexdigest()[:16]


class ExportMarker:
    """The marker of the export in `directory`, which tells predictions from the user's annotations."""

    def __init__(self, directory: Path) -> None:
        self._digests: dict[Path, str] = {}
        self._user_annotated: set[str] = set()  # image ids and exported file stems
        with suppress(ValueError):
            digests = json.loads((directory / EXPORT_MARKER_FILE).read_bytes())
            self._digests = {directory / name: digest for name, digest in digests.items()}
        sources_path = directory / EXPORT_SOURCES_FILE
        with suppress(OSError, ValueError, KeyError), sources_path.open(encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                if row["source"] == "user":
                    self._user_annotated.add(unescape_formula(row["image_id"]))
                    self._user_annotated.add(PurePath(unescape_formula(row["file"])).stem)

    @classmethod
    def find_enclosing(cls, label_file: Path) -> "ExportMarker | None":
        """Return the marker of the innermost export that contains `label_file`, if there is one."""
        for directory in label_file.parents:
            if (directory / EXPORT_MARKER_FILE).is_file():
                return cls(directory)
        return None

    def contains_file(self, label_file: Path) -> bool:
        """Return whether the export wrote `label_file`. A marker without digests covers every file."""
        return not self._digests or label_file in self._digests

    def is_unmodified(self, label_file: Path) -> bool:
        """Return whether `label_file` still has its exported content."""
        return self._digests.get(label_file) == _compute_text_digest(label_file)

    def is_user_annotated(self, image_id: str, path: Path) -> bool:
        """Return whether the exported boxes of the image with `image_id` and `path` were the user's."""
        return image_id in self._user_annotated or path.stem in self._user_annotated


def is_output_directory(directory: Path, entries: Collection[str]) -> bool:
    """Return whether `directory`, which contains `entries`, is an export, a run, a model or an `out`."""
    if EXPORT_MARKER_FILE in entries:
        return True
    if "cache" in entries and (directory / "cache" / "files.json").exists():
        return True
    return any(all(name in entries for name in names) for names in (RUN_ENTRIES, MODEL_ENTRIES))
