"""Time the planning of a run on many tiny images of 200 classes.

    python -m benchmarks.planning [IMAGE_COUNT]

The first plan reads every image. Later ones reuse that scan.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.tables import print_header, print_row
from benchmarks.timed_runs import time_wsod_command

CLASS_COUNT = 200
IMAGE_SIDE = 64
OBJECT_SIDE = 30


def write_dataset(directory: Path, image_count: int) -> None:
    """Write `image_count` gray images, each with a square of its class's color, to `directory`."""
    rng = np.random.default_rng(0)
    rows = ["image,label,x1,y1,x2,y2"]
    colors = rng.integers(256, size=(CLASS_COUNT, 3))
    for index in range(image_count):
        class_id = index % CLASS_COUNT
        x, y = rng.integers(4, OBJECT_SIDE, 2)
        pixels = np.full((IMAGE_SIDE, IMAGE_SIDE, 3), 128, np.uint8)
        pixels[y : y + OBJECT_SIDE, x : x + OBJECT_SIDE] = colors[class_id]
        name = f"{index // 1000}/{index}.jpg"
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        # The JPEG comment makes every file unique, so that none counts as a duplicate.
        Image.fromarray(pixels).save(directory / name, quality=95, comment=name)
        rows.append(f"{name},class{class_id},{x},{y},{x + OBJECT_SIDE},{y + OBJECT_SIDE}")
    (directory / "tags.csv").write_text("\n".join(rows))


def main(image_count: str = "20000") -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        data_directory = Path(temp_directory, "data")
        write_dataset(data_directory, int(image_count))
        command = ["run", data_directory, "--out", Path(temp_directory, "out"), "--"]
        dry_run = [*command, "--dry-run", "--quiet", "all"]
        first_seconds = time_wsod_command(*dry_run)
        time_wsod_command(*command, "--list-rules")  # stores the scan, unlike a dry run
        later_seconds = time_wsod_command(*dry_run)
    print_header("`fast`", "Images", "First plan, seconds", "Later plans, seconds")
    print_row(f"{int(image_count):,}", f"{first_seconds:.1f}", f"{later_seconds:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
