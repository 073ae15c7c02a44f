"""The public functions that need no trained run."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import wsod
from tests.stored.write_archives import unpack_archive


def test_import_loads_no_array_library():
    code = "import sys, wsod; print(*{'numpy', 'pandas', 'torch', 'snakemake'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "\n"
    )


def test_every_public_name_is_documented():
    assert all(getattr(wsod, name).__doc__ for name in wsod.__all__)


def test_check_describes_the_demo_and_lists_problems(tmp_path):
    boxes = wsod.make_demo(tmp_path, train_images=6, test_images=2)
    report = wsod.check(tmp_path, out=tmp_path.parent / "unused")
    assert report.image_counts == {"train": 6, "test": 2}
    assert (report.classes, report.problems) == (sorted(boxes["label"].dropna().unique()), [])
    (tmp_path / "train0000.jpg").write_text("damaged")
    assert "Problem: " in wsod.check(tmp_path)._repr_html_()


def test_make_demo_never_replaces_a_file(tmp_path):
    assert wsod.make_demo(tmp_path, 2, 1).equals(wsod.make_demo(tmp_path, 2, 1))
    (tmp_path / "tags.csv").write_text("mine")
    with pytest.raises(wsod.WsodError, match="tags.csv exists"):
        wsod.make_demo(tmp_path, 2, 1)


def test_train_raises_the_error_of_its_process(tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(wsod.WsodError, match="^data: .* has 0 images"):
        wsod.train(tmp_path / "empty", out=tmp_path / "out")


def test_train_refuses_an_unknown_setting():
    with pytest.raises(wsod.WsodError, match="holdout"):
        wsod.train("demo", holdot=0.3)


def test_evaluate_needs_a_table_for_a_dataset(tmp_path):
    with pytest.raises(wsod.WsodError, match="TABLE"):
        wsod.evaluate(tmp_path)


def test_draw_outlines_a_box_on_a_copy():
    image = np.zeros((60, 80, 3), np.uint8)
    drawing = np.asarray(wsod.draw(image, pd.DataFrame([[10, 20, 50, 40]], columns=["x1", "y1", "x2", "y2"])))
    assert drawing.shape == image.shape
    assert drawing[30, 10].any() and not drawing[30, 30].any() and not image.any()


@pytest.mark.parametrize("archive", ["version1", "version2-vit"])
def test_evaluate_scores_a_run_of_an_earlier_format_without_changing_its_metrics(archive, tmp_path):
    run = wsod.Run(unpack_archive(archive, tmp_path).run_dir)
    stored_metrics = (run.directory / "metrics.json").read_bytes()
    truth = run.table("truth", run.test_sample[0]).drop(columns="difficult")
    truth.to_csv(tmp_path / "test.csv", index=False)
    metrics = wsod.evaluate(run, boxes=tmp_path / "test.csv")
    assert metrics["test_annotations"]["objects"] == truth["label"].isin(run.classes).sum() > 0
    assert "test annotations of 1 of 1" in str(metrics)
    assert "<table>" in run._repr_html_()
    assert (run.directory / "metrics.json").read_bytes() == stored_metrics
