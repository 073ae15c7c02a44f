"""Measure each ONNX variant of a run's detector in each runtime: its size, its time and its AP50.

    python -m benchmarks.onnx_file RUN [MAX_IMAGES] [OTHER_RUNTIME_IMAGES]

AP50 is the area form, on the first MAX_IMAGES test images. OpenVINO and OpenCV run on the first
OTHER_RUNTIME_IMAGES of those, and the change is from the run's AP50 on the same images. Time is the network's
on one thread, relative to the first row. A model without a student has only that row.
"""

import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np
import onnx

from benchmarks.onnx_runtimes import RUNTIMES
from benchmarks.run_results import compute_mean_ap, get_split_image_ids
from benchmarks.tables import format_milliseconds, print_header, print_row
from wsod import Run
from wsod.artifacts.migrations import read_model_description
from wsod.data.annotations.dataframes import stack_detections
from wsod.export.onnx.inference import Network, OnnxDetector
from wsod.export.run_export import export_run

VARIANTS: dict[str, dict] = {
    "Any size": {},
    "Fixed": {"imgsz": "auto"},
    "Fixed, float16": {"imgsz": "auto", "precision": "float16"},
    "Fixed, int8": {"imgsz": "auto", "precision": "int8"},
}
DEFAULT_RUNTIME = "ONNX Runtime"


def evaluate_network(
    run: Run, model: onnx.ModelProto, network: Network, image_ids: Sequence[str]
) -> tuple[float, float]:
    """Return the AP50 of `network`, which runs `model`, on `image_ids` of `run`, and its median seconds."""
    durations = []

    def run_timed(inputs: np.ndarray) -> Sequence[np.ndarray]:
        start_time = time.process_time()
        outputs = network(inputs)
        durations.append(time.process_time() - start_time)
        return outputs

    detector = OnnxDetector(model, run_timed)
    detections = [detector.detect_images([run.open_image(image_id)])[0] for image_id in image_ids]
    table = stack_detections([{"image_id": image_id} for image_id in image_ids], detections)
    return compute_mean_ap(run, table, image_ids, "area"), median(durations)


def export_variant(run: Run, options: dict) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as temp_directory:
        return onnx.load(export_run(run, "onnx", Path(temp_directory, "model.onnx"), check=False, **options))


def main(run_directory: str, max_images: str = "500", other_runtime_images: str = "500") -> None:
    run = Run(run_directory)
    description = read_model_description(run.directory / "model")
    has_student = description["nodes"][description["output"]]["kind"] == "student_detections"
    all_image_ids = get_split_image_ids(run, "test")[: int(max_images)]
    print_header(
        run.directory.parent.name,
        "File",
        "MB",
        "Runtime",
        "Images",
        "AP50",
        "Change",
        "Milliseconds",
        "Time ratio",
    )
    baseline_seconds = None
    for name, options in VARIANTS.items():
        if options and not has_student:
            continue
        model = export_variant(run, options)
        for runtime in RUNTIMES if options else [DEFAULT_RUNTIME]:
            image_ids = all_image_ids[: None if runtime == DEFAULT_RUNTIME else int(other_runtime_images)]
            mean_ap, seconds = evaluate_network(run, model, RUNTIMES[runtime](model), image_ids)
            run_ap = compute_mean_ap(run, run.table("detections"), image_ids, "area")
            baseline_seconds = baseline_seconds or seconds
            accuracy = (f"{mean_ap:.1f}", f"{mean_ap - run_ap:+.1f}")
            timing = (format_milliseconds(seconds), f"{seconds / baseline_seconds:.2f}")
            print_row(name, f"{model.ByteSize() / 1e6:.1f}", runtime, len(image_ids), *accuracy, *timing)


if __name__ == "__main__":
    main(*sys.argv[1:])
