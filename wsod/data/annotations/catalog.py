"""Index a dataset's files, and match image names to its images."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from wsod.data.annotations.records import Dataset, ImageAnnotation, MissingImageError
from wsod.data.dataset.splits import infer_split_from_directory
from wsod.data.files import is_image, read_file_prefix
from wsod.data.output_markers import QUEUE_PREFIX, make_export_names
from wsod.errors import WsodError, suggest_closest

# Label Studio moves an uploaded file to its own directory, and prefixes its name.
UPLOAD_DIRECTORY_PATTERN = re.compile(r"^.*/upload/\d+/")
UPLOAD_PREFIX_PATTERN = re.compile(r"(?:(?<=/)|^)[0-9a-f]{8}(?:-|__)(?=[^/]+$)")
ABSOLUTE_PATH_OR_URL_PATTERN = re.compile(r"/|[A-Za-z][\w+]*:")
# Directory names that describe a file type, and so do not distinguish images.
GENERIC_DIRECTORY_PATTERN = re.compile(
    r"|\.\.?|images?|imgs?|photos?|pictures?|pics|jpegimages|jpe?gs?|pngs?|data|dataset|media|files"
    r"|labels?|annotations?|anns?|annots|xmls?|txts?|default"
)
# Directories of images that are derived from the originals, and have the same file names.
MASK_NAMES = r"masks|\w+_masks|segmentation\w*|depths?|gt|ground_?truth|labels|annotations|trimaps"
COPY_NAMES = r"overlays?|(padded|resized|cropped|annotated|visuali[sz])\w*|\w+_(padded|resized|cropped)"
MASK_DIRECTORY_PATTERN = re.compile(rf"(^|/)({MASK_NAMES})(/|$)", re.IGNORECASE)
DERIVED_DIRECTORY_PATTERN = re.compile(rf"(^|/)({MASK_NAMES}|{COPY_NAMES})(/|$)", re.IGNORECASE)
# Each spelling hint compares a name with every image's name.
MAX_HINTS = 100
MAX_IMAGES_FOR_HINTS = 200

# Applies a parser to a file. The result may come from an earlier run's JSON cache.
CachedParser = Callable[[Path, Callable[[Path], Any]], Any]


def parse_uncached(path: Path, parse: Callable[[Path], Any]) -> Any:
    """Apply `parse` to `path`: a `CachedParser` without a cache."""
    return parse(path)


def normalize_name(name: str) -> str:
    """Normalize the case and Unicode form of the file `name`."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def find_common_directory(paths: Iterable[Path]) -> Path:
    """Return the deepest directory that contains all of `paths`."""
    return Path(os.path.commonpath(list({path.parent for path in paths})))


def get_relative_name(path: Path, root: Path) -> str:
    """Return `path` relative to `root` with forward slashes, or all of it if it is on another drive."""
    if path.drive and root.drive and path.drive.lower() != root.drive.lower():
        return path.as_posix()
    return os.path.relpath(path, root).replace(os.sep, "/")


class ImageMatch(NamedTuple):
    """The images that a name matches.

    Attributes:
        images: The best candidates. Empty if none matches.
        directory: The directory part of the name.
        is_exact: Whether `directory` and the images' directory have the same suffix.
        has_extra_directories: Whether `directory` has components that the images' paths lack.
    """

    images: list[Path]
    directory: str = ""
    is_exact: bool = True
    has_extra_directories: bool = False


