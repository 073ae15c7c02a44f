"""Draw detections on an image."""

import pandas as pd
from PIL import Image

from wsod.errors import WsodError
from wsod.geometry import CORNERS
from wsod.inference.predictor import ImageLike, to_lazy_image
from wsod.report.drawing import draw_boxes


def draw(image: ImageLike, boxes: pd.DataFrame, long_side: int | None = None) -> Image.Image:
    """Draw boxes on a copy of an image.

    Args:
        image: A path, a PIL image or a uint8 array.
        boxes: Rows of `x1, y1, x2, y2` in pixels, such as a `Detector`'s. `label` and `score` form a caption.
        long_side: The long side of the drawing in pixels. By default, the image's.
    """
    if missing_columns := [name for name in CORNERS if name not in boxes]:
        raise WsodError(f"boxes: the table lacks the columns {', '.join(missing_columns)}.")
    lazy_image = to_lazy_image(image)
    return draw_boxes(lazy_image, boxes, long_side or max(lazy_image.size))
