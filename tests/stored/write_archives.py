"""Write the archives that test_stored.py opens: `python -m tests.stored.write_archives cnn|vit`.

An archive records what one release stored, so an existing one is never replaced. `predictions.csv` holds
the detections of each archived model, as a release that could read it gave them, in float32.
"""

import shutil
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import timm
import torch
from safetensors.torch import save_file

from tests.harness import Project
from tests.tiny_segmenter import write_tiny_segmenter
from wsod import Detector
from wsod.artifacts.directories import FORMAT_VERSION
from wsod.data.annotations.labeled_images import to_labeled_boxes
from wsod.data.dataset.demo import write_demo
from wsod.nn.precision import has_bfloat16
from wsod.review.corrections import Corrections
from wsod.review.run_labels import read_predictions

ARCHIVE_DIRECTORY = Path(__file__).parent
PREDICTIONS_PATH = ARCHIVE_DIRECTORY / "predictions.csv"
TEST_IMAGE_ID = "test0000"
MAX_RECORDED_DETECTIONS = 20
SHORT_TRAINING = {"train": {"steps": 3}}


@contextmanager
def force_float32():
    """Disable bfloat16, so that results do not depend on the processor's instruction set."""
    has_bfloat16.cache_clear()
    with patch("torch.cpu._is_avx512_bf16_supported", return_value=False):
        yield
    has_bfloat16.cache_clear()


def unpack_archive(name, output_directory):
    shutil.unpack_archive(ARCHIVE_DIRECTORY / f"{name}.tar.xz", output_directory, filter="data")
    return Project(output_directory)


def predict_test_image(project, model_path):
    with force_float32():
        detector = Detector.load(project.run_dir / model_path, "cpu")
        return detector(project.data / "JPEGImages" / f"{TEST_IMAGE_ID}.jpg", 0)


def write_random_weights(model_name, path):
    """Round the weights to few distinct values, so that they compress well."""
    torch.manual_seed(0)
    state_dict = timm.create_model(model_name).state_dict()
    save_file({name: (tensor * 16).round() / 16 for name, tensor in state_dict.items()}, path)


def train_cnn_project(directory):
    """Train `fast-voter` and LSTM-CCTC on a CNN."""
    weights_path = directory / "tiny.safetensors"
    write_random_weights("test_resnet", weights_path)
    features = {"features": "features"}
    nodes = {
        "backbone": {"name": "test_resnet", "weights": str(weights_path)},
        "features": {"scales": [96], "earlier": [], "levels": 4, "mixed_precision": False},
        "p0": {"size": 64, "min_area": 400},
        "edges": {"size": 64},
        "class_maps": {"width": 4, "probe": {"steps": 3}, **SHORT_TRAINING},
        "counter": {
            "kind": "counter",
            "inputs": features,
            "grid": 3,
            "width": 2,
            "scans": 1,
            **SHORT_TRAINING,
        },
        "points": {"kind": "points", "inputs": {**features, "counter": "counter"}},
        "grown": {"kind": "point_boxes", "inputs": {"points": "points"}},
        "head": {
            "kind": "region_head",
            "inputs": {**features, "proposals": "grown"},
            "pool": 1,
            "width": 4,
            **SHORT_TRAINING,
        },
        "counting/detections": {
            "kind": "detect",
            "inputs": {**features, "head": "head", "proposals": "grown"},
        },
    }
    every = {"voter": {"width": 4, "scenes": 0, "rounds": 1, **SHORT_TRAINING}}
    project = Project(
        directory / "project", {"preset": "fast-voter", "nodes": nodes, "every": every, "shards": 1}
    )
    write_demo(project.data, seed=0, train_images=3, test_images=1)
    project.run_in_process()
    return project


def make_cue_nodes(cue, class_maps, voter):
    """A detector that is seeded by `cue`, as the node group of that name."""
    features = {"features": "features"}
    voter_inputs = {**features, "backbone": "backbone", "class_maps": f"{cue}/class_maps"}
    nodes = {
        "survey": {"kind": "survey", "inputs": features, "cue": cue},
        "discovery": {"kind": "discovery", "inputs": {**features, "survey": f"{cue}/survey"}, "channels": 8},
        "class_maps": {
            "kind": "class_maps",
            "inputs": {**features, "discovery": f"{cue}/discovery"},
            **class_maps,
        },
        "detector": {"kind": "voter", "inputs": voter_inputs, **voter},
        "detections": {"kind": "detect", "inputs": {**features, "head": f"{cue}/detector"}},
    }
    return {f"{cue}/{name}": node for name, node in nodes.items()}


