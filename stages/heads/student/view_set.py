"""Draw the student's augmented views from a training set."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from wsod.data.images.decoding import LazyImage
from wsod.geometry import iou, scale_to_long_side
from wsod.stages.heads.labels import Labels
from wsod.stages.heads.student import Student
from wsod.stages.heads.student.copy_paste import Cutout, cut_out_object, paste_objects
from wsod.stages.heads.student.supervision import read_instances
from wsod.stages.heads.student.views import MAX_ZOOM, sample_view, select_resolution
from wsod.stages.proposals.segmenter.masks import decode_mask
from wsod.stages.training_set import TrainingSet, memoize

# The fraction of the views that show annotated images, if the pseudo-labels have weights of 1 and of 0.
ANNOTATED_FRACTION_RANGE = (0.4, 0.8)
MAX_CUTOUTS = 500
MIN_CUTOUT_IOU = 0.7
MIN_CUTOUT_WEIGHT = 0.25


class ViewSet:
    """A fixed assignment of views to images. Each view can be rendered with any augmentation.

    Args:
        settings: The student's settings.
        data: The training set.
        labels: The labels by image index, with at least one object among them.
        stride: The backbone's stride in pixels.

    Attributes:
        resolution: The scale of the views and of inference.
        image_indices: The image of each view, in ascending order.
    """

    def __init__(
        self, settings: Student, data: TrainingSet, labels: Mapping[int, Labels], stride: int
    ) -> None:
        self._data = data
        self._labels = labels
        self._paste_fraction = settings.paste_fraction
        self._sizes = {index: data.image(index).picture.size for index in labels}
        self._load_pixels = memoize(self._decode_image)

        # Annotations define the objects, and pseudo-labels may have another extent.
        indices = [index for index, boxes in data.boxes.items() if len(boxes)] or list(labels)
        self.resolution = select_resolution(
            [labels[index] for index in indices],
            [self._sizes[index] for index in indices],
            stride,
            settings.object_side,
            settings.long_side,
        )
        width, height = self.resolution.view_size
        view_count = max(len(labels), settings.patch_count * stride**2 // (width * height))
        is_annotated = np.array([index in data.boxes for index in labels])
        weights = [image.background_weight for index, image in labels.items() if index not in data.boxes]
        annotated_fraction = np.interp(1 - np.mean(weights or [0]), (0, 1), ANNOTATED_FRACTION_RANGE)
        rng = np.random.default_rng(data.seed)
        view_counts = allocate_views(is_annotated, float(annotated_fraction), view_count, rng)
        self.image_indices = np.repeat(list(labels), view_counts).tolist()
        self._cutouts = list(self._iter_cutouts(settings, rng)) if settings.paste_fraction else []

    def __len__(self) -> int:
        return len(self.image_indices)

    def render_views(
        self, view_indices: Iterable[int], rng: np.random.Generator
    ) -> tuple[np.ndarray, Sequence[Labels]]:
        """Return the (N, height, width, 3) uint8 pixels and labels of `view_indices`, augmented by `rng`."""
        pixels, labels = zip(*(self._render_view(index, rng) for index in view_indices), strict=True)
        return np.stack(pixels), labels

    def _render_view(self, view_index: int, rng: np.random.Generator) -> tuple[np.ndarray, Labels]:
        index = self.image_indices[view_index]
        view = sample_view(self._sizes[index], self._labels[index], self.resolution, rng)
        pixels = view.render_pixels(LazyImage(Image.fromarray(self._load_pixels(index))))
        labels = view.transform_labels(self._labels[index])
        if self._cutouts and rng.random() < self._paste_fraction:
            return paste_objects(pixels, labels, self._cutouts, rng)
        return pixels, labels

    def _decode_image(self, index: int) -> np.ndarray:
        size = scale_to_long_side(self._sizes[index], MAX_ZOOM * self.resolution.long_side, upscale=False)
        return self._data.image(index).picture.resized(size)

    def _iter_cutouts(self, settings: Student, rng: np.random.Generator) -> Iterator[Cutout]:
        """Yield from random images the best instance that has a mask and agrees with a trusted label."""
        instances = read_instances(settings, self._data)
        for index in rng.permutation(sorted(instances.keys() & self._labels.keys()))[:MAX_CUTOUTS].tolist():
            boxes = instances[index]
            labels = self._labels[index]
            class_ids = boxes.get_class_ids(self._data.classes)
            is_match = iou(boxes.xyxy, labels.xyxy) >= MIN_CUTOUT_IOU
            is_match &= (class_ids[:, None] == labels.class_ids) & (labels.weights >= MIN_CUTOUT_WEIGHT)
            masks = np.asarray(boxes.masks)
            for row in np.flatnonzero(is_match.any(axis=1) & masks.astype(bool))[:1]:
                image = self._data.image(index).picture
                crop = cut_out_object(
                    image, boxes.xyxy[row], decode_mask(masks[row]), self.resolution.long_side
                )
                if crop:
                    yield Cutout(crop, class_ids[row])


def allocate_views(
    is_annotated: np.ndarray, annotated_fraction: float, view_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Divide the views among the images, evenly among the annotated ones and evenly among the others.

    Args:
        is_annotated: (N,) booleans.
        annotated_fraction: The minimum fraction of the views for annotated images, if there are any.
        view_count: The total number of views.
        rng: Decides which images get the remainder.

    Returns:
        The (N,) number of views of each image.
    """
    fraction = max(annotated_fraction, is_annotated.mean()) if is_annotated.any() else 0
    annotated_view_count = round(fraction * view_count)
    annotated_indices = np.resize(rng.permutation(np.flatnonzero(is_annotated)), annotated_view_count)
    other_indices = np.resize(
        rng.permutation(np.flatnonzero(~is_annotated)), view_count - annotated_view_count
    )
    return np.bincount(np.concatenate([annotated_indices, other_indices]), minlength=len(is_annotated))
