"""A counter's points, drawn as in Fig. 2 of "Learning from Counting"."""

import numpy as np
from PIL import Image, ImageDraw

from wsod.geometry import CORNERS, rescale
from wsod.graph.finished_run import Run
from wsod.report.images import ImageLoader, encode_data_uri, list_public_images

IMAGE_COUNT = 8
IMAGE_SIDE = 320
POINT_RADIUS = 4
PROPOSAL_COUNT = 4


def render_point_images(run: Run, loader: ImageLoader) -> dict[str, str]:
    """Draw the points of `run` on images from `loader`, test images first, as data URIs by image ID."""
    if run.output_types.get("points") != "points":
        return {}
    image_ids = run.images.loc[list_public_images(run)].sort_values("split", kind="stable").index
    drawings = {image_id: draw_points(run, image_id, loader) for image_id in image_ids[:IMAGE_COUNT]}
    return {image_id: encode_data_uri(drawing) for image_id, drawing in drawings.items() if drawing}


def draw_points(run: Run, image_id: str, loader: ImageLoader | None = None) -> Image.Image | None:
    """Draw the points and a sample of the top point's proposals in red, and the ground truth in blue.

    Args:
        run: A run with a `points` node.
        image_id: The image to draw on.
        loader: The source of the run's images. By default, a new one.

    Returns:
        The drawing, or None if the image cannot be loaded.
    """
    image = (loader or ImageLoader(run)).load(image_id, IMAGE_SIDE)
    if image is None:
        return None
    original_size = tuple(run.get_image_record(image_id)[["width", "height"]])
    points = run.stored("points", image_id).xy
    proposals = _sample_proposals(run, image_id, points[0])
    truth = run.table("truth", image_id)[CORNERS].to_numpy()
    canvas = ImageDraw.Draw(image)
    for boxes, color, width in ((proposals, "red", 1), (truth, "blue", 2)):
        for box in rescale(boxes, original_size, image.size).tolist():
            canvas.rectangle(box, outline=color, width=width)
    for point in (points * image.size / original_size).tolist():
        canvas.circle(point, POINT_RADIUS, "red", "white")
    return image


def _sample_proposals(run: Run, image_id: str, point: np.ndarray) -> np.ndarray:
    if run.output_types.get("proposals") != "proposals":
        return np.zeros((0, 4))
    boxes = run.stored("proposals", image_id).xyxy
    centered = boxes[np.isclose((boxes[:, :2] + boxes[:, 2:]) / 2, point, atol=0.5).all(axis=1)]
    return centered[:: len(centered) // PROPOSAL_COUNT + 1]
