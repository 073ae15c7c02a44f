"""Time a training step and a prediction of each randomly initialized model, and compare with the CPU.

python -m benchmarks.gpu_models
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from benchmarks.tables import format_check, format_milliseconds, print_header, print_row
from benchmarks.timing import time_call
from wsod.config.schedule import Schedule
from wsod.data.images.decoding import LazyImage
from wsod.nn.backbones import create_backbone
from wsod.nn.patch_ops import compute_border_prior
from wsod.nn.pooling import normalize_view_boxes
from wsod.nn.trainer import train_model
from wsod.nn.views import LazyViews
from wsod.stages.features.features import Features
from wsod.stages.heads.region import Method, RegionHead
from wsod.stages.heads.region.model import RegionClassifier
from wsod.stages.heads.region.seeds import Seeds
from wsod.stages.heads.region.streams import ImageTargets
from wsod.stages.heads.voter import Voter
from wsod.stages.heads.voter.model import BoxVoter, VotingHead
from wsod.stages.localization.class_maps import ClassMaps
from wsod.stages.localization.class_maps.model import PatchClassifier
from wsod.stages.localization.class_maps.probe import compute_probe_losses
from wsod.stages.proposals.counter.model import LstmCounter, compute_count_loss
from wsod.values import Boxes

CLASSES = [str(class_id) for class_id in range(20)]
TAGS = np.arange(len(CLASSES)) == 0
TIMED_STEP_COUNT = 5
TOLERANCE = 0.05  # relative to the largest value, since either device may round to bfloat16


class ModelCase(NamedTuple):
    name: str
    model: nn.Module
    compute_losses: Callable[[], dict[str, Tensor]]
    predict: Callable[[], np.ndarray]


def check_models(device: str) -> bool:
    """Print a table of timings, and return whether all predictions on `device` agree with the CPU's."""
    print_header("Models, per image", "Model", "Step, ms", "Prediction, ms", "Agrees with the CPU")
    results = [_check_model(case, device) for case in _iter_cases(device)]
    return all(results)


def _check_model(case: ModelCase, device: str) -> bool:
    is_timed = device == "cuda"
    case.model.to(device)
    step_count = TIMED_STEP_COUNT if is_timed else 1
    schedule = Schedule(optimizer="sgd", learning_rate=1e-5, steps=step_count, batch=1)
    train = partial(train_model, case.model, lambda *_: [case.compute_losses()], 1, schedule, 0)
    train()
    actual = case.predict()
    cells = ["not measured"] * 2
    if is_timed:
        _, train_seconds = time_call(train)
        actual, predict_seconds = time_call(case.predict)
        cells = [format_milliseconds(train_seconds / step_count), format_milliseconds(predict_seconds)]
    case.model.cpu()
    expected = case.predict()
    agrees = bool(np.abs(actual - expected).max() <= TOLERANCE * np.abs(expected).max())
    print_row(case.name, *cells, format_check(agrees))
    return agrees


def _iter_cases(device: str) -> Iterator[ModelCase]:
    scale, proposal_count, hidden_width = (688, 2000, 4096) if device == "cuda" else (56, 20, 8)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    image = LazyImage(Image.fromarray(rng.integers(256, size=(375, 500, 3), dtype=np.uint8)))
    top_left = rng.random((proposal_count, 2)) * image.size / 2
    bottom_right = top_left + 20 + rng.random((proposal_count, 2)) * 160
    proposals = Boxes.unscored(np.hstack([top_left, bottom_right]))
    vgg = _create_random_backbone("vgg16")
    vit = _create_random_backbone("vit_small_patch14_reg4_dinov2")
    feature_settings = Features(kind="features", scales=(scale,))
    vgg_views = LazyViews(image, vgg, feature_settings)
    for method in get_args(Method):
        head_settings = RegionHead(kind="region_head", method=method, width=hidden_width)
        head = RegionClassifier(head_settings, 512, CLASSES, vgg, None)
        yield _make_region_case(head, vgg_views, proposals)
    yield from _iter_patch_cases(LazyViews(image, vit.to(device), feature_settings), proposals)


def _create_random_backbone(name: str) -> nn.Module:
    return create_backbone(name, pretrained=False)[0].eval()


def _make_region_case(head: RegionClassifier, views: LazyViews, proposals: Boxes) -> ModelCase:
    size = views.image.size
    method = head.settings.method
    boxes = normalize_view_boxes(proposals.xyxy, size, False)
    seeds = Seeds(boxes[:1], np.zeros(1, int), np.ones(1, np.float32)) if method == "fast-rcnn" else None
    targets = ImageTargets(boxes, proposals.scores, TAGS, {0: np.ones((8, 8), bool)}, seeds)
    return ModelCase(
        f"{method}, fine-tuning VGG16",
        head,
        lambda: head.compute_losses(head.extract_features(views, 0)[0], targets),
        lambda: head.predict(views, proposals, size)[1],
    )


def _iter_patch_cases(views: LazyViews, proposals: Boxes) -> Iterator[ModelCase]:
    feature_map = views[0].values
    channels = feature_map.shape[2]
    patch_tokens = torch.from_numpy(feature_map).flatten(0, 1)
    counter = LstmCounter(channels, 12, 4, 256)
    probe = PatchClassifier(channels, len(CLASSES), 0)
    classifier = PatchClassifier(channels, len(CLASSES), 256)
    head = VotingHead(Voter(kind="voter"), classifier, BoxVoter(channels, 512), CLASSES)

    def run_counter() -> Tensor:
        return counter(counter.pool_features(torch.from_numpy(feature_map))[None])

    def compute_class_map_losses() -> dict[str, Tensor]:
        features = probe.normalize_features(feature_map)
        tags = probe.normalize_features(TAGS)
        settings = ClassMaps(kind="class_maps", cut_sides=2)
        return compute_probe_losses(probe.linear(features), tags, compute_border_prior(features), settings)

    yield ModelCase(
        "counter",
        counter,
        lambda: {"count": compute_count_loss(run_counter(), torch.tensor([3]))},
        lambda: run_counter().numpy(force=True),
    )
    yield ModelCase(
        "class maps", probe, compute_class_map_losses, lambda: probe.predict_probabilities(views[0])
    )
    yield ModelCase(
        "voter",
        head,
        lambda: {"boxes": head.voter.compute_loss(patch_tokens, torch.ones(len(patch_tokens), 4), 0.3)},
        lambda: head.rescore(views, proposals, views.image.size, False).scores,
    )


if __name__ == "__main__" and not check_models("cuda" if torch.cuda.is_available() else "cpu"):
    sys.exit("The GPU's results differ from the CPU's.")
