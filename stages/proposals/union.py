"""The union of several sets of proposals."""

import numpy as np

from wsod.config.settings import Count
from wsod.stages.base import Proposer
from wsod.stages.inputs import ImageInputs
from wsod.values import Boxes


class Union(Proposer):
    """Up to four sets of proposals, interleaved by rank. Their scores are not comparable, so all become 1."""

    needs = dict.fromkeys(("first", "second", "third", "fourth"), "proposals")
    optional = ("third", "fourth")

    count: Count = 4000
    """The maximum number of proposals per image."""

    def compute(self, image: ImageInputs) -> Boxes:
        proposal_sets = [image.boxes(role) for role in self.needs if role in image]
        ranks = np.concatenate([np.arange(len(proposals)) for proposals in proposal_sets])
        boxes = np.vstack([proposals.xyxy for proposals in proposal_sets])
        return Boxes.unscored(boxes[np.argsort(ranks, kind="stable")])[: self.count]
