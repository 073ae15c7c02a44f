"""COCO AP, computed by faster-coco-eval."""

import contextlib
import io
from collections.abc import Mapping
from typing import Any

import pandas as pd
from faster_coco_eval import COCO, COCOeval_faster

METRIC_NAMES = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")


def compute_coco_ap(detections: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float | None]:
    """Evaluate detections with the COCO protocol.

    Args:
        detections: Rows of `image_id`, `label`, corners and `score`.
        truth: Rows of `image_id`, `label`, corners and `difficult`. Difficult objects become crowd
            annotations, which COCO ignores.

    Returns:
        Each of `METRIC_NAMES` in percent, or None if no ground-truth object is in its size range.
    """
    image_ids = _assign_coco_ids({*detections["image_id"], *truth["image_id"]})
    category_ids = _assign_coco_ids({*detections["label"], *truth["label"]})
    with contextlib.redirect_stdout(io.StringIO()):
        coco_truth = _build_coco_dataset(truth, image_ids, category_ids)
        coco_detections = _build_coco_dataset(detections, image_ids, category_ids)
        evaluation = COCOeval_faster(coco_truth, coco_detections, "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    metrics = zip(METRIC_NAMES, evaluation.stats.tolist(), strict=False)
    return {name: round(100 * value, 2) if value >= 0 else None for name, value in metrics}


def _assign_coco_ids(names: set[str]) -> dict[str, int]:
    return {name: coco_id for coco_id, name in enumerate(sorted(names), 1)}


def _build_coco_dataset(
    boxes: pd.DataFrame, image_ids: Mapping[str, int], category_ids: Mapping[str, int]
) -> Any:
    coco: Any = COCO()
    coco.dataset = {
        "images": [{"id": image_id} for image_id in image_ids.values()],
        "categories": [{"id": category_id} for category_id in category_ids.values()],
        "annotations": [
            {
                "id": annotation_id,
                "image_id": image_ids[box.image_id],
                "category_id": category_ids[box.label],
                "bbox": [box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1],
                "area": (box.x2 - box.x1) * (box.y2 - box.y1),
                "iscrowd": int(getattr(box, "difficult", False)),
                "score": getattr(box, "score", 1),
            }
            for annotation_id, box in enumerate(boxes.itertuples(), 1)
        ],
    }
    coco.createIndex()
    return coco
