"""Output directories that earlier releases wrote still open, and their models predict the same boxes.

After a change of format, add archives of the new version with write_archives.py. Keep the old ones.
"""

import shutil

import numpy as np
import pandas as pd
import pytest

from tests.harness import run_wsod
from tests.stored.write_archives import PREDICTIONS_PATH, TEST_IMAGE_ID, predict_test_image, unpack_archive
from wsod import Detector, Run
from wsod.artifacts.directories import FORMAT_VERSION
from wsod.errors import WsodError
from wsod.geometry import CORNERS
from wsod.review.corrections import Corrections

RECORDED_PREDICTIONS = pd.read_csv(PREDICTIONS_PATH).groupby(["archive", "model"])
COORDINATE_TOLERANCE = 0.5  # pixels
RELATIVE_SCORE_TOLERANCE = 0.01


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path_factory):
    return unpack_archive(f"version{request.param}", tmp_path_factory.mktemp("stored"))


@pytest.fixture(scope="module", params=range(2, FORMAT_VERSION + 1))
def stored_vit(request, tmp_path_factory):
    return unpack_archive(f"version{request.param}-vit", tmp_path_factory.mktemp("stored_vit"))


def test_stored_run_opens(stored):
    run = Run(stored.run_dir)
    assert run.metrics["images"] == {"train": 3, "test": 1}
    assert len(run.losses("detector"))
    assert all(
        len(run.table(name)) for name in ("tags", "truth", "p0", "p1", "p2", "points", "pseudo_labels")
    )
    assert run.edges(TEST_IMAGE_ID).strength.any()
    assert run.features(TEST_IMAGE_ID)[0].values.any()


@pytest.mark.parametrize(("archive", "model_path"), list(RECORDED_PREDICTIONS.groups))
def test_stored_model_predicts_recorded_boxes_and_scores(archive, model_path, tmp_path):
    expected = RECORDED_PREDICTIONS.get_group((archive, model_path))
    detections = predict_test_image(unpack_archive(archive, tmp_path), model_path)

    # Boxes with nearly equal scores may swap ranks, so each is matched by its class and coordinates.
    for _, expected_row in expected.iterrows():
        candidates = detections[detections["label"] == expected_row["label"]]
        errors = np.abs(candidates[CORNERS].to_numpy() - expected_row[CORNERS].to_numpy(float)).max(axis=1)
        assert errors.min() < COORDINATE_TOLERANCE
        score = candidates["score"].iloc[errors.argmin()]
        assert score == pytest.approx(expected_row["score"], rel=RELATIVE_SCORE_TOLERANCE)
    top_scores = detections["score"].head(len(expected)).to_numpy()
    assert top_scores == pytest.approx(expected["score"].to_numpy(), rel=RELATIVE_SCORE_TOLERANCE)


def test_stored_vit_run_reads_zoomed_features_and_attention(stored_vit):
    run = Run(stored_vit.run_dir)
    [view] = run.stored("zoom", TEST_IMAGE_ID)
    assert max(view.values.shape[:2]) == 10
    assert view.attention.mean() == pytest.approx(1, abs=0.01)


def test_stored_corrections_match_the_boxes_that_the_run_trained_on(stored_vit):
    run = Run(stored_vit.run_dir)
    corrections = Corrections(run).read_boxes()
    annotations = run.table("given_boxes")
    assert corrections.keys() == set(annotations["image_id"])
    assert sorted(map(bool, corrections.values())) == [False, True, True]
    for image_id, expected in annotations.dropna().groupby("image_id"):
        boxes = sorted(corrections[image_id])
        assert [box.label for box in boxes] == list(expected["label"])
        assert np.array([box.corners for box in boxes]) == pytest.approx(expected[CORNERS].to_numpy())


def test_clean_keeps_the_artifacts_of_a_stored_run(stored, tmp_path):
    copy = stored.copy_to(tmp_path / "copy")
    assert run_wsod("clean", "--out", copy.out).returncode == 0
    assert Run(copy.run_dir).features(TEST_IMAGE_ID)[0].values.any()


@pytest.mark.slow
def test_new_run_replaces_a_stored_run(stored, finished_project, tmp_path):
    project = stored.copy_to(tmp_path / "copy").with_settings(
        **finished_project.settings, data=str(finished_project.data), overwrite=True
    )
    shutil.copytree(finished_project.out / "cache", project.out / "cache", dirs_exist_ok=True)
    (project.run_dir / "model/notes.txt").write_text("mine")
    project.run_snakemake()
    assert project.read_table("detections").equals(finished_project.read_table("detections"))
    assert (project.run_dir / "model/notes.txt").exists()
    assert not (project.run_dir / "points").exists()


def test_model_of_a_newer_format_is_refused(stored, tmp_path):
    record = shutil.copytree(stored.run_dir / "model", tmp_path / "model") / "model.json"
    record.write_text(record.read_text().replace('"format_version": ', '"format_version": 99', 1))
    with pytest.raises(WsodError, match="Upgrade wsod"):
        Detector.load(record.parent)
