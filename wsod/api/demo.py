"""Synthetic tagged images, for trying wsod without any data."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from wsod.api.settings import PathLike
from wsod.data.dataset.demo import draw_scene
from wsod.errors import WsodError
from wsod.geometry import CORNERS


def make_demo(directory: PathLike, train_images: int = 160, test_images: int = 60) -> pd.DataFrame:
    """Write synthetic scenes and their tags.csv. Their boxes are returned, and not written.

    Args:
        directory: The dataset directory to create. Files in it are never replaced.
        train_images: The number of training images.
        test_images: The number of test images.

    Returns:
        Rows of `image, label, x1, y1, x2, y2`. An image with no object has one row, with its name alone.
    """
    box_rows: list[tuple] = []
    tag_rows = []
    for split_index, (split, count) in enumerate({"train": train_images, "test": test_images}.items()):
        for index in range(count):
            name = f"{split}{index:04d}.jpg"
            scene, objects = draw_scene(np.random.default_rng([0, split_index, index]))
            buffer = io.BytesIO()
            scene.save(buffer, "JPEG", quality=92)
            _write_new_file(Path(directory, name), buffer.getvalue())
            tag_rows.append((name, ", ".join(sorted({label for label, _ in objects})), split))
            box_rows += [(name, label, *box) for label, box in objects] or [(name, *[None] * 5)]
    tags = pd.DataFrame(tag_rows, columns=["image", "tags", "split"])
    _write_new_file(Path(directory, "tags.csv"), tags.to_csv(index=False).encode())
    return pd.DataFrame(box_rows, columns=["image", "label", *CORNERS])


def _write_new_file(path: Path, content: bytes) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    elif path.read_bytes() != content:
        raise WsodError(f"{path} exists with other content. Name a new directory.")
