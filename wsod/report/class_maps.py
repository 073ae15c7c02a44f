"""The class maps of a sample of training images, computed as training computes them."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from wsod.data.images.decoding import LazyImage
from wsod.errors import WsodError
from wsod.graph.finished_run import Run
from wsod.graph.runner import GraphRunner, ImageValues
from wsod.graph.topology import parse_nodes
from wsod.report.images import encode_data_uri
from wsod.runtime.parallel import thread_map
from wsod.stages.localization.class_maps.model import PatchClassifier

MAX_IMAGE_COUNT = 60
MAX_MAPS_PER_IMAGE = 16
COLUMNS = ["image_id", "label", "node", "data_uri"]


def render_class_maps(run: Run, image_ids: pd.Index) -> pd.DataFrame:
    """Render a heat map for each tag of a sample of training images.

    Args:
        run: The finished run. One without a `class_maps` node gives no rows.
        image_ids: The images to sample from, preferred ones first. Each class gets an equal share.

    Returns:
        Rows of `COLUMNS`. A map spans its image, and has one pixel for each patch.
    """
    node_names = [name for name, output_type in run.output_types.items() if output_type == "class_maps"]
    if not node_names:
        return pd.DataFrame(columns=COLUMNS)
    nodes = parse_nodes(run.config["nodes"])
    runner = GraphRunner(nodes, {name: run.directory / name for name in nodes}, "cpu")
    labels_by_image = _sample_tags(run, image_ids)

    def render_image(image_id: str) -> list[tuple[str, ...]]:
        try:
            return list(
                islice(
                    _render_maps(run, runner, node_names, image_id, labels_by_image[image_id]),
                    MAX_MAPS_PER_IMAGE,
                )
            )
        except (
            WsodError
        ):  # Its features are not cached, and its file is unreadable. The page then names the file.
            return []

    images = thread_map(render_image, list(labels_by_image), "class maps rendered", quiet_if_quick=True)
    return pd.DataFrame([row for rows in images for row in rows], columns=COLUMNS)


def _sample_tags(run: Run, image_ids: pd.Index) -> dict[str, list[str]]:
    training_ids = image_ids[run.images.loc[image_ids, "split"] == "train"]
    tags = training_ids.to_frame(index=False, name="image_id").merge(run.table("tags"))
    tags = tags[tags["label"].isin(run.classes)]
    tags = tags.assign(rank=tags.groupby("label").cumcount()).sort_values("rank", kind="stable")
    tags = tags[tags["image_id"].isin(tags["image_id"].unique()[:MAX_IMAGE_COUNT])]
    return {image_id: list(labels) for image_id, labels in tags.groupby("image_id")["label"]}


def _render_maps(
    run: Run, runner: GraphRunner, node_names: list[str], image_id: str, labels: list[str]
) -> Iterator[tuple[str, ...]]:
    record = run.get_image_record(image_id)
    image = LazyImage(Path(record["path"]), (record["width"], record["height"]))
    values = ImageValues(runner, image, partial(_read_stored, run, image_id))
    class_ids = np.array([run.classes.index(label) for label in labels])
    for name in node_names:
        classifier = runner.get_model(name)
        assert isinstance(classifier, PatchClassifier)
        maps = classifier.predict_masks(values.get_node_inputs(name).features()[0], class_ids)
        for label, class_map in zip(labels, maps.transpose(2, 0, 1), strict=True):
            colors = cv2.applyColorMap((255 * class_map.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_INFERNO)
            yield image_id, label, name, encode_data_uri(Image.fromarray(colors[..., ::-1]), quality=90)


def _read_stored(run: Run, image_id: str, node: str) -> object:
    return run.stored(node, image_id) if run.config["nodes"][node]["cache"] else None