class FileCatalog:
    """The files of a dataset, with the one rule that matches names to images.

    Args:
        root: The directory that image ids are relative to.
        images: All image files.
        label_files: The files that readers may claim as label sources.
        other_files: The files that may support a source, such as a class list.
        parse_cached: The cache for parsed label files.
        run_ids: A run's images by id. If given, the label files hold box annotations for some of them.
        export_names: Images by their name in earlier exports.
        previous_ids: Images by their id in earlier imports and exports.
    """

    def __init__(
        self,
        root: Path,
        images: Sequence[Path],
        label_files: Sequence[Path],
        other_files: Sequence[Path],
        parse_cached: CachedParser = parse_uncached,
        run_ids: Mapping[str, Path] | None = None,
        export_names: Mapping[str, Path] | None = None,
        previous_ids: Mapping[str, Path] | None = None,
    ) -> None:
        self.root = root
        self.images = images
        self.label_files = label_files
        self.other_files = other_files
        self.parse_cached = parse_cached
        self.is_for_run = run_ids is not None
        self._run_ids = run_ids or {}
        self._export_names = export_names or {}
        self._previous_ids = previous_ids or {}
        self._unclaimed_files = {str(path): path for path in label_files}
        self._root_prefix = root.as_posix().removesuffix("/") + "/"
        self._remaining_hints = MAX_HINTS if len(images) <= MAX_IMAGES_FOR_HINTS else 0

    @classmethod
    def from_image_ids(cls, root: Path, paths_by_id: Mapping[str, Path]) -> Self:
        """Create a catalog without label files, to match names to `paths_by_id` under `root`."""
        return cls(root, list(paths_by_id.values()), [], [], run_ids=paths_by_id)

    def find_unclaimed_files(self, *suffixes: str) -> list[Path]:
        """Return the label files with one of the lowercase `suffixes` that no reader has claimed."""
        return [path for name, path in self._unclaimed_files.items() if name.lower().endswith(suffixes)]

    def claim_files(self, files: Iterable[Path]) -> None:
        """Hide `files` from later readers."""
        for path in files:
            self._unclaimed_files.pop(str(path), None)

    def get_relative_path(self, path: Path) -> str:
        """Return `path` relative to the root, with forward slashes."""
        text = path.as_posix()
        if text.startswith(self._root_prefix) and "/.." not in text:  # relpath is slow
            return text.removeprefix(self._root_prefix)
        return get_relative_name(path, self.root)

    def get_relative_directory(self, path: Path) -> str:
        """Return the parent of `path` relative to the root, or "" for the root itself."""
        return self.get_relative_path(path).rpartition("/")[0]

    def create_source(self, layout: str, files: Sequence[Path]) -> Dataset:
        """Create an empty dataset for `files` in the format `layout`, named after their common path."""
        common_path = files[0] if len(files) == 1 else find_common_directory(files)
        return Dataset(layout, list(files), self.get_relative_path(common_path))

    def get_or_add_image(self, source: Dataset, image: Path, split: str | None = None) -> ImageAnnotation:
        """Return the annotation of `image` in `source`. `split` defaults to that of its directory."""
        image_id = self.get_relative_path(image)
        split = split or infer_split_from_directory(image_id.rpartition("/")[0])
        return source.get_or_add_image(image_id, image, split)

    def add_paired_image(self, source: Dataset, label_file: Path, images: list[Path]) -> ImageAnnotation:
        """Add to `source` the image of `label_file`, which must be the only one in `images`."""
        image = self.require_single_image(images, label_file.stem)
        annotation = self.get_or_add_image(source, image)
        if annotation.label_file:
            previous_file = self.get_relative_path(annotation.label_file)
            raise WsodError(f"{annotation.image_id} already has the labels in {previous_file}.")
        annotation.label_file = label_file
        if not annotation.split:
            annotation.split = infer_split_from_directory(self.get_relative_directory(label_file))
        return annotation

    def find_images_by_name(self, name: str) -> list[Path]:
        """Return the images whose file name or stem is `name`, in any directory."""
        return self._images_by_name.get(normalize_name(name), [])

    def find_previous_images(self, stem: str) -> list[Path]:
        """Return the images whose id in an earlier import or export has `stem`."""
        return self._previous_images_by_stem.get(normalize_name(stem), [])

    def is_any_image_named_in(self, path: Path) -> bool:
        """Return whether the start of the file at `path`, in any format, contains an image's name."""
        text = read_file_prefix(path).decode(errors="replace")
        tokens = re.findall(r"""[^\\/,;|"'<>\t\r\n]+""", text)
        tokens += [word for token in tokens for word in token.split()]
        names = map(str.strip, tokens)
        return any(not name.isdigit() and self.find_images_by_name(get_basename(name)) for name in names)

    @cached_property
    def _images_by_path(self) -> dict[str, Path]:
        return {path.as_posix(): path for path in self.images}

    @cached_property
    def _images_by_name(self) -> dict[str, list[Path]]:
        images_by_name = defaultdict(list)
        for path in self.images:
            name = normalize_name(path.name)
            images_by_name[name].append(path)
            images_by_name[name.rpartition(".")[0]].append(path)
        return dict(images_by_name)

    @cached_property
    def _images_by_export_name(self) -> dict[str, Path]:
        paths_by_id = self._run_ids or {self.get_relative_path(path): path for path in self.images}
        images = sorted(paths_by_id.items())
        paths = [path for _, path in images]
        return dict(zip(make_export_names(images), paths, strict=True)) | dict(self._export_names)

    @cached_property
    def _previous_images_by_stem(self) -> dict[str, list[Path]]:
        images_by_stem = defaultdict(list)
        for image_id, path in self._previous_ids.items():
            images_by_stem[normalize_name(Path(image_id).stem)].append(path)
        return dict(images_by_stem)

    def match_name(self, name: str, base_directory: Path) -> ImageMatch:
        """Find the images that a name may refer to.

        Args:
            name: An image id, stem, file name, path or URL. Its directories must not contradict the image's.
            base_directory: The directory that a relative path starts from, usually the label file's.
        """
        name = name.strip().replace("\\", "/")
        exact_path = self._run_ids.get(name) or self._images_by_path.get(
            f"{base_directory.as_posix()}/{name}"
        )
        if exact_path:
            return ImageMatch([exact_path], name.rpartition("/")[0])
        for variant in _iter_name_variants(name):
            directory, _, basename = variant.rpartition("/")
            if directory and is_image(basename):
                path = self._find_existing_path(Path(os.path.normpath(base_directory / variant)))
                if path:
                    return ImageMatch([path], directory)
            candidates = self.find_images_by_name(basename)
            match = self._find_closest_match(candidates, directory, basename, base_directory)
            if match.images:
                return match
        if name in self._previous_ids:
            return ImageMatch([self._previous_ids[name]])
        basename = get_basename(name)
        candidates = self.find_previous_images(Path(basename).stem)
        return self._find_closest_match(candidates, name.rpartition("/")[0], basename, base_directory)

    def _find_existing_path(self, path: Path) -> Path | None:
        # A table may name an image outside the data directory.
        is_file = not self.is_for_run and os.path.isfile(path)  # noqa: PTH113 (it never raises)
        return self._images_by_path.get(path.as_posix()) or (path if is_file else None)

    def _find_closest_match(
        self, images: list[Path], directory: str, basename: str, base_directory: Path
    ) -> ImageMatch:
        """Rank `images` by their agreement with `directory`/`basename`, relative to `base_directory`."""
        if not directory and len(images) < 2:
            return ImageMatch(images)
        name_parts = []  # innermost first
        if directory not in ("", "."):
            name_parts = normalize_name(directory).removeprefix("./").split("/")[::-1]
        images_by_rank = defaultdict(list)
        for image in images:
            image_parts = normalize_name(image.as_posix()).split("/")[-2::-1]
            common_count = len(os.path.commonprefix([name_parts, image_parts]))
            is_under_base = image.as_posix().startswith(f"{base_directory.as_posix()}/")
            if is_under_base:
                image_directory = image.parent.as_posix()[len(base_directory.as_posix()) :]
            else:
                image_directory = self.get_relative_directory(image)
            is_consistent = _is_either_a_suffix(
                get_distinctive_parts(directory), get_distinctive_parts(image_directory)
            )
            is_exact = common_count == len(name_parts) or (is_consistent and common_count > 0)
            if is_exact or is_consistent or ABSOLUTE_PATH_OR_URL_PATTERN.match(directory):
                is_original = not MASK_DIRECTORY_PATTERN.search(image_directory)
                has_same_case = basename in (image.name, image.stem)
                rank = (is_exact, is_consistent, common_count, is_under_base, is_original, has_same_case)
                images_by_rank[rank].append(image)
        if not images_by_rank:
            return ImageMatch([])
        best_rank = max(images_by_rank)
        is_exact, _, common_count, *_ = best_rank
        return ImageMatch(images_by_rank[best_rank], directory, is_exact, common_count < len(name_parts))

    def match_names(self, names: Iterable[str], base_directory: Path) -> dict[str, list[Path]]:
        """Match all `names` of one source, relative to `base_directory`, to their candidate images.

        An inexact match is dropped if another name matches its image better.
        """
        matches = {name: self.match_name(name, base_directory) for name in dict.fromkeys(names)}
        candidates = {name: match.images for name, match in matches.items()}
        if any(match.has_extra_directories for match in matches.values()):
            candidates |= {name: [] for name in self._find_conflicting_names(matches)}
        if self.is_for_run or not all(candidates.values()):
            candidates |= {name: [image] for name, image in self.match_export_names(list(matches)).items()}
        return candidates

    def _find_conflicting_names(self, matches: dict[str, ImageMatch]) -> Iterator[str]:
        """Yield the names whose extra directories, given the other `matches`, are not a former location."""
        exact_matches = [match for match in matches.values() if match.is_exact and match.images]
        exact_directories = {
            self.get_relative_directory(match.images[0]) for match in exact_matches if match.directory
        }
        named_directories = defaultdict(set)
        for match in matches.values():
            for image in match.images:
                named_directories[image].add(get_distinctive_parts(match.directory))
        for name, match in matches.items():
            if not (match.has_extra_directories and get_distinctive_parts(match.directory)):
                continue
            image = match.images[0]
            directory = self.get_relative_directory(image)
            if ABSOLUTE_PATH_OR_URL_PATTERN.match(match.directory):
                has_better_match = directory in exact_directories and bool(get_distinctive_parts(directory))
            else:
                has_better_match = bool(exact_matches)
            if len(named_directories[image]) > 1 or (has_better_match and not match.is_exact):
                yield name

    def match_export_names(self, names: list[str]) -> dict[str, Path]:
        """Match `names` if most are those of a wsod export, which annotation tools preserve."""
        images = {name: image for name in names if (image := self._find_exported_image(name))}
        is_renamed = any(not self.find_images_by_name(get_basename(name)) for name in images)
        is_one_to_one = len(set(images.values())) == len(images)
        return images if is_renamed and is_one_to_one and 2 * len(images) > len(names) else {}

    def _find_exported_image(self, name: str) -> Path | None:
        stem = get_basename(name).removesuffix(".jpg")
        images = self._images_by_export_name
        return images.get(stem) or images.get(QUEUE_PREFIX.sub("", stem))

    def require_single_image(self, images: list[Path], name: str, split: str | None = None) -> Path:
        """Return the only one of `images`, the candidates for `name`, or else the only one in `split`.

        Raises:
            MissingImageError: There is no candidate.
            WsodError: `name` is ambiguous.
        """
        if len(images) == 1:
            return images[0]
        if not images:
            location = "among the run's images" if self.is_for_run else f"in {self.root}"
            raise MissingImageError(f"there is no image '{name}' {location}.{self._format_hint(name)}")
        split_images = [
            image
            for image in images
            if split and infer_split_from_directory(self.get_relative_directory(image)) == split
        ]
        if len(split_images) == 1:
            return split_images[0]
        alternatives = " or ".join(map(self.get_relative_path, images[:5]))
        raise WsodError(f"'{name}' could be {alternatives}. Give its path.")

    def resolve_image(self, name: str, base_directory: Path) -> Path:
        """Return the only image that matches `name`, relative to `base_directory`."""
        return self.require_single_image(self.match_name(name, base_directory).images, name)

    def _format_hint(self, name: str) -> str:
        if not self.images:
            return " Set reader.images to the image directory."
        if name.isdigit() and any(self.find_images_by_name(name.zfill(width)) for width in range(13)):
            return " Its leading zeros are lost: format the column as text."
        same_name_images = self.find_images_by_name(get_basename(name))
        if same_name_images:
            return f" {self.get_relative_path(same_name_images[0])} has that name, in another directory."
        if not self._remaining_hints:
            return ""
        self._remaining_hints -= 1
        return f" {suggest_closest(name, (path.name for path in self.images), list_all=False)}"


@lru_cache(maxsize=2**16)
def get_distinctive_parts(directory: str) -> tuple[str, ...]:
    """Return the normalized components of `directory`, without generic ones such as `images`."""
    parts = normalize_name(directory).split("/")
    return tuple(part for part in parts if not GENERIC_DIRECTORY_PATTERN.fullmatch(part))


def _iter_name_variants(name: str) -> Iterator[str]:
    yield name
    path = _strip_url(name)
    for variant in dict.fromkeys([path, UPLOAD_PREFIX_PATTERN.sub("", path)]):
        if variant != name:
            yield variant


def _strip_url(name: str) -> str:
    quoted_path = name.partition("?d=")[2] or name.partition("?")[0]
    return UPLOAD_DIRECTORY_PATTERN.sub("", unquote(quoted_path))


def get_basename(name: str) -> str:
    """Return the file name in the path or URL `name`, without a prefix that an upload added."""
    basename = _strip_url(name.replace("\\", "/")).rpartition("/")[2]
    return unicodedata.normalize("NFC", UPLOAD_PREFIX_PATTERN.sub("", basename))


def _is_either_a_suffix(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    return all(left == right for left, right in zip(first[::-1], second[::-1], strict=False))
