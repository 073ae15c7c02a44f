"""Draw boxes on images, for `wsod predict --draw` and `wsod show`."""

import colorsys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont, ImageOps, PngImagePlugin

from wsod.data.annotations.dataframes import boxes_to_dataframe
from wsod.data.images.decoding import LazyImage
from wsod.data.output_files import write_tracked_file
from wsod.data.output_markers import DRAWING_MARKER
from wsod.geometry import CORNERS, rescale, scale_to_long_side
from wsod.graph.finished_run import Run
from wsod.report.thresholds import reaches_default_threshold

PANEL_SIDE = 420
PANEL_GAP = 6
TITLE_HEIGHT = 24
MAX_DRAWN_PROPOSALS = 10

Panel = tuple[str, Image.Image]  # with its title


def draw_boxes(image: LazyImage, boxes: pd.DataFrame, long_side: int) -> Image.Image:
    """Draw boxes on a resized copy of an image.

    Args:
        image: The image.
        boxes: Rows of corners in image pixels. Earlier rows are drawn over later ones. The optional columns
            `label` and `score` form a caption.
        long_side: The long side of the drawing, in pixels.
    """
    size = scale_to_long_side(image.size, long_side)
    drawing = Image.fromarray(image.resized(size))
    canvas = ImageDraw.Draw(drawing)
    font = ImageFont.load_default(max(13, max(size) // 50))
    scaled_boxes = rescale(boxes[CORNERS].to_numpy(), image.size, size).tolist()
    rows = boxes.to_dict("records")
    for index in reversed(range(len(rows))):
        box = scaled_boxes[index]
        row = rows[index]
        color = _hash_to_color(row.get("label", str(index)))
        canvas.rectangle(box, outline=color, width=max(2, max(size) // 300))
        if "label" in row:
            caption = f"{row['label']} {row['score']:.2f}" if "score" in row else row["label"]
            max_x = size[0] - canvas.textlength(caption, font)
            origin = (max(0, min(box[0] + 2, max_x)), box[1])
            left, _, right, bottom = canvas.textbbox(origin, caption, font)
            canvas.rectangle((left - 2, box[1], right + 2, bottom + 2), color)
            canvas.text(origin, caption, "black", font)
    return drawing


def save_drawing(drawing: Image.Image, path: Path) -> None:
    """Save `drawing` to `path` as JPEG, PNG or WebP, with a marker that excludes it from data set scans."""
    image_format = Image.registered_extensions()[path.suffix.lower()]
    png_metadata = PngImagePlugin.PngInfo()
    png_metadata.add_text("comment", DRAWING_MARKER)
    marker_options: dict[str, dict[str, object]] = {
        "JPEG": {"comment": DRAWING_MARKER},
        "PNG": {"pnginfo": png_metadata},
        "WEBP": {"xmp": DRAWING_MARKER.encode()},
    }
    with write_tracked_file(path) as temp_path:
        drawing.save(temp_path, image_format, quality=90, **marker_options[image_format])


def draw_overview(run: Run, image_id: str) -> Image.Image:
    """Draw the ground truth, intermediate outputs and predictions of `run` for `image_id`, side by side."""
    image = run.open_image(image_id)
    truth_panel = draw_boxes(image, run.table("truth", image_id), PANEL_SIDE)
    if run.get_image_record(image_id)["split"] == "test":
        title = "detections"
        predictions = run.table("detections", image_id)
        predictions = predictions[reaches_default_threshold(run, predictions)]
    else:
        title = "pseudo-labels"
        predictions = run.table("pseudo_labels", image_id)
    panels = [
        (f"{image_id}, ground truth", truth_panel),
        *_draw_node_panels(run, image_id, image),
        (title, draw_boxes(image, predictions, PANEL_SIDE)),
    ]
    return _concatenate_panels(panels)


def _draw_node_panels(run: Run, image_id: str, image: LazyImage) -> Iterator[Panel]:
    for node, output_type in run.output_types.items():
        if "/" in node:  # a node of another round or variant
            continue
        if output_type == "edges":
            edges = ImageOps.invert(Image.fromarray(run.stored(node, image_id).strength))
            yield node, ImageOps.autocontrast(edges.resize(scale_to_long_side(image.size, PANEL_SIDE)))
        elif output_type == "points":
            xy = run.stored(node, image_id).xy
            radius = max(image.size) / 100
            markers = pd.DataFrame(np.hstack([xy - radius, xy + radius]), columns=CORNERS)
            yield node, draw_boxes(image, markers, PANEL_SIDE)
        elif output_type == "proposals":
            proposals = boxes_to_dataframe(run.stored(node, image_id))
            top_proposals = proposals.head(MAX_DRAWN_PROPOSALS)
            title = f"{node}, top {len(top_proposals)} of {len(proposals):,}"
            yield title, draw_boxes(image, top_proposals, PANEL_SIDE)


def _concatenate_panels(panels: Sequence[Panel]) -> Image.Image:
    _, first_panel = panels[0]
    stride = max(first_panel.width, PANEL_SIDE // 2) + PANEL_GAP
    montage = Image.new("RGB", (stride * len(panels) - PANEL_GAP, first_panel.height + TITLE_HEIGHT), "white")
    for index, (title, panel) in enumerate(panels):
        montage.paste(panel, (index * stride, TITLE_HEIGHT))
        ImageDraw.Draw(montage).text((index * stride + 2, 2), title, "black", ImageFont.load_default(16))
    return montage


def _hash_to_color(name: str) -> tuple[int, ...]:
    hue = zlib.crc32(name.encode()) / 2**32
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.7, 1))
