"""Read tags from class directories, which may be nested with directories for splits, sites and dates."""

import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from wsod.config.reader import ReaderSettings
from wsod.data.annotations.catalog import DERIVED_DIRECTORY_PATTERN, FileCatalog
from wsod.data.annotations.records import Dataset
from wsod.data.dataset.splits import UNTAGGED_NAME_PATTERN, infer_split_from_directory
from wsod.errors import WsodError
from wsod.runtime.text import format_quoted_list

TITLE = "a directory for each class"
CONTAINER_NAME_PATTERN = re.compile(
    r"images?|imgs?|photos|pictures|pics|jpegimages|jpe?gs?|data|dataset|files|all|dcim", re.I
)
MONTH_NAMES = (
    "jan|feb|mar|apr|may|jun|jul|aug|sep|sept|oct|nov|dec"
    "|january|february|march|april|june|july|august|september|october|november|december"
)
SITE_OR_DATE_PATTERN = re.compile(
    r"(?i:site|station|stn|cam|camera|ct|loc|location|plot|transect|deployment|trap|field|farm|room|zone|area"
    r"|session|day|week|month|visit|trip|flight|batch|run|seq|sequence|video|clip|card|sd|roll|part|set|fold"
    r"|folder|album|images|photos|patient|subject)([ _#-]*[A-Za-z]?\d.*|[ _-]+[A-Za-z]|[A-Z])"
    r"|(19|20)\d\d(\d\d\d\d)?([ ._-].*)?|\d\d?[._-]\d\d?[._-]\d{2,4}.*|.*[ _-](19|20)\d\d[._-]\d\d.*"
    rf"|(?i:({MONTH_NAMES})[ _-]?\d*)"
    r"|[1-9]\d\d[A-Z_][A-Z0-9_]{4}"  # a camera's DCF directory, such as 100CANON
)


