import json

import pandas as pd
import pytest
import yaml

from wsod.artifacts import migrations
from wsod.artifacts.directories import SHARD_INDEX_FILE, write_json
from wsod.artifacts.run_record import RunRecord


@pytest.fixture
def run_directory(tmp_path):
    """A version 2 run whose cache has the digest of one of its two images."""
    directory = tmp_path / "run"
    RunRecord(entries=["config.yaml"], artifacts=["cache/shard", "cache/deleted"]).write(directory)
    write_json(tmp_path / "cache/shard" / SHARD_INDEX_FILE, {"image_ids": ["b"], "digests": ["1f"]})
    pd.DataFrame({"image_id": ["a", "b"]}).to_parquet(directory / "images.parquet")
    pd.DataFrame({"image_id": ["a"], "label": ["cat"]}).to_parquet(directory / "given_boxes.parquet")
    config = {"name": "run", "data": "pets", "holdout": 0.2, "boxes": "few.csv"}
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    return directory


def test_read_model_description_adds_missing_fields_and_keeps_stored_ones(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 1, "image_side": 500}))
    expected = {"boxed_images": 0, "object_share": 0, "image_side": 500, "failed_classes": []}
    assert migrations.read_model_description(tmp_path) == expected


def test_read_metrics_adds_an_empty_verdict_to_version_1(tmp_path):
    (tmp_path / "metrics.json").write_text(json.dumps({"format_version": 1, "classes": {"cat": {"ap": 5}}}))
    assert migrations.read_metrics(tmp_path) == {"classes": {"cat": {"ap": 5, "verdict": None}}}


def test_read_data_setting_falls_back_to_the_configuration(run_directory):
    assert migrations.read_data_setting(run_directory, RunRecord.read(run_directory)) == "pets"
    assert migrations.read_data_setting(run_directory, RunRecord(data="farm")) == "farm"


def test_read_images_table_recovers_digests_from_the_cache(run_directory):
    assert migrations.read_images_table(run_directory).to_pydict() == {
        "image_id": ["a", "b"],
        "digest": ["", "1f"],
        "pixel_digest": ["", ""],
        "private": [False, False],
    }


def test_read_legacy_splits_requires_the_same_holdout(run_directory):
    assert len(migrations.read_legacy_splits(run_directory, 0.2)) == 2
    assert migrations.read_legacy_splits(run_directory, 0.3) == []


def test_read_legacy_boxes_applies_only_before_version_3(run_directory):
    corrections_path = run_directory / "corrections.csv"
    legacy = migrations.read_legacy_boxes(run_directory, corrections_path)
    assert legacy.source == "few.csv"
    assert legacy.rows == [{"image_id": "a", "label": "cat"}]
    pd.DataFrame({"image_id": ["a"], "digest": ["1f"]}).to_parquet(run_directory / "images.parquet")
    assert migrations.read_legacy_boxes(run_directory, corrections_path) is None
