"""Find the images that an export must omit: private ones, and those whose labels would be false."""

from collections.abc import Iterable

import numpy as np

from wsod.artifacts.migrations import read_images_table
from wsod.data.annotations.labeled_images import LabeledImage
from wsod.export.omissions import find_omission_reason
from wsod.graph.finished_run import Run
from wsod.review.run_labels import read_predictions, read_tags_by_image


def get_private_image_ids(run: Run) -> set[str]:
    """Return the ids of the images of `run` that its data marks as private."""
    images = read_images_table(run.directory)
    return set(images["image_id"].filter(images["private"]).to_pylist())


def find_incomplete_images(run: Run, images: Iterable[LabeledImage]) -> dict[str, str]:
    """Find the images in which a detector trained on the export would learn an object as background.

    A tagged image needs a box for each tag. An untagged image needs at least one box, and one for each
    class that the model detects in it at its own threshold. The user's annotations are always complete.

    Args:
        run: The run that `images` are from.
        images: The images with the boxes that would be exported.

    Returns:
        The reason for each such image, by image id.
    """
    tags = read_tags_by_image(run)
    untagged_ids = set(run.images.loc[run.images["split"] == "untagged", "image_id"])
    predictions = read_predictions(run) if untagged_ids else {}
    reasons = {}
    for image in images:
        if image.source == "user":
            continue
        is_untagged = image.image_id in untagged_ids
        expected_labels: Iterable[str] = tags.get(image.image_id, ())
        if is_untagged and image.image_id in predictions:
            expected_labels = np.asarray(predictions[image.image_id].labels)
        if reason := find_omission_reason(image, expected_labels, is_untagged):
            reasons[image.image_id] = reason
    return reasons
