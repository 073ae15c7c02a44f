"""Read and write other tools' proposal files: the pickle of wetectron and pcl.pytorch, and MATLAB."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wsod.data.annotations.catalog import FileCatalog
from wsod.data.annotations.dataframes import group_boxes_by_image
from wsod.data.annotations.predictions.safe_pickle import load_arrays
from wsod.data.annotations.predictions.table import read_box_table
from wsod.data.files import find_files, is_image, wrap_read_errors
from wsod.errors import WsodError
from wsod.values import Boxes

INCLUSIVE_END_OFFSET = np.array([0, 0, 1, 1], np.float32)
VIRTUAL_ROOT = Path("/imported")  # the catalog takes absolute paths; nothing is read from it


def make_pickle_indexes(image_ids: Sequence[str]) -> dict[str, int]:
    """Map `image_ids` to COCO ids: the numbers in their names, as for VOC, or else those of wsod's export."""
    numbers = {image_id: _parse_image_number(image_id) for image_id in image_ids}
    indexes = {image_id: number for image_id, number in numbers.items() if number is not None}
    if len(set(indexes.values())) == len(image_ids):
        return indexes
    return {image_id: position for position, image_id in enumerate(image_ids, 1)}


def write_proposal_pickle(proposals: Mapping[str, Boxes], indexes: Mapping[str, int], path: Path) -> None:
    """Write `proposals` to `path` with inclusive pixel corners, under the COCO ids in `indexes`."""
    corners = (boxes.xyxy - INCLUSIVE_END_OFFSET for boxes in proposals.values())
    content = {
        "boxes": [np.maximum(xyxy, np.tile(xyxy[:, :2], 2)) for xyxy in corners],
        "scores": [boxes.scores for boxes in proposals.values()],
        "indexes": [indexes[image_id] for image_id in proposals],
        "image_ids": list(proposals),
    }
    # Those tools run on NumPy 1, where this module is `numpy.core`. Protocol 3 writes the name once.
    path.write_bytes(pickle.dumps(content, protocol=3).replace(b"cnumpy._core.", b"cnumpy.core.", 1))


def _parse_image_number(name: str) -> int | None:
    digits = name.replace("_", "")  # VOC 2012's 2008_000001 is 2008000001
    return int(digits) if digits.isdecimal() else None


class ProposalFiles:
    """The proposals in `paths`: pickles, MATLAB files, box tables, or directories of them."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._by_name: dict[str | int, Boxes] = {}
        for file in (file for path in paths for file in (find_files(path) if path.is_dir() else [path])):
            with wrap_read_errors(file, "proposals"):
                match file.suffix.lower():
                    case ".pkl":
                        self._by_name.update(_read_pickle(file))
                    case ".mat":
                        self._by_name.update(_read_mat(file))
                    case _:
                        self._by_name.update(group_boxes_by_image(read_box_table(file)).items())
        # A job knows one image id at a time, so the catalog holds the files' names and is queried by id.
        virtual_paths = {
            name: VIRTUAL_ROOT / name.replace("\\", "/").lstrip("/")
            for name in self._by_name
            if isinstance(name, str)
        }
        self._names_by_path = {path: name for name, path in virtual_paths.items()}
        self._catalog = FileCatalog.from_image_ids(VIRTUAL_ROOT, virtual_paths)

    def get_proposals(self, image_id: str) -> Boxes:
        """Return the proposals for `image_id`, matched by path, file name, stem or numeric index."""
        stem = Path(image_id).with_suffix("").as_posix() if is_image(image_id) else image_id
        paths = self._catalog.match_name(image_id, VIRTUAL_ROOT).images or [
            path for path in self._catalog.match_name(stem, VIRTUAL_ROOT).images if not is_image(path.name)
        ]
        if paths:
            return self._by_name[self._names_by_path[self._catalog.require_single_image(paths, image_id)]]
        index = _parse_image_number(Path(stem).name)
        if index is not None and index in self._by_name:
            return self._by_name[index]
        raise WsodError(f"the imported files have no proposals for the image {image_id}.")


def _make_ranked_boxes(xyxy: np.ndarray, scores: Any) -> Boxes:
    scores = np.ones(len(xyxy), np.float32) if scores is None else np.ravel(scores).astype(np.float32)
    if len(scores) != len(xyxy) or not (np.isfinite(xyxy).all() and np.isfinite(scores).all()):
        raise ValueError("each box needs four finite corners, and one finite score if any has a score")
    if (xyxy[:, 2:] < xyxy[:, :2]).any():
        raise ValueError("a box ends before it starts")
    return Boxes(xyxy, scores)[np.argsort(-scores, kind="stable")]


def _read_pickle(path: Path) -> Iterator[tuple[str | int, Boxes]]:
    content = load_arrays(path)
    names = content.get("image_ids") or map(int, content["indexes" if "indexes" in content else "ids"])
    scores = content.get("scores", [None] * len(content["boxes"]))
    for name, boxes, image_scores in zip(names, content["boxes"], scores, strict=True):
        xyxy = np.reshape(boxes, (-1, 4)).astype(np.float32) + INCLUSIVE_END_OFFSET
        yield name, _make_ranked_boxes(xyxy, image_scores)


def _read_mat(path: Path) -> Iterator[tuple[str, Boxes]]:
    """Read 1-based yxyx boxes from `path`: of the image with its stem, or cell arrays named by `images`."""
    from scipy.io import loadmat

    content = loadmat(path)
    boxes = content["boxes"]
    scores = content.get("scores", content.get("boxScores"))
    rows: Any = [(path.stem, boxes, scores)]
    if boxes.dtype == object:
        names = [str(np.ravel(name)[0]).strip() for name in content["images"].ravel()]
        rows = zip(
            names, boxes.ravel(), [None] * boxes.size if scores is None else scores.ravel(), strict=True
        )
    for name, corners, image_scores in rows:
        xyxy = np.reshape(corners, (-1, 4))[:, [1, 0, 3, 2]].astype(np.float32) - 1 + INCLUSIVE_END_OFFSET
        yield name, _make_ranked_boxes(xyxy, image_scores)
