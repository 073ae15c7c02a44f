"""An annotation belongs to its image's content, and training, review and export agree on it."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image

from tests.e2e.annotation_store.project import HEADER, set_modified_time, write_noise_image
from wsod import Run
from wsod.artifacts.run_record import RunRecord
from wsod.errors import WsodError

CAT = ("cat", 1, 2, 30, 40)
OTHER_CAT = ("cat", 5, 5, 25, 25)
DOG = ("dog", 3, 4, 20, 30)


def assert_annotations(project, expected):
    assert project.plan_run(project.table_path) == expected
    assert project.read_corrections() == expected


@pytest.mark.parametrize("target", ["cat/2027/a.jpg", "cat/renamed.jpg", "dog/moved.jpg"])
def test_annotation_follows_a_moved_image(project, target):
    project.review_image("cat/a.jpg", CAT)
    (project.data / target).parent.mkdir(exist_ok=True)
    (project.data / "cat/a.jpg").rename(project.data / target)
    project.plan_run(project.table_path, reader={"class_level": 1})
    assert project.read_corrections() == {target: [CAT]}
    project.review_image(target, OTHER_CAT)
    assert project.plan_run(project.table_path, reader={"class_level": 1}) == {target: [OTHER_CAT]}


def test_annotations_follow_images_whose_names_are_swapped(project):
    project.review_image("cat/a.jpg", CAT)
    project.review_image("cat/c.jpg", OTHER_CAT)
    first, second, temporary = (project.data / "cat" / name for name in ("a.jpg", "c.jpg", "t"))
    for source, target in ((first, temporary), (second, first), (temporary, second)):
        source.rename(target)
    assert_annotations(project, {"cat/a.jpg": [OTHER_CAT], "cat/c.jpg": [CAT]})


def test_annotation_survives_a_metadata_edit(project):
    project.review_image("cat/a.jpg", CAT)
    write_noise_image(project.data / "cat/a.jpg", 0, comment="a new caption")
    assert Run(project.run_directory).open_image("cat/a.jpg").size == (64, 48)
    assert_annotations(project, {"cat/a.jpg": [CAT]})


CHANGES = {
    "replace": lambda path: write_noise_image(path, 99),
    "resize": lambda path: Image.open(path).resize((48, 36)).save(path),
    "rotate": lambda path: Image.open(path).rotate(180).save(path),
    "delete": lambda path: path.unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_annotation_of_a_changed_image_is_reported_stored_and_not_applied(project, change):
    project.review_image("cat/a.jpg", CAT)
    project.review_image("dog/b.jpg", DOG)
    original = (project.data / "cat/a.jpg").read_bytes()
    CHANGES[change](project.data / "cat/a.jpg")
    assert_annotations(project, {"dog/b.jpg": [DOG]})
    assert any("are not used" in warning and "cat/a.jpg" in warning for warning in project.scan.warnings)
    (project.data / "cat/a.jpg").write_bytes(original)
    assert_annotations(project, {"cat/a.jpg": [CAT], "dog/b.jpg": [DOG]})


def test_run_refuses_an_image_that_was_replaced_at_the_same_size(project):
    write_noise_image(project.data / "cat/a.jpg", 99)
    with pytest.raises(WsodError, match="has changed since the run"):
        project.export_labels("yolo")


def test_newer_file_replaces_a_review_and_an_older_one_does_not(project):
    project.review_image("cat/a.jpg", CAT)
    path = project.write_file("boxes.csv", f"{HEADER}cat/a.jpg,cat,5,5,25,25\n")
    assert project.plan_run(path) == project.read_corrections() == {"cat/a.jpg": [OTHER_CAT]}
    project.review_image("cat/a.jpg", CAT)
    project.write_file("boxes.csv", f"{HEADER}cat/a.jpg,cat,5,5,25,25\ndog/b.jpg,dog,3,4,20,30\n")
    assert project.plan_run(path) == project.read_corrections() == {"cat/a.jpg": [CAT], "dog/b.jpg": [DOG]}
    assert any("has newer annotations" in warning for warning in project.scan.warnings)


def test_edit_of_an_imported_file_applies_despite_an_older_timestamp(project):
    path = project.write_file("boxes.csv", f"{HEADER}cat/a.jpg,cat,5,5,25,25\n")
    project.plan_run(path)
    set_modified_time(project.write_file("boxes.csv", f"{HEADER}cat/a.jpg,cat,1,2,30,40\n"), -3600)
    assert project.plan_run(path) == {"cat/a.jpg": [CAT]}


@pytest.mark.parametrize("change", ["replace", "delete", "rename"])
def test_file_that_is_passed_again_stays_bound_to_the_original_pixels(project, change):
    path = project.write_file("boxes.csv", f"{HEADER}c.jpg,cat,1,2,30,40\nb.jpg,dog,3,4,20,30\n")
    project.plan_run(path)
    (CHANGES | {"rename": lambda old: old.rename(old.with_stem("z"))})[change](project.data / "cat/c.jpg")
    if change == "delete":
        write_noise_image(project.data / "dog/c.jpg", 99)
    assert project.plan_run(path) == {"dog/b.jpg": [DOG]} | (
        {"cat/z.jpg": [CAT]} if change == "rename" else {}
    )


def test_training_uses_only_the_images_in_boxes_and_reports_the_others(project):
    project.review_image("cat/a.jpg", CAT)
    assert project.plan_run() == {}
    assert any("not used in training: cat/a.jpg" in warning for warning in project.scan.warnings)
    assert project.plan_run(project.write_file("b.csv", f"{HEADER}b.jpg,dog,3,4,20,30\n")) == {
        "dog/b.jpg": [DOG]
    }


@pytest.mark.parametrize("relocation", ["move", "name"])
def test_reset_and_deleted_rows_stay_deleted(project, relocation):
    project.review_image("cat/a.jpg", CAT)
    project.review_image("dog/b.jpg", DOG)
    source = project.table_path
    project.name = "other" if relocation == "name" else project.name
    project.plan_run(source)
    if relocation == "move":
        project.output_directory = project.output_directory.rename(project.root / "moved")
    project.reset_image("cat/a.jpg")
    assert project.read_corrections() == {"dog/b.jpg": [DOG]}
    project.table_path.write_text(project.table_path.read_text().splitlines()[0])
    assert project.read_corrections() == {}


def test_table_records_source_and_time_and_keeps_manual_edits(project):
    project.review_image("cat/a.jpg", CAT)
    table = pd.read_csv(project.table_path)
    assert table["source"].tolist() == ["review"]
    assert pd.Timestamp.now("UTC") - pd.Timestamp(table["time"][0]) < pd.Timedelta(hours=1)
    manual_row = {
        "image": "cat/a.jpg",
        "label": "Cat",
        "x1": 5,
        "y1": 5,
        "x2": 25,
        "y2": 25,
        "note": "=check",
    }
    copied_row = table.assign(image="cat/c.jpg", x2=33)
    pd.concat([table, pd.DataFrame([manual_row]), copied_row]).to_csv(
        project.table_path, index=False, sep=";"
    )
    assert_annotations(project, {"cat/a.jpg": [CAT, OTHER_CAT], "cat/c.jpg": [("cat", 1, 2, 33, 40)]})
    assert pd.read_csv(project.table_path)["note"].fillna("").tolist() == ["", "'=check", ""]


def test_copy_of_the_table_is_matched_by_content(project):
    project.review_image("cat/a.jpg", CAT)
    backup = shutil.move(project.table_path, project.root / "backup.csv")
    (project.data / "cat/a.jpg").rename(project.data / "cat/z.jpg")
    assert project.plan_run(backup) == {"cat/z.jpg": [CAT]}


def test_six_column_table_is_bound_to_the_images_of_the_previous_run(project):
    project.table_path.write_text(
        f"{HEADER}cat/a.jpg,cat,1,2,30,40\ndog/b.jpg,dog,3,4,20,30\ndog/a.jpg,,,,,\n"
    )
    (project.data / "dog/b.jpg").rename(project.data / "dog/z.jpg")
    write_noise_image(project.data / "cat/a.jpg", 99)
    assert_annotations(project, {"dog/z.jpg": [DOG], "dog/a.jpg": []})


def test_ambiguous_number_is_refused_with_its_row(project):
    project.table_path.write_text(f'{HEADER}cat/a.jpg,cat,1,2,"1,024",40\n')
    with pytest.raises(WsodError, match="row 2: x2 is '1,024'"):
        project.read_corrections()


def test_boxes_all_is_not_stored_and_is_overridden_by_a_review(project):
    rows = "cat/a.jpg,cat,1,2,30,40\ndog/b.jpg,dog,3,4,20,30\n"
    project.data = project.write_file("dataset/labels.csv", HEADER + rows)
    assert project.plan_run("all") == project.read_corrections() == {"cat/a.jpg": [CAT], "dog/b.jpg": [DOG]}
    project.review_image("cat/a.jpg", OTHER_CAT)
    assert project.plan_run("all")["cat/a.jpg"] == [OTHER_CAT]
    project.plan_run()
    assert project.read_corrections() == {"cat/a.jpg": [OTHER_CAT]}


def test_unfinished_run_error_reports_whether_it_is_in_progress(project):
    RunRecord(finished=False).write(project.run_directory)
    with pytest.raises(WsodError, match="Run it again"):
        Run(project.run_directory)
    script = (
        "import sys, pathlib, wsod.artifacts.locks as m; m.lock_run(pathlib.Path(sys.argv[1])); input('!')"
    )
    command = [sys.executable, "-c", script, project.output_directory / "cache"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        with pytest.raises(WsodError, match="a run is in progress"):
            Run(project.run_directory)
        process.communicate(b"\n")
