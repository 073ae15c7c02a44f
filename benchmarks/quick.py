"""The quick suite: one preset on the first images of six domains and of VOC 2007, in one table.

    python -m benchmarks.quick DOMAINS --voc VOC --out OUT [--preset best] [--only fruit] [-- ARGUMENTS]

Each domain is a subdirectory of DOMAINS with `images/` and a `boxes.csv` that has the columns `filename` and
`split`. All presets share the subsets and their cache in OUT, so the backbone runs once for each image, and a
stopped benchmark resumes. AP is the area form at IoU 0.5. Recall is measured at the run's own threshold.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables import print_header, print_row
from benchmarks.timed_runs import time_wsod_command
from wsod import Run
from wsod.geometry import CORNERS, intersection
from wsod.metrics.average_precision import find_best_matches

DOMAINS = ("fruit", "plantdoc", "kangaroo", "chess", "aerial", "pests")
DOMAIN_IMAGES_PER_SPLIT = 90
VOC_IMAGES_PER_SPLIT = 300
# The subset's split → the split that it is taken from. VOC's own test split is never used.
VOC_SOURCE_SPLITS = {"trainval": "train", "test": "val"}
COLUMNS = ("AP50", "Recall, isolated", "Recall, touching", "Minutes")


def write_domain_subset(source: Path, output_directory: Path, image_count: int) -> Path:
    """Write to `output_directory` the table of the first `image_count` images of each split of `source`."""
    annotations = pd.read_csv(source / "boxes.csv", dtype=str, keep_default_na=False)
    images = annotations.drop_duplicates("filename").sort_values("filename")
    filenames = images.groupby("split").head(image_count)["filename"]
    _link_directory(source / "images", output_directory / "images")
    table_path = output_directory / "boxes.csv"
    annotations[annotations["filename"].isin(filenames)].to_csv(table_path, index=False)
    return table_path


def write_voc_subset(source: Path, output_directory: Path, image_count: int) -> Path:
    """Write to `output_directory` the first `image_count` images of VOC train and val in `source`."""
    for name in ("JPEGImages", "Annotations"):
        _link_directory(source / name, output_directory / name)
    split_directory = Path("ImageSets", "Main")
    (output_directory / split_directory).mkdir(parents=True, exist_ok=True)
    for split, source_split in VOC_SOURCE_SPLITS.items():
        image_ids = (source / split_directory / f"{source_split}.txt").read_text().split()
        (output_directory / split_directory / f"{split}.txt").write_text("\n".join(image_ids[:image_count]))
    return output_directory


def _link_directory(source: Path, link: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(source.resolve(strict=True))


def compute_touching_recalls(detections: pd.DataFrame, ground_truth: pd.DataFrame) -> tuple[float, float]:
    """Compute the recall of isolated objects and of those whose box intersects another of its class.

    Args:
        detections: A run's table of detections, already thresholded.
        ground_truth: The run's table `truth`, for the same images.

    Returns:
        The two recalls in percent, each NaN if there is no such object.
    """
    objects = ground_truth.reset_index(drop=True)
    is_touching = np.zeros(len(objects), bool)
    for _, group in objects.groupby(["image_id", "label"]):
        boxes = group[CORNERS].to_numpy()
        is_touching[group.index] = (intersection(boxes[:, None], boxes) > 0).sum(axis=1) > 1
    is_detected = pd.Series(objects.index.isin(find_best_matches(detections, objects)["target"]))
    is_counted = ~objects["difficult"]
    return 100 * is_detected[is_counted & ~is_touching].mean(), 100 * is_detected[
        is_counted & is_touching
    ].mean()


def compute_metrics(run: Run) -> list[float]:
    """Return the values of `COLUMNS` for `run`."""
    detections = run.table("detections")
    ground_truth = run.table("truth")
    test_ids = run.images.index[run.images["split"] == "test"]
    recalls = compute_touching_recalls(
        detections[detections["score"] >= run.threshold],
        ground_truth[ground_truth["image_id"].isin(test_ids)],
    )
    return [run.metrics["map"], *recalls, sum(run.seconds.values()) / 60]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.quick", description=__doc__)
    parser.add_argument("domains", type=Path)
    parser.add_argument("--voc", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--only", nargs="+", default=[*DOMAINS, "voc"], help="`voc`, or any domains")
    parser.add_argument("run_arguments", nargs="*", metavar="ARGUMENT")
    arguments = parser.parse_intermixed_args()
    if "voc" in arguments.only and not arguments.voc:
        parser.error("--voc is required, unless --only leaves voc out.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    results = pd.DataFrame(columns=COLUMNS, dtype=float)
    for name in arguments.only:
        subset_directory = arguments.out / "data" / name
        if name == "voc":
            subset = write_voc_subset(arguments.voc, subset_directory, VOC_IMAGES_PER_SPLIT)
        else:
            subset = write_domain_subset(arguments.domains / name, subset_directory, DOMAIN_IMAGES_PER_SPLIT)
        output_directory = arguments.out / name
        options = ["--out", output_directory, "--preset", arguments.preset, "--set", "ap=area"]
        time_wsod_command("run", subset, *options, *arguments.run_arguments)
        results.loc[name] = compute_metrics(Run(output_directory / Path(arguments.preset).stem))
    results.loc["Mean"] = results.mean()
    print_header(arguments.preset, "Set", *COLUMNS)
    for name, metrics in results.iterrows():
        print_row(name, *(f"{value:.1f}" for value in metrics))


if __name__ == "__main__":
    main()
