"""The rule that keeps images with false labels out of an export for training."""

from collections.abc import Iterable

from wsod.data.annotations.labeled_images import LabeledImage

OMITTED_IMAGES_FILE = "omitted_images.log"


def find_omission_reason(
    image: LabeledImage, expected_labels: Iterable[str], is_untagged: bool
) -> str | None:
    """Return why a detector could learn an object in `image` as background, or None if it could not.

    Args:
        image: The image with the predicted boxes that would be exported.
        expected_labels: The image's tags, or if it is untagged, the classes that the model detects in it.
        is_untagged: Whether the image lacks tags, so that nothing confirms that it is empty.
    """
    if missing_labels := set(expected_labels) - {box.label for box in image.boxes}:
        return f"no box for {', '.join(sorted(missing_labels))}"
    return "untagged, and no box" if is_untagged and not image.boxes else None