class ClassDirectoryTree:
    """The split and the candidate class names on the path of each image directory in `catalog`.

    A level is a 0-based index into a directory's candidate names, which omit splits and containers.

    Attributes:
        class_levels: The levels whose names look like classes.
    """

    def __init__(self, catalog: FileCatalog) -> None:
        self._catalog = catalog
        self._image_counts = Counter(map(catalog.get_relative_directory, catalog.images))
        parts_by_directory = {
            directory: tuple(directory.split("/")) if directory else () for directory in self._image_counts
        }
        common_depth = len(os.path.commonprefix(list(parts_by_directory.values())))
        self._children = defaultdict(set)
        for parts in parts_by_directory.values():
            for depth, name in enumerate(parts):
                self._children[parts[:depth]].add(name)
        self._splits: dict[str, str | None] = {}
        self._names_by_directory: dict[str, list[str]] = {}
        for directory, parts in parts_by_directory.items():
            self._parse_directory(directory, parts, common_depth)
        self._drop_directories_outside_splits()
        self._level_count = max(map(len, self._names_by_directory.values()), default=0)
        self.class_levels: list[int] = []
        for level in range(self._level_count):
            if self._is_class_level(level):
                self.class_levels.append(level)

    def list_names(self, level: int) -> list[str]:
        """Return the sorted, distinct directory names at `level`."""
        return sorted({names[level] for names in self._names_by_directory.values() if len(names) > level})

    def get_directory_name(self, image: Path, level: int) -> str | None:
        """Return the name at `level` on the path of `image`, if it has one."""
        names = self._names_by_directory.get(self._catalog.get_relative_directory(image), [])
        return names[level] if len(names) > level else None

    def read_tags(self, settings: ReaderSettings, is_required: bool = False) -> Dataset | None:
        """Tag each image with its class directory.

        Args:
            settings: The `reader` settings, whose `class_level` selects the level.
            is_required: Whether to accept names that look like sites or dates.

        Returns:
            The tags, or None if no level can hold classes.
        """
        level = self._select_level(settings, is_required)
        if level is None:
            return None
        dataset = Dataset(TITLE)
        if self._level_count > 1:
            dataset.notes.append(
                f"The classes are the directories at level {level + 1} (reader.class_level)."
            )
        # The innermost class name wins: extra/cat/, beside cat/ and dog/, holds cats.
        classes = set(self.list_names(level))
        labels = {
            directory: next((name for name in reversed(names[level:]) if name in classes), None)
            for directory, names in self._names_by_directory.items()
        }
        for path in self._catalog.images:
            image_id = self._catalog.get_relative_path(path)
            directory = image_id.rpartition("/")[0]
            if label := labels.get(directory):
                dataset.get_or_add_image(image_id, path, self._splits[directory]).add_tag(label)
        return dataset

    def _parse_directory(self, directory: str, parts: tuple[str, ...], common_depth: int) -> None:
        split = None
        names = []
        for depth, name in enumerate(parts[common_depth:], common_depth):
            siblings = self._children[parts[:depth]]
            is_derived = DERIVED_DIRECTORY_PATTERN.search(name) and any(
                map(CONTAINER_NAME_PATTERN.fullmatch, siblings)
            )
            if is_derived or UNTAGGED_NAME_PATTERN.fullmatch(name.lower()):
                return
            if _is_split(name, siblings):
                split = split or infer_split_from_directory(name)
            elif not CONTAINER_NAME_PATTERN.fullmatch(name):
                names.append(name)
        self._splits[directory] = split
        self._names_by_directory[directory] = names

    def _drop_directories_outside_splits(self) -> None:
        """Beside train/CLASS/ and test/CLASS/, a directory with another name is not a class."""
        split_names = [
            names
            for directory, names in self._names_by_directory.items()
            if names and self._splits[directory]
        ]
        if 2 * len(split_names) > len(self._names_by_directory):
            known_names = {name for names in split_names for name in names}
            self._names_by_directory = {
                directory: names
                for directory, names in self._names_by_directory.items()
                if known_names.intersection(names)
            }

    def _is_class_level(self, level: int) -> bool:
        level_names = self.list_names(level)
        if 2 * sum(bool(SITE_OR_DATE_PATTERN.fullmatch(name)) for name in level_names) > len(level_names):
            return False
        total_count = sum(self._image_counts[directory] for directory in self._names_by_directory)
        covered_count = sum(
            self._image_counts[directory]
            for directory, names in self._names_by_directory.items()
            if len(names) > level
        )
        if len(level_names) == 1:
            return self._level_count == 1 and covered_count == total_count
        return not self.class_levels or 2 * covered_count >= total_count

    def _select_level(self, settings: ReaderSettings, is_required: bool) -> int | None:
        if settings.class_level:
            if settings.class_level > self._level_count:
                raise WsodError(
                    f"reader.class_level={settings.class_level}: "
                    f"the directories have only {self._level_count} levels."
                )
            return settings.class_level - 1
        levels = range(self._level_count)
        candidates = self.class_levels or (list(levels) if is_required else [])
        if len(candidates) == 1:
            return candidates[0]
        candidates = candidates or [level for level in levels if len(self.list_names(level)) > 1]
        if not candidates:
            return None
        options = "".join(
            f"\n  reader.class_level={level + 1} reads {format_quoted_list(self.list_names(level))}"
            for level in candidates
        )
        if self.class_levels or is_required:
            raise WsodError(f"data: which directories are the classes? Set one of these:{options}")
        raise WsodError(
            "data: it has no labels, and its directory names look like sites or dates. Add a table with the "
            f"columns `image,tags`, or, if the directories are classes, set this:{options}"
        )


def _is_split(name: str, siblings: set[str]) -> bool:
    """Return whether the directory `name` is a split. `train` with `siblings` such as `bus` is a class."""
    if name.lower() != "train":
        return bool(infer_split_from_directory(name))
    other_names = siblings - {name}
    return any(map(infer_split_from_directory, other_names)) or all(map(_is_reserved_name, other_names))


def _is_reserved_name(name: str) -> bool:
    return bool(UNTAGGED_NAME_PATTERN.fullmatch(name.lower()) or CONTAINER_NAME_PATTERN.fullmatch(name))
