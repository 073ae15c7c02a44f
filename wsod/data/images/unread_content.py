"""Report the pages, frames and bands of image files that the image loader does not read."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from wsod.data.images.decoding import UnreadableImageError, open_image

TIFF_SUFFIXES = (".tif", ".tiff")
ANIMATION_SUFFIXES = (".gif", ".webp", ".avif")


def describe_unread_content(paths: Iterable[Path | str]) -> list[str]:
    """Return one warning for each kind of content that is omitted from the images at `paths`.

    Unreadable files are skipped, since decoding them reports the cause.
    """
    paths_by_description = defaultdict(list)
    for path in paths:
        with suppress(UnreadableImageError, OSError, ValueError):
            for description in _find_unread_content(str(path)):
                paths_by_description[description].append(path)
    warnings = []
    for description, (first, *others) in paths_by_description.items():
        subject = f"{first} and {len(others):,} more" if others else first
        warnings.append(f"{subject}: {description}.")
    return warnings


def _find_unread_content(path: str) -> list[str]:
    if path.lower().endswith(TIFF_SUFFIXES):
        from wsod.data.images.tiff import find_unread_content

        return find_unread_content(Path(path))
    if path.lower().endswith(ANIMATION_SUFFIXES):
        with open_image(Path(path)) as image:
            if getattr(image, "is_animated", False):
                return ["only the first frame of the animation is read"]
    return []
