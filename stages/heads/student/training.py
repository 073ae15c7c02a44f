"""Train a student on augmented views.

A frozen backbone costs far more than the head, so it sees each view once and the head sees it repeatedly.
"""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wsod.artifacts.checkpoints import Checkpoint
from wsod.errors import WsodError
from wsod.nn.backbones import Backbone
from wsod.nn.trainer import train_model
from wsod.runtime.progress import log, track_progress
from wsod.stages.heads.labels import Labels
from wsod.stages.heads.student import Student
from wsod.stages.heads.student.classifier import fit_classifier, sample_boxes
from wsod.stages.heads.student.loss import compute_losses
from wsod.stages.heads.student.model import StudentDetector, extract_features
from wsod.stages.heads.student.supervision import collect_labels
from wsod.stages.heads.student.view_set import ViewSet
from wsod.stages.training_set import TrainingSet

CHUNK_SIZE = 64  # views whose features are saved together, and are one batch on a GPU
STANDARDIZATION_VIEW_COUNT = 24


def fit_student(settings: Student, data: TrainingSet) -> Checkpoint:
    """Train the detector that `settings` describes on the labels of `data`."""
    backbone = data.model("backbone", Backbone)
    labels = collect_labels(settings, data)
    if not any(len(image_labels.object_boxes) for image_labels in labels.values()):
        raise WsodError("the student has no object to learn from: it got no annotation and no pseudo-label.")
    views = ViewSet(settings, data, labels, backbone.stride)
    width, height = views.resolution.view_size
    log.info(f"long side {views.resolution.long_side} px; {len(views)} views of {width} × {height} px")

    sample_indices = range(0, len(views), math.ceil(len(views) / STANDARDIZATION_VIEW_COUNT))
    sample_pixels, _ = views.render_views(sample_indices, np.random.default_rng(data.seed))
    encode_sample = partial(_encode_pixels, backbone, sample_pixels, settings.earlier)
    sample_features = data.resume.load_or_compute("sample", encode_sample, is_logged=False)["features"]
    arguments: dict[str, Any] = {
        "classes": data.classes,
        "feature_channels": sample_features.shape[-1],
        "width": settings.width,
        "stride": backbone.stride,
        "earlier_depths": list(settings.earlier),
        "long_side": views.resolution.long_side,
    }
    torch.manual_seed(data.seed)
    student = StudentDetector(**arguments).to(data.device)
    student.box_head.fit_standardization(sample_features.to(data.device))
    model = nn.ModuleDict({"student": student})
    if settings.finetune:
        model["backbone"] = backbone = deepcopy(backbone).requires_grad_()
    encoded_views = [] if settings.finetune else list(_encode_views(settings, data, views, backbone))

    def compute_batch_losses(batch: np.ndarray, rng: np.random.Generator) -> list[dict[str, Tensor]]:
        if settings.finetune:
            pixels, batch_labels = views.render_views(batch, rng)
            features = extract_features(backbone, pixels, settings.earlier)
        else:
            view_features, batch_labels = zip(*(encoded_views[index] for index in batch), strict=True)
            features = torch.stack(view_features).float()
        return [compute_losses(student.box_head(features), batch_labels)]

    rates = {"backbone": settings.backbone_rate}
    history = train_model(
        model, compute_batch_losses, len(views), settings.train, data.seed, data.resume, rates
    )
    samples = [
        sample_boxes(student, features.float(), view_labels)
        for features, view_labels in encoded_views or _encode_views(settings, data, views, backbone)
    ]
    fit_classifier(student.classifier, samples, settings.regularization)
    return Checkpoint(
        model.state_dict(), {"student": arguments, "backbone": backbone.name, "losses": history}
    )


def _encode_views(
    settings: Student, data: TrainingSet, views: ViewSet, backbone: Backbone
) -> Iterator[tuple[Tensor, Labels]]:
    """Yield the (H, W, C) float16 features of each of `views` under `backbone`, and its labels."""
    for start in track_progress(range(0, len(views), CHUNK_SIZE), f"chunks of {CHUNK_SIZE} views"):
        rng = np.random.default_rng([data.seed, start])
        indices = range(start, min(start + CHUNK_SIZE, len(views)))
        pixels, labels = views.render_views(indices, rng)
        encode_chunk = partial(_encode_pixels, backbone, pixels, settings.earlier)
        state = data.resume.load_or_compute(f"views {start} of {len(views)}", encode_chunk, is_logged=False)
        yield from zip(state["features"].to(data.device), labels, strict=True)


@torch.no_grad()
def _encode_pixels(backbone: Backbone, pixels: np.ndarray, earlier: Sequence[float]) -> dict[str, Tensor]:
    batches = pixels[:, None] if backbone.mean.is_cpu else [pixels]  # one view stays in the CPU's cache
    return {"features": torch.cat([extract_features(backbone, batch, earlier).half() for batch in batches])}
