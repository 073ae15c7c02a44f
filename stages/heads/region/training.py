"""Train a region head, optionally jointly with its backbone and with an LSTM-CCTC counter."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from wsod.artifacts.checkpoints import HIDDEN_LAYERS_FILE, Checkpoint, read_tensors
from wsod.nn.trainer import train_model
from wsod.nn.views import LazyViews
from wsod.stages.heads.region import RegionHead
from wsod.stages.heads.region.model import RegionClassifier
from wsod.stages.heads.region.sampling import RegionSampler
from wsod.stages.proposals.counter.model import LstmCounter
from wsod.stages.training_set import TrainingSet

FEATURE_MEAN_IMAGE_COUNT = 300
FINETUNE_MEAN_IMAGE_COUNT = 50  # each takes a pass of the backbone


def train_region_head(settings: RegionHead, data: TrainingSet) -> Checkpoint:
    """Train the head that `settings` describes on `data`, and return its checkpoint."""
    head = _build_head(settings, data).to(data.device)
    if settings.normalize or settings.context:
        image_count = FINETUNE_MEAN_IMAGE_COUNT if settings.finetune else FEATURE_MEAN_IMAGE_COUNT
        head.fit_feature_mean(map(data.image, data.sample(image_count)))
    sampler = RegionSampler(head, data)

    def compute_batch_losses(batch: np.ndarray, rng: np.random.Generator) -> Iterator[dict[str, Tensor]]:
        for image_index in batch:
            losses = sampler.compute_losses(image_index, rng)
            yield {name: loss / len(batch) for name, loss in losses.items()}

    rate_multipliers = dict.fromkeys(["streams.refine", "streams.regress"], settings.refinement_rate)
    rate_multipliers["trunk"] = settings.backbone_rate
    if head.counter:
        rate_multipliers["counter"] = settings.counter_rate
    loss_history = train_model(
        head, compute_batch_losses, len(data), settings.train, data.seed, data.resume, rate_multipliers
    )
    metadata = {
        "classes": data.classes,
        "pooled_shape": [settings.pool, settings.pool, head.channels],
        "trunk": head.trunk.name if head.trunk else None,
        "counter": head.counter.init_arguments if head.counter else None,
        "losses": loss_history,
    }
    return Checkpoint(head.state_dict(), metadata)


def _build_head(settings: RegionHead, data: TrainingSet) -> RegionClassifier:
    views = data.image(0).features()
    backbone = None
    if settings.finetune:
        assert isinstance(views, LazyViews), "config validation rejects finetune with cached features"
        backbone = deepcopy(views.backbone).requires_grad_(True)
        for layer in backbone.get_first_layers(settings.frozen_blocks):
            layer.requires_grad_(False)
    counter = deepcopy(data.model("counter", LstmCounter)) if "counter" in settings.inputs else None
    channels = views[0].values.shape[-1]
    torch.manual_seed(data.seed)
    head = RegionClassifier(settings, channels, data.classes, backbone, counter)
    if "start" in settings.inputs:
        head.initialize_hidden_layers(read_tensors(data.folders["start"] / HIDDEN_LAYERS_FILE))
    return head