def train_vit_project(directory):
    """Train `fast` on a ViT: with the cue `peaks`, a zoom and corrections, and with each other cue."""
    weights_path = directory / "tiny.safetensors"
    write_random_weights("test_vit", weights_path)
    schedule = {"train": {"steps": 60, "warmup_steps": 0, "learning_rate": 0.01}}
    class_maps = {"width": 4, "probe": {"steps": 20}, **schedule}
    voter = {"width": 4, "scenes": 0, "rounds": 1, **schedule}
    nodes = {
        "backbone": {"name": "test_vit", "weights": str(weights_path)},
        "features": {"scales": [128], "earlier": [0.5]},
        "zoom": {"scales": [160], "earlier": [0.5]},
        "p0": {"size": 64, "min_area": 400},
        "edges": {"size": 64},
        "survey": {"cue": "peaks", "zooms": True},
        "discovery": {"channels": 8},
        "class_maps": class_maps,
        "peaks/detections": {"kind": "detect", "inputs": {"features": "finest", "head": "detector"}},
        "segmenter": {"size": 256, "weights": str(write_tiny_segmenter(directory / "sam"))},
        "instances": {"point_count": 2, "box_count": 1},
        "student": {"long_side": 128, "patch_count": 500, "earlier": [0.5], "width": 8, **schedule},
        **make_cue_nodes("subject", class_maps, voter),
        **make_cue_nodes("tags", class_maps, voter),
    }
    project = Project(directory / "project", {"nodes": nodes, "every": {"voter": voter}, "shards": 1})
    write_demo(project.data, seed=0, train_images=4, test_images=1)
    corrections_path = write_corrections(project.run_in_process())

    project = project.with_overrides(boxes=str(corrections_path))
    project.run_in_process()
    return project


def write_corrections(run):
    """Accept the model's boxes in two images and mark a third as empty, as the review page would."""
    corrections = Corrections(run)
    predictions = read_predictions(run)
    first_id, second_id, *_, empty_id = sorted(set(run.table("pseudo_labels")["image_id"]))
    with corrections.edit_boxes() as annotations:
        for image_id in (first_id, second_id):
            annotations[image_id] = to_labeled_boxes(predictions[image_id], run.open_image(image_id).size)[:3]
        annotations[empty_id] = []
    return corrections.path


def write_archive(project, name):
    unneeded_paths = [
        *project.data.glob("*/trainval*"),
        project.run_dir / "report.html",
        project.out / "cache/files.json",
    ]
    for path in unneeded_paths:
        path.unlink()
    with tarfile.open(ARCHIVE_DIRECTORY / f"{name}.tar.xz", "x:xz", preset=9) as archive:
        archive.add(project.directory, ".")


def record_predictions(name, directory):
    """Append the best detections of each model in the archive `name` to predictions.csv."""
    project = unpack_archive(name, directory)
    for model_file in sorted(project.run_dir.glob("**/model/model.json")):
        model_path = model_file.parent.relative_to(project.run_dir).as_posix()
        detections = predict_test_image(project, model_path).head(MAX_RECORDED_DETECTIONS)
        table = pd.DataFrame({"archive": name, "model": model_path, **detections})
        is_new_file = not PREDICTIONS_PATH.exists()
        table.to_csv(PREDICTIONS_PATH, mode="a", header=is_new_file, index=False, float_format="%.5g")


def main(backbone_type):
    train_project = {"cnn": train_cnn_project, "vit": train_vit_project}[backbone_type]
    name = f"version{FORMAT_VERSION}" + ("-vit" if backbone_type == "vit" else "")
    with tempfile.TemporaryDirectory() as temp_directory, force_float32():
        write_archive(train_project(Path(temp_directory)), name)
        record_predictions(name, Path(temp_directory, "unpacked"))


if __name__ == "__main__":
    main(sys.argv[1])
