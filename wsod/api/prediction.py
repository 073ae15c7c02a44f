"""`wsod.predict`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wsod.api.settings import PathLike
from wsod.runtime.memory import suspend_garbage_collection
from wsod.runtime.progress import ensure_logging


def predict(
    model_dir: PathLike,
    sources: PathLike | Iterable[PathLike] = (),
    to: PathLike | None = None,
    draw: PathLike | None = None,
    counts: PathLike | None = None,
    **options: Any,
) -> None:
    """Detect objects and write the results to files, as `wsod predict` does. `Detector` returns tables.

    Args:
        model_dir: A run's `model` directory.
        sources: Image files, video files or directories of them.
        to: The table of boxes to write, or with `export_format`, a new directory.
        draw: A directory for copies with the boxes drawn.
        counts: The table of counts to write.
        **options: The command's other options, such as `track=True`, `camera=0` or `export_format="yolo"`.

    Raises:
        WsodError: An input cannot be read. The results of the others are written first.
    """
    with suspend_garbage_collection():
        from wsod.inference.files import predict_files

    ensure_logging()
    paths = [Path(source) for source in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    to_path, draw_path, counts_path = (None if path is None else Path(path) for path in (to, draw, counts))
    predict_files(Path(model_dir), paths, to_path, draw_path, counts=counts_path, **options)
