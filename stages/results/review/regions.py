"""Embed one region for each tag of each image: the top-scoring detection of the tag's class."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from wsod.geometry import rescale
from wsod.kernels.float16 import convert_float16_to_float32
from wsod.stages.inputs import ImageInputs
from wsod.stages.pseudo_labels import select_top_box_per_class


@dataclass(frozen=True)
class TagRegions:
    """R regions, sorted by image.

    Attributes:
        image_indices: (R,).
        labels: (R,) class IDs.
        scores: (R,) detection scores.
        embeddings: (R, 2, C) float16: the mean features of the box, and of its image.
    """

    image_indices: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    embeddings: np.ndarray

    def __len__(self) -> int:
        return len(self.image_indices)

    def __getitem__(self, rows: np.ndarray) -> "TagRegions":
        return TagRegions(
            self.image_indices[rows], self.labels[rows], self.scores[rows], self.embeddings[rows]
        )


def embed_regions(images: Iterable[ImageInputs], classes: Sequence[str], tags: np.ndarray) -> TagRegions:
    """Embed each tag's top detection. A tag without a detection gets the whole image, with score 0.

    Args:
        images: N tagged images, then any untagged ones, whose one region is their top detection. They have
            the input `detections`, and optionally `features`.
        classes: The K class names, sorted.
        tags: (N, K) bool.
    """
    image_regions = []
    for image_index, image in enumerate(images):
        size = image.picture.size
        top_boxes = select_top_box_per_class(image.boxes("detections"))
        detected_ids = top_boxes.get_class_ids(classes)
        class_scores = np.zeros(len(classes), np.float32)
        class_scores[detected_ids] = top_boxes.scores
        class_boxes = np.tile([0.0, 0, *size], (len(classes), 1))
        class_boxes[detected_ids] = top_boxes.xyxy
        if image_index < len(tags):
            class_ids = np.flatnonzero(tags[image_index])
        else:
            class_ids = class_scores.argmax(0, keepdims=True)
        if "features" in image:
            features = convert_float16_to_float32(image.features()[0].values)
        else:
            features = class_scores[None, None]  # a 1 × 1 feature map
        height, width, channels = features.shape
        embeddings = np.empty((len(class_ids), 2, channels), np.float16)
        for row, box in enumerate(rescale(class_boxes[class_ids], size, (width, height))):
            embeddings[row, 0] = _average_pool_box(features, box)
        embeddings[:, 1] = features.mean(axis=(0, 1))
        image_indices = np.full(len(class_ids), image_index)
        image_regions.append((image_indices, class_ids, class_scores[class_ids], embeddings))
    return TagRegions(*map(np.concatenate, zip(*image_regions, strict=True)))


def normalize_embeddings(regions: TagRegions) -> np.ndarray:
    """Return the (R, 2C) float32 embeddings of `regions`: centered, unit-norm, and with equal-norm halves."""
    embeddings = regions.embeddings.astype(np.float32)
    embeddings -= embeddings.mean(axis=0)
    squared_norms = np.einsum("rpc,rpc->rp", embeddings, embeddings)
    embeddings /= np.maximum(np.sqrt(2 * squared_norms), 1e-6)[..., None]
    return embeddings.reshape(len(embeddings), -1)


def _average_pool_box(features: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Average (H, W, C) `features` over the locations that `box` touches, which are at least one."""
    height, width, _ = features.shape
    left, top = np.minimum(box[:2].astype(int), (width - 1, height - 1))
    right, bottom = np.maximum(np.ceil(box[2:]).astype(int), (left + 1, top + 1))
    return features[top:bottom, left:right].mean(axis=(0, 1))
