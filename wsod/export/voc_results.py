"""Write detections in the submission format of the PASCAL VOC evaluation server."""

from pathlib import Path
from urllib.parse import quote

import pandas as pd

COMPETITION = "comp4"  # detection with external training data, which a pretrained backbone counts as


def write_voc_results(
    detections: pd.DataFrame, classes: list[str], split: str, output_directory: Path
) -> None:
    """Write one file per class, with lines `id score xmin ymin xmax ymax` in 1-based pixels.

    Args:
        detections: The columns `image_id`, `label`, `score`, and `x1` to `y2` in 0-based pixels.
        classes: The class names. A class without detections gets an empty file.
        split: The image set in the file names, such as "test".
        output_directory: An existing directory.
    """
    for label in classes:
        lines = (
            f"{quote(box.image_id)} {box.score:.6g} "
            f"{box.x1 + 1:.1f} {box.y1 + 1:.1f} {box.x2:.1f} {box.y2:.1f}\n"
            for box in detections[detections["label"] == label].itertuples()
        )
        name = quote(f"{COMPETITION}_det_{split}_{label}.txt", safe="")
        (output_directory / name).write_text("".join(lines), "utf-8")
