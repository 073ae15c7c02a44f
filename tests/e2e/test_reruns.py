"""Only what changed is computed again."""

import os
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.harness import assert_same_results, copy_checkout, write_annotation
from wsod import Run
from wsod.data.annotations.readers.voc import read_annotation
from wsod.engine import actions
from wsod.errors import WsodError
from wsod.stages.features.zoom import Zoom

# The number of artifacts of each node in `fast`, from a given node on.
RESULTS = {"label": 1, "verdict": 1, "review": 1, "evaluate": 1}
FROM_DETECTOR = {"detector": 1, "from_tags": 2, "instances": 1, "student": 1, "detections": 2, **RESULTS}
FROM_REFINER = {"refiner": 1, "p2": 2, **FROM_DETECTOR}
FROM_SURVEY = {"survey": 1, "teacher_weights": 1, "zoom": 2, "discovery": 1, "class_maps": 1, **FROM_REFINER}
FROM_P1 = {"p1": 2, "p2": 2, "evaluate": 1}


def rotate_image(path, target=None):
    Image.open(path).rotate(180).save(target or path)


def retag_training_image(project):
    write_annotation(project.data / "Annotations/trainval0000.xml", ("kite", 1, 1, 9, 9))


def test_second_run_does_nothing(finished_project):
    assert "Nothing to be done" in finished_project.run_snakemake().stdout


def test_moved_and_touched_files_recompute_nothing(project):
    shutil.rmtree(project.out / ".snakemake", ignore_errors=True)
    for path in [*project.data.rglob("*"), *project.out.glob("cache/features-*/*/*.json")]:
        os.utime(path)
    assert project.count_jobs() == {"publish_data": 1, "publish": 1}


def test_deleted_cache_is_recomputed(project):
    project.run_in_process()
    shutil.rmtree(project.out / "cache")
    assert project.count_compute_jobs().items() >= {"backbone": 1, "features": 2, **FROM_SURVEY}.items()


def test_deleted_unpublished_artifact_is_recomputed(project):
    project.delete_artifacts("student_detections")
    assert project.count_compute_jobs() == {"detections": 2}


def test_detector_setting_recomputes_nothing_upstream(finished_project):
    changed = finished_project.with_overrides(nodes={"detector": {"width": 4}})
    assert changed.count_pending_artifacts() == FROM_DETECTOR


def test_run_with_another_name_shares_the_cache(finished_project):
    assert finished_project.with_overrides(name="other").count_compute_jobs() == {}


@pytest.mark.slow
def test_code_edit_recomputes_its_users_and_comment_edit_nothing(wsrpn_finished, tmp_path):
    project = replace(wsrpn_finished, checkout=copy_checkout(tmp_path / "checkout"))
    for source in [*project.checkout.glob("kernels/*.py"), *project.checkout.glob("stages/**/*.py")]:
        source.write_text(source.read_text().replace('"""', '"""Reworded. ', 1) + "\n# A new comment.\n")
    assert project.count_compute_jobs() == {}

    from_refiner = {"refiner": 1, "p2": 2, "detector": 1, "detections": 2, **RESULTS}
    for kernel, expected in (("pooling.py", from_refiner), ("scoring.py", {"p1": 2, **from_refiner})):
        with (project.checkout / "kernels" / kernel).open("a") as file:
            file.write("CHANGED = 1\n")
        assert project.count_compute_jobs() == expected


def test_added_image_is_the_only_one_computed_in_its_shard(project, caplog):
    edges_before = Run(project.run_dir).edges("test0000").strength
    rotate_image(project.data / "JPEGImages/test0000.jpg", project.data / "JPEGImages/new.jpg")
    write_annotation(project.data / "Annotations/new.xml")
    with (project.data / "ImageSets/Main/test.txt").open("a") as split:
        split.write("new\n")
    per_image_jobs = dict.fromkeys(["features", "zoom", "edges", "p1", "p2", "from_tags", "detections"], 1)
    assert project.count_compute_jobs() == per_image_jobs | RESULTS

    plan = project.create_planner().plan
    shard, _ = plan.shard_positions["new"]
    (project.out / plan.get_artifact_directory("features", shard)).mkdir()  # as Snakemake does before a job
    with caplog.at_level("INFO", "wsod"):
        run = project.run_in_process()
    image_count = len(plan.shards[shard])
    assert caplog.text.count(f"{image_count - 1} of {image_count} images are copied from earlier runs") == 6
    assert run.edges("new").strength.any()
    assert np.array_equal(run.edges("test0000").strength, edges_before)


def test_overwritten_image_recomputes_its_shard_and_training(project):
    rotate_image(project.data / "JPEGImages/trainval0000.jpg")
    assert project.count_pending_artifacts() == {"features": 1, "edges": 1, "p1": 1, **FROM_SURVEY}


def test_changed_tag_or_split_keeps_the_features(project):
    swapped = project.with_overrides(train_split="test", test_split="trainval")
    assert swapped.count_pending_artifacts() == FROM_SURVEY
    retag_training_image(project)
    assert project.count_pending_artifacts() == FROM_SURVEY


def add_zoom(project, zooms=True, scale=192):
    survey = {"kind": "survey", "inputs": {"features": "features"}, "zooms": zooms}
    zoom = {"kind": "zoom", "inputs": {"backbone": "backbone", "survey": "survey"}, "scales": [scale]}
    return project.with_overrides(nodes={"survey": survey, "zoom": zoom})


