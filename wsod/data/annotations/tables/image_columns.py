"""Identify the columns of a table that hold its images' names and directories."""

import re
from collections.abc import Collection
from pathlib import Path

from wsod.config.reader import ReaderSettings
from wsod.data.annotations.catalog import FileCatalog, normalize_name
from wsod.data.annotations.formulas import strip_spreadsheet_escape
from wsod.data.annotations.tables.sheets import Sheet
from wsod.errors import WsodError
from wsod.runtime.text import format_quoted_list

# In order of precedence.
SPECIFIC_IMAGE_COLUMN_NAMES = (
    *("path", "filepath", "imagepath", "image", "images", "filename", "file", "imagename", "imagefile"),
    *("imageid", "img", "photo", "picture"),
)
IMAGE_COLUMN_NAMES = (*SPECIFIC_IMAGE_COLUMN_NAMES, "id", "name")
DIRECTORY_COLUMN_NAMES = (
    *("relativepath", "folder", "directory", "dir", "subfolder", "folderpath", "foldername", "path"),
)
SPLIT_COLUMN_NAMES = ("split", "subset")
SAMPLE_ROW_COUNT = 50
MAX_NAME_LENGTH = 998
MIN_DIRECTORY_MATCH_FRACTION = 0.9


def is_image_name(cell: str, catalog: FileCatalog, base_directory: Path) -> bool:
    """Return whether `cell` matches an image of `catalog`, relative to `base_directory`."""
    return len(cell) <= MAX_NAME_LENGTH and bool(catalog.match_name(cell, base_directory).images)


class ImageColumns:
    """Matches each row of `sheet` to the images of `catalog`. `settings` may name the image column.

    Attributes:
        name_column: The index of the column with the image's name.
        columns: The indices of all columns that form the image's path.
        has_known_header: Whether the heading of `name_column` identifies it as the image column.
        has_matches: Whether the rows name images, other than by coincidence.
    """

    def __init__(self, sheet: Sheet, catalog: FileCatalog, settings: ReaderSettings) -> None:
        self._sheet = sheet
        self._catalog = catalog
        self._base_directory = sheet.path.parent
        step = max(len(sheet.rows) // SAMPLE_ROW_COUNT, 1)
        self._sample_rows = [cells for _, cells in sheet.rows[::step]]
        if settings.image_column:
            self.name_column = sheet.require_column(settings.image_column, "reader.image_column")
            self.has_known_header = True
        else:
            self.name_column = max(range(len(sheet.header)), key=self._score_column)
            self.has_known_header = sheet.normalized_header[self.name_column] in SPECIFIC_IMAGE_COLUMN_NAMES
        directory_columns = sheet.find_columns(*DIRECTORY_COLUMN_NAMES)
        self._prefix_column = next(filter(self._is_path_prefix, directory_columns), None)
        self.columns = [column for column in (self._prefix_column, self.name_column) if column is not None]
        self._required_directory_columns: list[int] = []
        self._preferred_directory_columns: list[int] = []

        names = (self._get_image_name(cells) for _, cells in sheet.rows)
        self._images_by_name = catalog.match_names(names, self._base_directory)
        matched_names = [name for name, images in self._images_by_name.items() if images]
        # Row numbers and counts can match images such as 1.jpg.
        is_coincidence = (
            not self.has_known_header
            and 2 * len(matched_names) <= len(self._images_by_name)
            and all(map(str.isdigit, matched_names))
        )
        self.has_matches = bool(matched_names) and not is_coincidence

    def detect_directory_columns(self, tag_columns: Collection[int]) -> None:
        """Add the columns that name the images' directories, such as `camera`, to the path.

        One of `tag_columns` only breaks ties between images with the same name.
        """
        for column in range(len(self._sheet.header)):
            # The label of a box annotation is independent of its image's directory.
            is_box_label = column in tag_columns and self._catalog.is_for_run
            if column in self.columns or is_box_label or not self._is_directory_column(column):
                continue
            if column in tag_columns:
                self._preferred_directory_columns.append(column)
            else:
                self._required_directory_columns.append(column)
        self.columns = [*self._required_directory_columns, *self.columns]

    def format_headers(self) -> str:
        return format_quoted_list([self._sheet.header[column] for column in self.columns], len(self.columns))

    def find_candidates(self, cells: list[str]) -> list[Path]:
        """Return the images that the row `cells` may refer to."""
        images = self._images_by_name[self._get_image_name(cells)]
        for column in self._required_directory_columns:
            images = self._filter_by_directory(images, cells[column])
        for column in self._preferred_directory_columns:
            images = self._filter_by_directory(images, cells[column]) or images
        return images

    def resolve_row(self, cells: list[str], split: str | None) -> Path:
        """Return the only image that the row `cells` refers to. Its `split` breaks ties."""
        images = self.find_candidates(cells)
        if len(images) == 1:
            return images[0]
        if not cells[self.name_column]:
            raise WsodError(f"its '{self._sheet.header[self.name_column]}' is empty.")
        directories = [cells[column] for column in self._required_directory_columns]
        name = "/".join([*directories, self._get_image_name(cells)])
        return self._catalog.require_single_image(images, name, split)

    def _get_image_name(self, cells: list[str]) -> str:
        name = strip_spreadsheet_escape(cells[self.name_column])
        directory = "" if self._prefix_column is None else cells[self._prefix_column].rstrip("/\\")
        return f"{directory}/{name}" if directory else name

    def _score_column(self, column: int) -> tuple[bool, int, int]:
        heading = self._sheet.normalized_header[column]
        match_count = sum(
            is_image_name(cells[column], self._catalog, self._base_directory) for cells in self._sample_rows
        )
        rank = IMAGE_COLUMN_NAMES.index(heading) if heading in IMAGE_COLUMN_NAMES else len(IMAGE_COLUMN_NAMES)
        is_confirmed = heading in SPECIFIC_IMAGE_COLUMN_NAMES and (
            match_count > 0 or self._catalog.is_for_run
        )
        return is_confirmed, match_count, -rank

    def _is_path_prefix(self, column: int) -> bool:
        paths = (f"{cells[column]}/{cells[self.name_column]}" for cells in self._sample_rows if cells[column])
        matches = (self._catalog.match_name(path, self._base_directory) for path in paths)
        return column != self.name_column and any(match.images and match.is_exact for match in matches)

    def _is_directory_column(self, column: int) -> bool:
        """Return whether `column` names the directory of nearly every sampled image, in some row.

        An image's other rows may refer to directories that are missing.
        """

        def matches_directory(cells: list[str]) -> bool:
            images = self._images_by_name[self._get_image_name(cells)]
            return bool(cells[column] and self._filter_by_directory(images, cells[column]))

        if self._sheet.normalized_header[column] in SPLIT_COLUMN_NAMES:
            return False
        if not any(map(matches_directory, self._sample_rows)):
            return False
        sample_names = {
            name for name in map(self._get_image_name, self._sample_rows) if self._images_by_name[name]
        }
        matching_names = set()
        for _, cells in self._sheet.rows:
            name = self._get_image_name(cells)
            if name in sample_names and matches_directory(cells):
                matching_names.add(name)
        return len(matching_names) >= MIN_DIRECTORY_MATCH_FRACTION * len(sample_names)

    def _filter_by_directory(self, images: list[Path], directory: str) -> list[Path]:
        parts = set(re.split(r"[/\\]", normalize_name(directory))) - {""}
        return [
            image
            for image in images
            if parts.issubset(normalize_name(self._catalog.get_relative_directory(image)).split("/"))
        ]
