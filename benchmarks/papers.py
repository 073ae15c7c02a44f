"""The papers' methods on frozen DINOv2 features, on the first images of VOC 2007 train and val.

    python -m benchmarks.papers VOC --out OUT [--images 300] [--only VARIANT ...] [-- ARGUMENTS]

A variant is a preset, or a file in benchmarks/methods/. All share one cache. mAP is the 11-point form on the
val images, and CorLoc is on the training images. Recall is that of the top 300 proposals that the detector
reads. The methods were tuned on this subset, and each figure is from one seed, so two points may be chance.
"""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.quick import VOC_IMAGES_PER_SPLIT, write_voc_subset
from benchmarks.tables import print_header, print_row
from benchmarks.timed_runs import time_wsod_command
from wsod import Run

VARIANT_DIRECTORY = Path(__file__).parent / "methods"
DEFAULT_VARIANTS = (
    "wsrpn-dino",
    "linear-frcnn",
    "wsrpn-dino-frcnn",
    "wsrpn-dino-student",
    "wsrpn-dino-alternating",
    "cluster-centers",
    "scans-1",
    "scans-2",
    "lstm-cctc-cpu",
    "lstm-cctc-cpu-frcnn",
    "lstm-cctc-cpu-segmenter",
)
COLUMNS = ("Variant", "mAP", "CorLoc", "Recall, IoU 0.5 / 0.7", "Strongest point on an object", "Count error")


def format_metrics(metrics: dict[str, Any], proposer: str) -> list[str]:
    """Return the cells of `COLUMNS` after the first, from a run's `metrics` and its detector's `proposer`."""
    cells = [f"{metrics['map']:.1f}", f"{metrics['corloc']:.1f}", "", "", ""]
    if recalls := metrics["recall"].get(proposer):
        cells[2] = f"{recalls['300']['0.5']:.1f} / {recalls['300']['0.7']:.1f}"
    if counting := metrics["counting"].get("points"):
        cells[3:] = [f"{counting['strongest_on_object']:.1f}", f"{counting['count_error']:.2f}"]
    return cells


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.papers", description=__doc__)
    parser.add_argument("voc", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--images", type=int, default=VOC_IMAGES_PER_SPLIT, help="in each split")
    parser.add_argument("--only", nargs="+", metavar="VARIANT", default=DEFAULT_VARIANTS)
    parser.add_argument("run_arguments", nargs="*", metavar="ARGUMENT")
    return parser.parse_intermixed_args()


def main() -> None:
    arguments = parse_arguments()
    subset = write_voc_subset(arguments.voc, arguments.out / "data", arguments.images)
    output_directory = arguments.out / "runs"
    print_header(f"{arguments.images} + {arguments.images} images", *COLUMNS)
    for variant in arguments.only:
        variant_path = VARIANT_DIRECTORY / f"{variant}.yaml"
        preset = variant_path if variant_path.exists() else variant
        time_wsod_command(
            "run", subset, "--out", output_directory, "--preset", preset, *arguments.run_arguments
        )
        run = Run(output_directory / variant)
        proposer = run.config["nodes"]["detections"]["inputs"].get("proposals", "")
        print_row(f"`{variant}`", *format_metrics(run.metrics, proposer))


if __name__ == "__main__":
    main()
