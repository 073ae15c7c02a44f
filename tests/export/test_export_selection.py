"""The images that an export holds, and retrying an export that was killed."""

import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
import yaml

from tests.synthetic_run import SPLITS, write_synthetic_run
from wsod.data.annotations.formulas import unescape_formula
from wsod.data.output_files import atomic_export_directory
from wsod.errors import WsodError
from wsod.export.run_export import export_run
from wsod.export.writers import DATASET_WRITERS, TRAINING_FORMATS

BLOCKED_EXPORT = """
import sys
from pathlib import Path
from wsod.data.output_files import atomic_export_directory
with atomic_export_directory(Path(sys.argv[1])) as directory:
    (directory / "partial.jpg").touch()
    print(flush=True)
    sys.stdin.read()
"""


def export_image_ids(run, format_name, output_directory, **options):
    export_run(run, format_name, output_directory, **options)
    image_ids = set(map(unescape_formula, pd.read_csv(output_directory / "sources.csv").image_id))
    assert len(list(output_directory.rglob("*.jpg"))) == len(image_ids)
    return image_ids


@pytest.mark.parametrize("format_name", TRAINING_FORMATS)
def test_export_omits_and_names_images_of_a_failed_class(tmp_path, format_name, caplog):
    run = write_synthetic_run(tmp_path, failed_classes=["dog"])
    assert export_image_ids(run, format_name, tmp_path / "e") == {"a.jpg", "=c.png", "held.jpg"}
    omitted = (tmp_path / "e" / "omitted_images.log").read_text("utf-8").splitlines()
    assert omitted == ["b é.jpg (no box for dog)", "new.jpg (no box for dog)"]
    assert omitted[0] in caplog.text


def test_export_omits_an_untagged_image_that_lost_one_class(tmp_path):
    run = write_synthetic_run(tmp_path, failed_classes=["dog"])
    assert "new.jpg" not in export_image_ids(run, "coco", tmp_path / "e", threshold=0.1)


def test_export_omits_an_untagged_image_without_predictions(tmp_path):
    run = write_synthetic_run(tmp_path)
    run.table("pseudo_labels").query("image_id != 'new.jpg'").to_parquet(
        run.directory / "pseudo_labels/boxes.parquet"
    )
    assert export_image_ids(run, "yolo", tmp_path / "e") == SPLITS.keys() - {"new.jpg"}


def test_export_keeps_background_that_the_user_declared(tmp_path):
    run = write_synthetic_run(tmp_path)
    run.table("tags").query("image_id != '=c.png'").to_parquet(run.directory / "tags.parquet")
    (run.directory / "corrections.csv").write_text("image,label,x1,y1,x2,y2\nnew.jpg,,,,,\n")
    assert export_image_ids(run, "yolo", tmp_path / "e", threshold=0.95) == {"=c.png", "new.jpg"}


def test_export_refuses_to_write_an_empty_dataset(tmp_path):
    with pytest.raises(WsodError, match="no image is left"):
        export_run(write_synthetic_run(tmp_path), "yolo", tmp_path / "e", threshold=0.95)
    assert not (tmp_path / "e").exists()


@pytest.mark.parametrize(("format_name", "queue"), [("cvat", None), ("label-studio", None), ("coco", 4)])
def test_export_for_annotation_keeps_images_without_boxes(tmp_path, format_name, queue):
    run = write_synthetic_run(tmp_path, failed_classes=["dog"])
    assert export_image_ids(run, format_name, tmp_path / "e", queue=queue) >= {"b é.jpg", "new.jpg"}


@pytest.mark.parametrize("format_name", DATASET_WRITERS)
def test_export_omits_private_images_by_default(tmp_path, format_name):
    run = write_synthetic_run(tmp_path)
    run.images.assign(private=run.images.image_id == "b é.jpg").to_parquet(
        run.directory / "images.parquet", index=False
    )
    assert export_image_ids(run, format_name, tmp_path / "default") == SPLITS.keys() - {"b é.jpg"}
    assert export_image_ids(run, format_name, tmp_path / "queue", queue=1) == {"new.jpg"}
    assert export_image_ids(run, format_name, tmp_path / "all", include_private=True) == SPLITS.keys()


def test_yolo_export_never_validates_on_training_images(tmp_path, caplog):
    export_run(write_synthetic_run(tmp_path), "yolo", tmp_path / "e", queue=2)
    assert yaml.safe_load((tmp_path / "e" / "data.yaml").read_text())["val"] == "images/val"
    assert "images/val is empty" in caplog.text


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_export_directory_blocks_a_retry_only_while_the_first_export_runs(tmp_path, signal_number):
    command = [sys.executable, "-c", BLOCKED_EXPORT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(WsodError, match="another export is writing"), atomic_export_directory(tmp_path):
            pass
        os.kill(process.pid, signal_number)
        process.wait()
    with atomic_export_directory(tmp_path) as directory:
        (directory / "complete.jpg").touch()
    assert {path.name for path in tmp_path.iterdir()} == {".wsod-export", "complete.jpg"}
