"""Find duplicates and near-duplicates by their thumbnails, as the edges of a graph over the images.

Two images are near-duplicates when the gradients of their thumbnails point the same way. That survives noise,
compression, resizing, a change of exposure and a small shift. Gradients are hashed by random hyperplanes
(SimHash), so the Hamming distance estimates their angle. Only neighbors in some sort order of the hashes are
compared, so the search stays close to linear.
"""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wsod.data.images.metadata import THUMBNAIL_SIDE, ImageMetadata

MAX_ANGLE = 18  # in degrees
MIN_GRADIENT_NORM = 40  # a flatter thumbnail resembles too many others
HASH_COUNT = 24
HASH_BITS = 32
GRADIENT_COUNT = 2 * 3 * THUMBNAIL_SIDE * (THUMBNAIL_SIDE - 1)
BATCH_SIZE = 2048


class DuplicateGraph(NamedTuple):
    """An undirected graph whose edges join near-duplicate images. An edge may occur several times."""

    image_count: int
    edges: np.ndarray  # (2, E) image indices
    distances: np.ndarray  # (E,) in degrees; 0 for duplicates

    def select_edges(self, mask: np.ndarray) -> "DuplicateGraph":
        """Return the graph of the edges where the (E,) boolean `mask` is set."""
        return DuplicateGraph(self.image_count, self.edges[:, mask], self.distances[mask])

    def add_edges(self, edges: np.ndarray, distance: float) -> "DuplicateGraph":
        """Return the graph with the (2, M) `edges` added, each at `distance` degrees."""
        distances = np.append(self.distances, np.full(edges.shape[1], distance))
        return DuplicateGraph(self.image_count, np.hstack([self.edges, edges]), distances)

    def list_directed_edges(self) -> np.ndarray:
        """Return each edge in both directions, as (2, 2E) source and target indices."""
        return np.hstack([self.edges, self.edges[::-1]])

    def label_components(self) -> np.ndarray:
        """Return the (N,) connected component of each image, as labels below N."""
        if not self.edges.size:  # the usual case, which need not import SciPy
            return np.arange(self.image_count)
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        shape = (self.image_count, self.image_count)
        adjacency = coo_array((np.ones(len(self.distances), bool), tuple(self.edges)), shape)
        return connected_components(adjacency, directed=False)[1]


def build_duplicate_graph(images: Sequence[ImageMetadata]) -> DuplicateGraph:
    """Link the `images` whose thumbnails are similar.

    An image with a flat thumbnail, or none, is linked only to images with the same content.
    """
    thumbnails = list(dict.fromkeys(image.thumbnail for image in images if image.thumbnail))
    hashes, is_textured = _hash_thumbnails(thumbnails)
    textured = [thumbnails[index] for index in np.flatnonzero(is_textured)]
    textured_set = set(textured)
    first_indices: dict[str, int] = {}
    duplicates = []
    for index, image in enumerate(images):
        key = image.thumbnail if image.thumbnail in textured_set else get_content_key(image)
        if first_indices.setdefault(key, index) != index:
            duplicates.append((first_indices[key], index))
    pairs, angles = _find_similar_hashes(hashes[is_textured])
    image_indices = np.array([first_indices[thumbnail] for thumbnail in textured], int)
    graph = DuplicateGraph(len(images), image_indices[pairs], angles)
    return graph.add_edges(np.array(duplicates, int).reshape(-1, 2).T, distance=0)


def get_content_key(image: ImageMetadata) -> str:
    """Return the digest of the pixels of `image`, or of its file if that was not decoded."""
    return image.pixel_digest or image.digest


def decode_thumbnails(thumbnails: Sequence[str]) -> np.ndarray:
    """Decode N base64 `thumbnails` to an (N, side, side, 3) uint8 array."""
    samples = np.frombuffer(base64.b64decode("".join(thumbnails)), np.uint8)
    return samples.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)


def _hash_thumbnails(thumbnails: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, HASH_COUNT) hashes, and whether each thumbnail has the texture that they need."""
    hashes = np.empty((len(thumbnails), HASH_COUNT), np.uint32)
    is_textured = np.empty(len(thumbnails), bool)
    planes = np.random.default_rng(0).standard_normal((GRADIENT_COUNT, HASH_COUNT * HASH_BITS), np.float32)
    for start in range(0, len(thumbnails), BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        pixels = decode_thumbnails(thumbnails[batch]).astype(np.float32)
        gradients = np.hstack([np.diff(pixels, axis=axis).reshape(len(pixels), -1) for axis in (1, 2)])
        hashes[batch] = np.packbits(gradients @ planes > 0, axis=1).view(np.uint32)
        is_textured[batch] = np.linalg.norm(gradients, axis=1) >= MIN_GRADIENT_NORM
    return hashes, is_textured


def _find_similar_hashes(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (2, E) rows of `hashes` within `MAX_ANGLE` of each other, and their (E,) angles."""
    pairs = []
    angles = []
    words = hashes.view(np.uint64)
    for column in hashes.T:
        order = np.argsort(column, kind="stable").astype(np.int32)
        sorted_words = words[order]
        hamming_distances = np.bitwise_count(sorted_words[1:] ^ sorted_words[:-1]).sum(axis=1)
        neighbor_angles = hamming_distances * (180 / (HASH_COUNT * HASH_BITS))
        similar = np.flatnonzero(neighbor_angles <= MAX_ANGLE)
        pairs.append([order[similar], order[similar + 1]])
        angles.append(neighbor_angles[similar])
    return np.hstack(pairs), np.concatenate(angles)
