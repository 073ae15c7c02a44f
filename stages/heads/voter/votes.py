"""The votes of one image, and their decoding into detections or proposal scores.

Shapes: V votes, K classes, R boxes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wsod.geometry import Size, area, rescale
from wsod.kernels.votes import refine_box_edges, tally_votes
from wsod.stages.heads.voter import Voter
from wsod.stages.heads.voter.box_voting import PROPOSAL_SUPPORT, SupportRule, vote_boxes
from wsod.values import Boxes

# A class whose maximum probability is below this gets a single box, without box voting.
MIN_CLASS_PROBABILITY = 0.05
EDGE_REFINEMENT_PASSES = 2
# Added to every proposal's support score, so that the edge score still ranks proposals without votes.
BASE_SUPPORT = 0.01


class Votes(NamedTuple):
    """The boxes that an image's patches predict. Coordinates are in patches of `grid_size`.

    Attributes:
        grid_size: Width and height of the feature map.
        patch_count: Patches in all views, including those that cast no vote.
        boxes: (V, 4) xyxy votes.
        patch_centers: (V, 2) xy center of the patch that cast each vote.
        probabilities: (V, K) class probabilities of that patch.
    """

    grid_size: Size
    patch_count: int
    boxes: np.ndarray
    patch_centers: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def merge_views(cls, views: Sequence["Votes"]) -> "Votes":
        """Concatenate `views` on the first one's grid. Each patch has one vote, so finer views weigh more."""
        grid_size = views[0].grid_size
        boxes = [rescale(view.boxes, view.grid_size, grid_size) for view in views]
        centers = [
            view.patch_centers * np.divide(grid_size, view.grid_size, dtype=np.float32) for view in views
        ]
        return cls(
            grid_size=grid_size,
            patch_count=sum(view.patch_count for view in views),
            boxes=np.vstack(boxes),
            patch_centers=np.vstack(centers),
            probabilities=np.vstack([view.probabilities for view in views]),
        )

    @property
    def patch_area(self) -> float:
        """The grid area per vote. It makes a box's support independent of the number of views."""
        width, height = self.grid_size
        return width * height / self.patch_count

    def rescore_proposals(
        self, proposals: Boxes, image_size: Size, add_votes: bool, area_exponent: float
    ) -> Boxes:
        """Apply WSRPN's Eq. 2, with class-agnostic vote support as the probability of an object.

        Args:
            proposals: Boxes in image pixels, with non-negative objectness scores.
            image_size: Width and height in pixels.
            add_votes: Whether to prepend the votes as proposals of maximum objectness.
            area_exponent: Scores are divided by this power of the box's area.

        Returns:
            The rescored boxes in image pixels, unsorted and before NMS.
        """
        boxes = rescale(proposals.xyxy, image_size, self.grid_size)
        objectness = proposals.scores / proposals.scores.max(initial=1e-12)
        if add_votes:
            boxes = np.vstack([self.boxes, boxes])
            objectness = np.append(np.ones(len(self.boxes)), objectness)
        vote_masses = self.probabilities.sum(axis=1) * self.patch_area
        support = tally_votes(boxes, self.boxes, vote_masses).support
        areas = area(boxes)
        probabilities = (PROPOSAL_SUPPORT.compute_score(support, areas) + BASE_SUPPORT) / (1 + BASE_SUPPORT)
        scores = objectness * probabilities / (areas + 1) ** area_exponent
        return Boxes(rescale(boxes, self.grid_size, image_size), scores.astype(np.float32))

    def decode_detections(
        self, proposals: Boxes, image_size: Size, settings: Voter
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run box voting for each class.

        Args:
            proposals: Initial boxes in image pixels. If there are none, the votes are the initial boxes.
            image_size: Width and height in pixels.
            settings: The decoding settings.

        Returns:
            (R, 4) xyxy boxes in image pixels, and (R, K) scores that are zero outside each box's class.
            Every class has at least one box.
        """
        initial_boxes = rescale(proposals.xyxy, image_size, self.grid_size)
        # An improbable class keeps the vote of its most probable patch, with a score below any voted box's.
        max_probabilities = self.probabilities.max(axis=0)
        fallback_scores = max_probabilities * MIN_CLASS_PROBABILITY * max_probabilities
        boxes_per_class = list(self.boxes[self.probabilities.argmax(axis=0), None])
        scores_per_class = list(fallback_scores[:, None])
        for class_id in np.flatnonzero(max_probabilities >= MIN_CLASS_PROBABILITY).tolist():
            class_boxes, class_scores = self._decode_class(class_id, initial_boxes, settings)
            boxes_per_class[class_id] = class_boxes
            scores_per_class[class_id] = class_scores

        class_count = len(boxes_per_class)
        class_ids = np.repeat(np.arange(class_count), [len(boxes) for boxes in boxes_per_class])
        scores = np.zeros((len(class_ids), class_count), np.float32)
        scores[np.arange(len(class_ids)), class_ids] = np.concatenate(scores_per_class)
        return rescale(np.concatenate(boxes_per_class), self.grid_size, image_size), scores

    def _decode_class(
        self, class_id: int, initial_boxes: np.ndarray, settings: Voter
    ) -> tuple[np.ndarray, np.ndarray]:
        probabilities = self.probabilities[:, class_id]
        max_probability = probabilities.max()
        is_voting = probabilities >= settings.voting_share * max_probability
        votes = self.boxes[is_voting]
        weights = probabilities[is_voting]
        centers = self.patch_centers[is_voting]
        if not len(initial_boxes):
            initial_boxes = votes

        rule = SupportRule(settings.fill, settings.half_score_votes)
        boxes, scores = vote_boxes(initial_boxes, votes, weights, rule, self.patch_area)
        for _ in range(EDGE_REFINEMENT_PASSES):
            boxes = refine_box_edges(boxes, votes, centers, weights, settings.side_quantile)
        return boxes, scores * max_probability
