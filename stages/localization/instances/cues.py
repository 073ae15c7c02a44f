"""Cues to whether a candidate is one whole object of a class, and neither a part nor a group.

Shapes: N candidates of one image, C feature channels.
"""

import numpy as np
import pandas as pd

from wsod.geometry import CORNERS, area, intersection, iou, paired_iou
from wsod.stages.localization.instances.candidates import EPSILON, Candidates
from wsod.values import Boxes

LOG_OFFSET = 0.02
MIN_EVIDENCE = 0.01
MIN_CONTAINMENT = 0.8  # of the inner mask's area
MAX_NESTED_IOU = 0.6
MAX_DISJOINT_OVERLAP = 0.2  # of the smaller mask's area
MIN_MEMBER_AREA = 0.06  # of the group's area
MIN_MEMBER_DENSITY = 0.6  # of the group's class density
FULL_POINT_QUALITY = 0.8
TEACHER_BOX_QUALITY = 0.3
PROTOTYPE_NEIGHBORS = 5
# Over this range of IoU with a teacher's box, a box moves from none to half of the way to their union.
EXTENSION_IOU_RANGE = (0.55, 0.75)
EXTENSION_FRACTION_RANGE = (0, 0.5)


def compute_image_cues(
    candidates: Candidates, embeddings: np.ndarray, tag_index: int, detections: Boxes
) -> pd.DataFrame:
    """Compute the cues of one tag of one image.

    Args:
        candidates: The image's candidates.
        embeddings: Their (N, C) centered, unit-norm features.
        tag_index: The index of the class among the image's tags.
        detections: The teacher's detections of the class, at least one, with scores of about 1 if typical.

    Returns:
        A row for each candidate that overlaps a detection, indexed by the candidate's index. The column
        `prior` ranks the candidates by the teacher and the segmenter alone.
    """
    boxes = candidates.xyxy
    qualities = candidates.qualities
    is_segment = qualities > 0
    teacher_ious = iou(boxes, detections.xyxy)
    inside_fractions = intersection(boxes[:, None], detections.xyxy) / (area(boxes)[:, None] + EPSILON)
    evidence = (detections.scores * np.sqrt(teacher_ious) * inside_fractions).max(axis=1)

    # Pairwise relations, in which [i, j] describes candidate i relative to candidate j.
    areas = np.diag(candidates.intersections) + EPSILON
    containment = candidates.intersections / areas[:, None]
    is_nested = (containment > MIN_CONTAINMENT) & (iou(boxes, boxes) < MAX_NESTED_IOU)
    is_disjoint = np.maximum(containment, containment.T) < MAX_DISJOINT_OVERLAP
    similarities = (embeddings @ embeddings.T).clip(0)
    area_ratios = np.minimum.outer(areas, areas) / np.maximum.outer(areas, areas)
    peer_scores = is_disjoint * similarities * area_ratios**0.25
    densities = candidates.class_densities[:, tag_index]

    # A part lies in a good mask of its class, and does not look like it.
    whole_scores = qualities * (candidates.point_qualities / FULL_POINT_QUALITY).clip(max=1)
    whole_scores = whole_scores * (densities / (densities[:, None] + EPSILON)).clip(max=1)
    part_scores = (is_nested * whole_scores * (1 - similarities)).max(axis=1)

    # A group holds two disjoint masks of its class that look alike.
    is_member = is_nested & (areas[:, None] > MIN_MEMBER_AREA * areas)
    is_member &= densities[:, None] > MIN_MEMBER_DENSITY * densities
    pair_scores = peer_scores * np.minimum.outer(qualities, qualities)
    group_scores = [pair_scores[np.ix_(members, members)].max(initial=0) for members in is_member.T]

    teacher_overlaps = detections.scores * teacher_ious**2
    extended_boxes = extend_boxes(boxes, detections.xyxy[teacher_overlaps.argmax(axis=1)])
    cues = pd.DataFrame(extended_boxes, columns=CORNERS).assign(
        prior=evidence * np.where(is_segment, qualities, TEACHER_BOX_QUALITY),
        evidence=np.log(evidence + LOG_OFFSET),
        teacher_overlap=np.log(teacher_overlaps.max(axis=1) + LOG_OFFSET),
        point_quality=candidates.point_qualities,
        box_quality=candidates.box_qualities,
        class_fraction=np.log(candidates.class_fractions[:, tag_index] + LOG_OFFSET),
        part=part_scores,
        group=group_scores,
        repetition=(peer_scores * similarities * qualities).max(axis=1) * is_segment,
    )
    return cues[evidence > MIN_EVIDENCE]


def extend_boxes(boxes: np.ndarray, teacher_boxes: np.ndarray) -> np.ndarray:
    """Grow each of the (N, 4) `boxes` toward its row of `teacher_boxes`, since masks omit thin parts."""
    ious = paired_iou(boxes, teacher_boxes)
    fractions = np.interp(ious, EXTENSION_IOU_RANGE, EXTENSION_FRACTION_RANGE).astype(np.float32)
    offsets = teacher_boxes - boxes
    outward_offsets = np.hstack([offsets[:, :2].clip(max=0), offsets[:, 2:].clip(min=0)])
    return boxes + fractions[:, None] * outward_offsets


def compute_prototype_similarities(
    embeddings: np.ndarray, image_indices: np.ndarray, priors: np.ndarray
) -> np.ndarray:
    """Compare the candidates of one class with its prototypes, the best candidates of the other images.

    Args:
        embeddings: The (R, C) unit-norm features of the class's candidates in all images.
        image_indices: The (R,) image of each.
        priors: The (R,) scores that select each image's prototype.

    Returns:
        The (R,) mean cosine similarity to the nearest prototypes, less that of the median prototype.
    """
    prototype_indices = pd.Series(priors).groupby(image_indices).idxmax().to_numpy()
    similarities = embeddings @ embeddings[prototype_indices].T
    similarities[image_indices[:, None] == image_indices[prototype_indices]] = 0
    neighbor_count = np.clip(len(prototype_indices) - 1, 1, PROTOTYPE_NEIGHBORS)
    means = np.sort(similarities, axis=1)[:, -neighbor_count:].mean(axis=1)
    return means - np.median(means[prototype_indices])
