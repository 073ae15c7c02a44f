"""List the files of a dataset directory, and read them with error messages that name the file."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from wsod.data import output_markers
from wsod.data.images.decoding import UnreadableImageError
from wsod.errors import WsodError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".tif", ".tiff", ".bmp"),
    *(".heic", ".heif", ".hif", ".jp2", ".pgm", ".ppm"),
)
# Created by file servers, operating systems and photo managers.
SYSTEM_DIRECTORY_PATTERN = re.compile(
    r"@eadir|[#@$]recycle(\.bin)?|recycler|#snapshot|@recently-snapshot|@__thumb|@transcode|@sharebin|@tmp"
    r"|system volume information|lost\+found|network trash folder|temporary items|deletedfiles"
    r"|_*thumbnails|_+thumbs?|captureone|picasa originals|.*\.(lrdata|lrcat-data|photoslibrary|aplibrary)",
    re.IGNORECASE,
)
# These could be class names, so they are skipped only if they duplicate the images in their parent.
THUMBNAIL_DIRECTORY_PATTERN = re.compile(
    r"thumbs?|thumbnail|previews?|small|medium|resized|cache|originals", re.IGNORECASE
)
THUMBNAIL_AFFIX_PATTERN = re.compile(
    r"^(thumbs?|tn)[_-]|([_.-](thumb|thumbnail|small|preview|tn|jpe?g|png))+$", re.I
)
SYSTEM_FILE_PREFIXES = ("SYNOPHOTO_", "SYNOFILE_", "AlbumArt", "ZbThumbnail")
HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
WSOD_OUTPUT_REASON = "written by wsod"
SYSTEM_FILE_REASON = "kept by a file server or a photo manager"


@dataclass
class DirectoryListing:
    """The files below a directory, excluding hidden ones.

    Attributes:
        images: The files with an image suffix.
        other_files: The remaining files.
        skipped_paths: The files and directories that are in neither list, by the reason to report.
    """

    images: list[Path] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)
    skipped_paths: dict[str, list[Path]] = field(
        default_factory=lambda: {WSOD_OUTPUT_REASON: [], SYSTEM_FILE_REASON: []}
    )


def list_directory(root: Path) -> DirectoryListing:
    """List the files below `root`, following symlinks and skipping wsod's outputs and system files."""
    listing = DirectoryListing()
    visited = set()
    for parent, directory_names, file_names in os.walk(root, followlinks=True):
        directory = Path(parent)
        real_path = directory.resolve()
        if real_path in visited:
            directory_names.clear()
            continue
        visited.add(real_path)
        if directory != root and output_markers.is_output_directory(
            directory, {*directory_names, *file_names}
        ):
            listing.skipped_paths[WSOD_OUTPUT_REASON].append(directory)
            directory_names.clear()
            continue
        visible_names = sorted(name for name in directory_names if not name.startswith(HIDDEN_PREFIXES))
        system_names = [name for name in visible_names if _is_system_directory(directory / name, file_names)]
        listing.skipped_paths[SYSTEM_FILE_REASON] += [directory / name for name in system_names]
        directory_names[:] = [name for name in visible_names if name not in system_names]
        _add_files(listing, directory, file_names)
    return listing


def _add_files(listing: DirectoryListing, directory: Path, file_names: list[str]) -> None:
    is_export = output_markers.EXPORT_MARKER_FILE in file_names
    index_names = output_markers.EXPORT_INDEX_FILES if is_export else ()
    for name in sorted(file_names):
        if name.endswith((output_markers.DRAWN_SUFFIX, output_markers.DRAWN_VIDEO_SUFFIX)):
            listing.skipped_paths[WSOD_OUTPUT_REASON].append(directory / name)
        elif name.startswith(SYSTEM_FILE_PREFIXES):
            listing.skipped_paths[SYSTEM_FILE_REASON].append(directory / name)
        elif not name.startswith(HIDDEN_PREFIXES) and name not in index_names:
            paths = listing.images if is_image(name) else listing.other_files
            paths.append(directory / name)


def _is_system_directory(directory: Path, sibling_files: list[str]) -> bool:
    if THUMBNAIL_DIRECTORY_PATTERN.fullmatch(directory.name):
        images = (path for path in directory.iterdir() if is_image(path.name))
        stems = {THUMBNAIL_AFFIX_PATTERN.sub("", path.stem) for path in images}
        return bool(stems) and stems <= {name.rpartition(".")[0] for name in sibling_files}
    return bool(SYSTEM_DIRECTORY_PATTERN.fullmatch(directory.name))


def find_files(directory: Path) -> list[Path]:
    """Return the sorted images and other files that `list_directory` finds below `directory`."""
    listing = list_directory(directory)
    return sorted([*listing.images, *listing.other_files])


def find_images(directory: Path) -> list[Path]:
    """Return the images that `list_directory` finds below `directory`."""
    return list_directory(directory).images


def is_image(name: str) -> bool:
    """Return whether the file `name` has an image suffix."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def check_path_encoding(path: Path) -> None:
    """Raise `UnreadableImageError` unless `path` is valid UTF-8, which Parquet strings require."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise UnreadableImageError(f"the path {ascii(str(path))} is not UTF-8. Rename it.") from None


def read_file_prefix(path: Path, size: int = 65536) -> bytes:
    """Read `size` bytes of `path` to detect its format. Without BOM and null bytes, UTF-16 reads as ASCII."""
    with wrap_read_errors(path, "labels"), path.open("rb") as file:
        return file.read(size).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")


def read_xml(path: Path) -> ElementTree.Element:
    """Parse the XML file at `path`, and remove the namespaces from its tags."""
    root = ElementTree.fromstring(path.read_bytes().lstrip())
    if "}" in root.tag:
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    return root


@contextmanager
def wrap_read_errors(source: object, format_name: str) -> Iterator[None]:
    """Convert any exception in the block to a `WsodError` that names `source` and its `format_name`."""
    try:
        yield
    except UnicodeDecodeError:
        raise WsodError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except KeyError as error:
        raise WsodError(f"{source} cannot be read as {format_name}: it lacks {error}.") from None
    except MemoryError:
        raise WsodError(f"{source} does not fit in the available memory. Split it into parts.") from None
    except WsodError:
        raise
    except Exception as error:  # each parser has its own exception types
        raise WsodError(f"{source} cannot be read as {format_name}: {' '.join(str(error).split())}") from None


def read_lines(path: Path) -> list[str]:
    """Return the stripped, non-empty lines of the UTF-8 file at `path`."""
    with wrap_read_errors(path, "a list"):
        lines = path.read_text("utf-8-sig").splitlines()
    return [line.strip() for line in lines if line.strip()]
