"""Converters that upgrade the files of earlier format versions in memory. Stored files are never changed.

Version 2 added:
    model.json: `boxed_images`, `object_share` and `image_side`.
    metrics.json: the verdict of each class.
    run.json: `data`.
    Feature stores: quantized layers and attention maps.

Version 3 added:
    model.json: `failed_classes`, and optionally `class_thresholds`.
    images.parquet: `digest`, `pixel_digest` and `private`.
    corrections.csv: the box annotations of other files, metadata columns and a journal.
    metrics.json: scores with intervals, under optional keys.
    splits.csv, test_annotations.csv and history/.

To change a format, raise `FORMAT_VERSION` and add a converter under the new version. A converter keeps the
fields that are present, since a field can be older than the version that requires it.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import yaml

from wsod.artifacts.directories import SHARD_INDEX_FILE, read_json, read_versioned_json
from wsod.artifacts.run_record import MODEL_FILE, RunRecord
from wsod.errors import WsodError

if TYPE_CHECKING:
    import pyarrow as pa

IMAGES_FILE = "images.parquet"
CONFIG_FILE = "config.yaml"

Json = dict[str, Any]
Converters = Mapping[int, Callable[[Json], Json]]  # by the version to which each converts


class LegacyBoxes(NamedTuple):
    """The box annotations that a run trained on, before version 3 copied them into corrections.csv."""

    source: str  # the run's setting `boxes`
    modified_time: float  # in seconds since the epoch
    rows: list[Json]  # of given_boxes.parquet


def _convert_model_to_v2(description: Json) -> Json:
    return {"boxed_images": 0, "object_share": 0, "image_side": 0} | description


def _convert_model_to_v3(description: Json) -> Json:
    return {"failed_classes": []} | description


def _convert_metrics_to_v2(metrics: Json) -> Json:
    classes = {label: {"verdict": None} | values for label, values in metrics["classes"].items()}
    return metrics | {"classes": classes}


def _convert_feature_entry_to_v2(entry: Json) -> Json:
    views = [{"codes": [], "attention": False} | view for view in entry["views"]]
    return {"codes_offset": 0} | entry | {"views": views}


MODEL_CONVERTERS: Converters = {2: _convert_model_to_v2, 3: _convert_model_to_v3}
METRICS_CONVERTERS: Converters = {2: _convert_metrics_to_v2}
FEATURE_ENTRY_CONVERTERS: Converters = {2: _convert_feature_entry_to_v2}


def _apply_converters(content: Json, version: int, converters: Converters) -> Json:
    for target_version, convert in sorted(converters.items()):
        if version < target_version:
            content = convert(content)
    return content


def read_model_description(model_directory: Path) -> Json:
    """Read the model.json in `model_directory` in the current format."""
    description, version = read_versioned_json(model_directory / MODEL_FILE)
    return _apply_converters(description, version, MODEL_CONVERTERS)


def get_class_thresholds(description: Json) -> dict[str, float]:
    """Return the minimum score of each class in the model `description`. Older models have one for all."""
    default_thresholds = dict.fromkeys(description["classes"], description["threshold"])
    return description.get("class_thresholds", default_thresholds)


def read_metrics(run_directory: Path) -> Json:
    """Read the metrics.json in `run_directory` in the current format."""
    metrics, version = read_versioned_json(run_directory / "metrics.json")
    return _apply_converters(metrics, version, METRICS_CONVERTERS)


def upgrade_feature_entry(entry: Json, version: int) -> Json:
    """Convert one image's `entry` in a feature store of format `version` to the current format."""
    return _apply_converters(entry, version, FEATURE_ENTRY_CONVERTERS)


def read_data_setting(run_directory: Path, record: RunRecord) -> str:
    """Return the setting `data` of the run in `run_directory` with `record`, or "" if it is unknown."""
    if not record.data and CONFIG_FILE in record.entries:  # version 1 stored it only in the configuration
        with suppress(OSError):
            return _read_config(run_directory)["data"]
    return record.data


def read_images_table(run_directory: Path) -> "pa.Table":
    """Read the images.parquet in `run_directory` with all current columns. An unknown digest is ""."""
    import pyarrow as pa  # slow to import, and planning seldom needs it

    table = _read_table(run_directory / IMAGES_FILE)
    if "digest" not in table.column_names:
        digests = _read_cached_digests(run_directory)
        column = [digests.get(image_id, "") for image_id in table["image_id"].to_pylist()]
        table = table.append_column("digest", pa.array(column, pa.string()))
    for name, default in {"pixel_digest": "", "private": False}.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(default, len(table)))
    return table


def read_legacy_splits(run_directory: Path, holdout: float) -> list[Json]:
    """Return the rows of the images table in `run_directory`, if that run predates splits.csv.

    A run with another value of the setting `holdout` gives no rows.
    """
    if not _predates_version_3(run_directory):
        return []
    has_config = (run_directory / CONFIG_FILE).exists()  # an interrupted run has none
    if has_config and _read_config(run_directory).get("holdout", holdout) != holdout:
        return []
    return read_images_table(run_directory).to_pylist()


def read_legacy_boxes(run_directory: Path, corrections_path: Path) -> LegacyBoxes | None:
    """Return the boxes that a run before version 3 trained on, or None if there are none to migrate.

    Args:
        run_directory: The run.
        corrections_path: The run's corrections.csv. Boxes that came from it need no migration.
    """
    boxes_path = run_directory / "given_boxes.parquet"
    required_paths = (boxes_path, run_directory / CONFIG_FILE, run_directory / IMAGES_FILE)
    if not all(path.exists() for path in required_paths):
        return None
    config = _read_config(run_directory)
    source = config.get("boxes")
    if not source or not _predates_version_3(run_directory):
        return None
    # Only the last two components are compared, since the output directory may have moved.
    if corrections_path.exists() and Path(source).parts[-2:] == (config["name"], corrections_path.name):
        return None
    return LegacyBoxes(source, boxes_path.stat().st_mtime, _read_table(boxes_path).to_pylist())


def _predates_version_3(run_directory: Path) -> bool:
    import pyarrow.parquet as pq

    return "digest" not in pq.read_schema(run_directory / IMAGES_FILE).names


def _read_table(path: Path) -> "pa.Table":
    import pyarrow.parquet as pq

    return pq.ParquetFile(path).read()


def _read_config(run_directory: Path) -> Json:
    return yaml.safe_load((run_directory / CONFIG_FILE).read_bytes())


def _read_cached_digests(run_directory: Path) -> dict[str, str]:
    """Before version 3, the digests of the image files were stored only in the cache's shard indexes."""
    output_directory = run_directory.resolve().parent
    digests: dict[str, str] = {}
    for artifact in RunRecord.read(run_directory).artifacts:
        with suppress(WsodError):  # not a shard, or the cache was deleted
            index = read_json(output_directory / artifact / SHARD_INDEX_FILE)
            digests.update(zip(index["image_ids"], index["digests"], strict=True))
    return digests
