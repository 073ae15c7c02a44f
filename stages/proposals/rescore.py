"""P², WSRPN's refined proposals (Eq. 2)."""

from wsod.config.settings import Count, UnitInterval
from wsod.stages.base import Proposer
from wsod.stages.inputs import ImageInputs
from wsod.values import Boxes


class Rescore(Proposer):
    """P²: each proposal's objectness times the head's foreground probability (WSRPN, Eq. 2)."""

    needs = {"head": "head", "features": "features", "proposals": "proposals"}

    count: Count = 2000
    """N², the maximum number of proposals per image."""
    head_boxes: bool = True
    """If the head is a `voter`, add the boxes that it generates."""
    nms: UnitInterval = 0.75
    """The IoU threshold of non-maximum suppression."""

    def compute(self, image: ImageInputs) -> Boxes:
        from wsod.kernels.suppression import nms

        proposals = image.boxes("proposals")
        rescored = image.head().rescore(image.features(), proposals, image.picture.size, self.head_boxes)
        # Always on the CPU: copying one image's boxes to a GPU takes longer than their NMS.
        keep_indices = nms(rescored.xyxy, rescored.scores, self.nms, limit=self.count)
        return rescored[keep_indices]
