"""Convert another tool's table of boxes to a dataset's image ids, class names and pixel coordinates."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from wsod.data.annotations.catalog import FileCatalog, find_common_directory
from wsod.data.annotations.class_names import ClassNames
from wsod.errors import WsodError, suggest_closest
from wsod.geometry import CORNERS
from wsod.runtime.progress import log

MAX_NORMALIZED_COORDINATE = 1.5  # normalized coordinates may exceed 1, since not every detector clips them
MAX_OUTSIDE_FRACTION = 0.01  # a table with more boxes wholly outside their images is for another image size


def match_image_ids(boxes: pd.DataFrame, images: pd.DataFrame, table_path: Path) -> pd.DataFrame:
    """Replace each image name by the id of the image that the data readers would match it to.

    Args:
        boxes: A table whose `image_id` holds ids, file names, stems or paths.
        images: The dataset's `image_id` and `path` columns.
        table_path: The source of `boxes`, for messages.

    Returns:
        The rows of `boxes` that match an image.
    """
    paths = dict(zip(images["image_id"], map(Path, images["path"]), strict=True))
    ids_by_path = {path: image_id for image_id, path in paths.items()}
    catalog = FileCatalog.from_image_ids(_find_image_root(paths), paths)
    candidates = catalog.match_names(boxes["image_id"].unique(), catalog.root)
    try:
        image_ids = {
            name: ids_by_path[catalog.require_single_image(matches, name)]
            for name, matches in candidates.items()
            if matches
        }
    except WsodError as error:
        raise WsodError(f"{table_path}: {error}") from None
    if not image_ids:
        raise WsodError(f"{table_path} names no image of the data, whose ids are like '{next(iter(paths))}'.")
    unmatched = [name for name in candidates if name not in image_ids]
    if unmatched:
        log.info(f"{len(unmatched)} images, such as '{unmatched[0]}', are not in the data's chosen splits.")
    matched = boxes.assign(image_id=boxes["image_id"].map(image_ids))
    return matched.dropna(subset="image_id").astype({"image_id": str})


def _find_image_root(paths: dict[str, Path]) -> Path:
    """Return the directory that the ids in `paths` are relative to, or else the images' common ancestor."""
    image_id, path = next(iter(paths.items()))
    if path.as_posix().endswith(f"/{image_id}"):
        return Path(path.as_posix().removesuffix(image_id))
    return find_common_directory(paths.values())


def match_class_names(boxes: pd.DataFrame, classes: Collection[str], table_path: Path) -> pd.DataFrame:
    """Replace each label by the dataset's spelling of it.

    Args:
        boxes: A table with a `label` column.
        classes: The dataset's class names.
        table_path: The source of `boxes`, for messages.

    Returns:
        All rows of `boxes`. Labels that match no class are unchanged.
    """
    matcher = ClassNames(classes)
    class_names = {}
    unmatched = []
    for label in sorted(boxes["label"].unique()):
        candidates = matcher.find_candidates(label)
        if len(candidates) > 1:
            raise WsodError(f"{table_path}: the label '{label}' could be {' or '.join(candidates)}.")
        if not candidates:
            unmatched.append(label)
        class_names[label] = candidates[0] if candidates else label
    if len(unmatched) == len(class_names):
        hint = suggest_closest(unmatched[0], classes)
        raise WsodError(f"{table_path} names no class of the data: it has '{unmatched[0]}'. {hint}")
    for label in unmatched:
        log.info(
            f"Warning: the data has no class '{label}'. {suggest_closest(label, classes, list_all=False)}"
        )
    return boxes.assign(label=boxes["label"].map(class_names))


def convert_to_pixels(boxes: pd.DataFrame, images: pd.DataFrame, table_path: Path) -> pd.DataFrame:
    """Scale normalized coordinates to pixels, and refuse coordinates for another image size.

    Args:
        boxes: A table of `image_id` and xyxy coordinates, in pixels or in 0..1.
        images: The dataset's `image_id`, `width` and `height` columns.
        table_path: The source of `boxes`, for messages.

    Returns:
        `boxes` in pixels.
    """
    sizes = images.set_index("image_id").loc[boxes["image_id"], ["width", "height"] * 2].to_numpy()
    corners = boxes[CORNERS].to_numpy()
    if corners.max() <= MAX_NORMALIZED_COORDINATE:
        log.info(
            "The coordinates are in 0..1, so they are read as fractions of each image's width and height."
        )
        return boxes.assign(**dict(zip(CORNERS, (corners * sizes).T, strict=True)))
    is_outside = (corners[:, :2] > sizes[:, :2]).any(axis=1)
    if is_outside.mean() > MAX_OUTSIDE_FRACTION:
        example = boxes["image_id"][is_outside].iloc[0]
        raise WsodError(
            f"{table_path}: {is_outside.sum():,} boxes lie outside their images, as in {example}. "
            "Coordinates must be pixels of the upright, full-size image."
        )
    return boxes