def test_zoomed_features_are_reused_after_a_new_tag_and_a_new_image(wsrpn_project, monkeypatch):
    project = add_zoom(wsrpn_project)
    [view_before] = project.run_in_process().stored("zoom", "test0000")
    retag_training_image(project)
    rotate_image(project.data / "JPEGImages/trainval0001.jpg")
    computed_ids = []
    compute_batch = Zoom.compute_batch

    def record_batch(node, images):
        computed_ids.extend(image.picture.image_id for image in images)
        return compute_batch(node, images)

    monkeypatch.setattr(Zoom, "compute_batch", record_batch)
    [view_after] = project.run_in_process().stored("zoom", "test0000")
    assert computed_ids == ["trainval0001"]
    assert np.array_equal(view_after.values, view_before.values)


def test_zoomed_features_of_another_decision_or_scale_are_not_reused(wsrpn_project):
    def list_map_sides(**settings):
        views = add_zoom(wsrpn_project, **settings).run_in_process().stored("zoom", "test0000")
        return [max(view.values.shape[:2]) for view in views]

    assert list_map_sides(zooms=False) == []
    [side] = list_map_sides()
    assert list_map_sides(zooms=None) == []
    assert list_map_sides(scale=384) == [2 * side]


@pytest.mark.parametrize(("zooms", "expected_view_counts"), [(False, [0, 1]), (True, [1, 0])])
def test_unzoomed_features_are_computed_only_without_zoom(wsrpn_project, zooms, expected_view_counts):
    unzoomed = {"kind": "unzoomed", "inputs": {"backbone": "backbone", "survey": "survey"}, "scales": [96]}
    run = add_zoom(wsrpn_project, zooms).with_overrides(nodes={"unzoomed": unzoomed}).run_in_process()
    assert [len(run.stored(name, "test0000")) for name in ("zoom", "unzoomed")] == expected_view_counts


def test_tags_of_test_images_reach_only_the_metrics(project):
    write_annotation(project.data / "Annotations/test0000.xml", ("kite", 1, 1, 9, 9))
    assert project.count_pending_artifacts() == {"evaluate": 1}


def test_changed_backbone_weights_recompute_all_descendants(finished_project, tmp_path):
    weights = shutil.copy(finished_project.settings["nodes"]["backbone"]["weights"], tmp_path)
    project = finished_project.with_overrides(nodes={"backbone": {"weights": weights}})
    assert project.count_pending_artifacts() == {}
    with Path(weights).open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"1234")
    assert project.count_pending_artifacts() == {
        "backbone": 1,
        "features": 2,
        "edges": 2,
        "p1": 2,
        **FROM_SURVEY,
    }


def test_p1_depends_on_p0(project):
    def get_small_box_fraction(table):
        return ((table.x2 - table.x1) * (table.y2 - table.y1) < 15_000).mean()

    fraction_before = get_small_box_fraction(project.read_table("p1"))
    large_windows = project.with_overrides(nodes={"p0": {"min_area": 9000}})
    assert large_windows.count_pending_artifacts() == {"p0": 1, **FROM_P1}
    assert get_small_box_fraction(large_windows.run_in_process().table("p1")) < fraction_before / 2


@pytest.mark.parametrize("fixture_name", ["finished_project", "wsrpn_finished"])
def test_training_does_not_depend_on_ground_truth_boxes(request, fixture_name, tmp_path):
    reference = request.getfixturevalue(fixture_name)
    project = reference.copy_to(tmp_path / "project")
    shutil.rmtree(project.out)
    for annotation in project.data.glob("Annotations/trainval*.xml"):
        labels = [box.label for box in read_annotation(annotation)]
        write_annotation(
            annotation, *((label, 3 + index, 5, 40 + index, 31) for index, label in enumerate(labels))
        )
    truth = project.run_in_process().table("truth")
    assert set(truth.query("image_id.str.startswith('train')")["y2"]) == {31}
    assert_same_results(project, reference)


def test_truncated_artifacts_are_recomputed(project):
    for pattern in ("edges-*/1of2*/maps.zarr/edges/c/0/0/0", "student_detections-*/1of2*/*.parquet"):
        [path] = project.out.glob(f"cache/{pattern}")
        path.write_bytes(path.read_bytes()[:100])
    assert project.count_compute_jobs() == {"edges": 1, "detections": 1}


def test_image_that_changes_after_planning_stops_its_job(project):
    plan = project.with_overrides(nodes={"features": {"scales": [96]}}).create_planner().plan
    shard, _ = plan.shard_positions["test0000"]
    rotate_image(project.data / "JPEGImages/test0000.jpg")
    with chdir(project.out), pytest.raises(WsodError, match="test0000.jpg has changed since this run"):
        actions.run_compute_job(plan, "features", shard)


def test_config_records_the_library_versions_of_each_artifact(project, monkeypatch):
    old_version = np.__version__
    monkeypatch.setattr(np, "__version__", "9.9.9")
    config = project.with_overrides(nodes={"detections": {"count": 5}}).run_in_process().config
    assert [config["made_with"][node]["numpy"] for node in ("p2", "detections")] == [old_version, "9.9.9"]
    assert config["versions"]["numpy"] == f"{old_version}, 9.9.9"
