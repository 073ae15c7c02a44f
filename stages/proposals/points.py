"""LSTM-CCTC's critical points, decoded from an image's first view."""

from collections.abc import Iterator, Mapping

from wsod.stages.base import Node, PerImageNode
from wsod.stages.inputs import ImageInputs, check_type
from wsod.values import CriticalPoints


class Points(PerImageNode[CriticalPoints]):
    """Critical points: the object locations predicted by a counter, or by a head's jointly trained copy."""

    output_type = "points"
    needs = {"features": "features", "counter": "counter", "head": "head"}
    optional = ("counter", "head")
    uses_gpu = True

    def validate_inputs(self, nodes: Mapping[str, Node]) -> Iterator[str]:
        if ("counter" in self.inputs) == ("head" in self.inputs):
            yield ".inputs: set exactly one of `counter` and `head`."
        elif "head" in self.inputs and "counter" not in nodes[self.inputs["head"]].inputs:
            yield f".inputs.head: node '{self.inputs['head']}' has no `counter` input."

    def compute(self, image: ImageInputs) -> CriticalPoints:
        import torch

        from wsod.stages.proposals.counter.extremes import decode_extreme_points
        from wsod.stages.proposals.counter.local import LocalCounter
        from wsod.stages.proposals.counter.model import LstmCounter

        size = image.picture.size
        if "head" in image:
            from wsod.stages.heads.region.model import RegionClassifier

            head = image.model("head", RegionClassifier)
            assert head.counter is not None
            with torch.no_grad():
                features, _ = head.extract_features(image.features(), 0)
            return head.counter.predict_points(features, size)
        view = image.features()[0]
        counter = image.model("counter", torch.nn.Module)
        if isinstance(counter, LocalCounter):
            return decode_extreme_points(counter.predict_onsets(view), size)
        return check_type(counter, LstmCounter).predict_points(torch.from_numpy(view.values), size)
