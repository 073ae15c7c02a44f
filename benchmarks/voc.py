"""Train presets on VOC 2007 trainval and test them on its test split, beside the papers' published results.

    python -m benchmarks.voc VOC --out OUT [--presets fast best] [-- RUN_ARGUMENTS]

PASCAL VOC was labeled by Everingham et al. Settings were chosen within trainval. Minutes are the sum over a
run's jobs, including those that it shares with another preset.

**The comparison with the papers is not like for like.** They start from an ImageNet-trained VGG16. DINOv2 saw
no labels, but far more images, curated partly by similarity to public datasets that include VOC, and the
segmenter of `fast` and `best` was trained on masks.
"""

import argparse
from pathlib import Path

from benchmarks.tables import print_header, print_row
from benchmarks.timed_runs import time_wsod_command
from wsod import Run

PRESETS = ["fast-voter", "fast", "best", "wsrpn-dino", "wsrpn-dino-frcnn", "wsrpn-cpu", "lstm-cctc-cpu"]
# mAP and CorLoc, from Tang et al. (ECCV 2018) and from the paper on LSTM-CCTC.
PUBLISHED_RESULTS = {
    "WSRPN": (45.3, 63.8),
    "WSRPN's ensemble + Fast R-CNN": (50.4, 68.4),
    "LSTM-CCTC + C-MIDN": (53.1, 70.0),
    "LSTM-CCTC + Fast R-CNN": (54.6, 72.6),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.voc", description=__doc__)
    parser.add_argument("voc", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--presets", nargs="+", default=PRESETS)
    parser.add_argument("run_arguments", nargs="*", metavar="ARGUMENT")
    return parser.parse_intermixed_args()


def format_percentages(metrics: dict, *names: str) -> list[str]:
    return ["–" if metrics.get(name) is None else f"{metrics[name]:.1f}" for name in names]


def main() -> None:
    arguments = parse_arguments()
    runs = {}
    for preset in arguments.presets:
        options = ["--out", arguments.out, "--preset", preset, *arguments.run_arguments]
        time_wsod_command("run", arguments.voc, *options)
        runs[Path(preset).stem] = Run(arguments.out / Path(preset).stem)

    print_header("Methods", "Method", "Backbone", "mAP", "CorLoc", "Minutes")
    for name, run in runs.items():
        backbone_name = run.config["nodes"]["backbone"]["name"]
        minutes = sum(run.seconds.values()) / 60
        print_row(
            f"`{name}`", backbone_name, *format_percentages(run.metrics, "map", "corloc"), f"{minutes:.0f}"
        )
    for name, metrics in PUBLISHED_RESULTS.items():
        print_row(f"Published: {name}", "VGG16", *metrics, "")

    print_header("AP / CorLoc by class", "Class", *(f"`{name}`" for name in runs))
    for label in next(iter(runs.values())).classes:
        class_metrics = [run.metrics["classes"][label] for run in runs.values()]
        print_row(
            label, *(" / ".join(format_percentages(metrics, "ap", "corloc")) for metrics in class_metrics)
        )


if __name__ == "__main__":
    main()
