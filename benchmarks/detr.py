"""Fine-tune DETR on a run's box annotations, and evaluate it on that run's test images.

    python -m benchmarks.detr RUN_DIR [STEPS]

DETR is pretrained on COCO. Its ResNet-50 stays frozen, like wsod's backbone, so that two cores can train it.
This requires `pip install transformers`.
"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize

from benchmarks.run_results import compute_mean_ap, get_split_image_ids
from benchmarks.tables import print_header, print_row
from wsod import Run
from wsod.config.schedule import Schedule
from wsod.geometry import CORNERS, mirror, rescale
from wsod.nn.trainer import train_model
from wsod.runtime.devices import resolve_torch_device

MODEL_NAME = "facebook/detr-resnet-50"
INPUT_SIZE = (512, 512)
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]
LEARNING_RATE_MULTIPLIERS = {"class_labels_classifier": 10}  # This layer is randomly initialized.


class PrecomputedBackbone(nn.Module):
    """Replaces the backbone during training, when the input is its last feature map instead of pixels."""

    def forward(self, features: Tensor) -> list[Tensor]:
        return [features]


def load_pixels(run: Run, image_id: str) -> Tensor:
    """Return image `image_id` of `run` as a normalized (3, H, W) tensor."""
    pixels = torch.from_numpy(run.open_image(image_id).resized(INPUT_SIZE)).to(resolve_torch_device("auto"))
    return normalize(pixels.permute(2, 0, 1) / 255, IMAGENET_MEAN, IMAGENET_STD)


@torch.no_grad()
def extract_features(resnet: nn.Module, pixels: Tensor) -> Tensor:
    return resnet(pixels[None])[-1][0]


def iter_samples(run: Run, resnet: nn.Module) -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
    """Yield the `resnet` features and targets of each annotated image of `run` and of its horizontal flip."""
    for image_id, rows in run.table("given_boxes").dropna().groupby("image_id"):
        pixels = load_pixels(run, image_id)
        normalized_boxes = rescale(rows[CORNERS].to_numpy(), run.open_image(image_id).size, (1, 1))
        labels = torch.tensor(np.searchsorted(run.classes, rows["label"].to_numpy(str)), device=pixels.device)
        for view, boxes in ((pixels, normalized_boxes), (pixels.flip(2), mirror(normalized_boxes, 1))):
            cxcywh_boxes = box_convert(pixels.new_tensor(boxes), "xyxy", "cxcywh")
            yield extract_features(resnet, view), {"class_labels": labels, "boxes": cxcywh_boxes}


def load_pretrained_detr(class_count: int) -> nn.Module:
    # transformers would mistake this repository's kernels/ for its optional `kernels` package.
    sys.modules["kernels"] = None
    from transformers import DetrForObjectDetection

    return DetrForObjectDetection.from_pretrained(
        MODEL_NAME, num_labels=class_count, ignore_mismatched_sizes=True
    )


def fine_tune_detr(run: Run, steps: int) -> nn.Module:
    model = load_pretrained_detr(len(run.classes)).to(resolve_torch_device("auto"))
    resnet = model.model.backbone.model
    model.model.backbone.model = PrecomputedBackbone()
    samples = list(iter_samples(run, resnet))

    def compute_losses(indices: np.ndarray, _rng: np.random.Generator) -> Iterator[dict[str, Tensor]]:
        features, targets = zip(*(samples[index] for index in indices), strict=True)
        yield {"detr": model(torch.stack(features), labels=targets).loss}
        # The trainer resumes this generator after the backward pass.
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)

    schedule = Schedule(learning_rate=1e-4, batch=2, steps=steps, warmup_steps=20, weight_decay=1e-4)
    train_model(
        model, compute_losses, len(samples), schedule, 0, learning_rate_multipliers=LEARNING_RATE_MULTIPLIERS
    )
    model.model.backbone.model = resnet
    return model


@torch.no_grad()
def detect_objects(model: nn.Module, run: Run, image_id: str) -> pd.DataFrame:
    output = model(load_pixels(run, image_id)[None])
    scores, class_ids = output.logits[0].softmax(dim=1)[:, :-1].cpu().max(dim=1)
    normalized_boxes = box_convert(output.pred_boxes[0], "cxcywh", "xyxy").cpu().numpy()
    table = pd.DataFrame(rescale(normalized_boxes, (1, 1), run.open_image(image_id).size), columns=CORNERS)
    labels = np.array(run.classes)[class_ids.numpy()]
    return table.assign(image_id=image_id, label=labels, score=scores.numpy())


def main(run_directory: str, steps: str = "400") -> None:
    run = Run(run_directory)
    model = fine_tune_detr(run, int(steps))
    image_ids = get_split_image_ids(run, "test")
    detections = pd.concat(detect_objects(model, run, image_id) for image_id in image_ids)
    print_header(run_directory, "Run mAP", "DETR mAP")
    print_row(run.metrics["map"], f"{compute_mean_ap(run, detections, image_ids):.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
