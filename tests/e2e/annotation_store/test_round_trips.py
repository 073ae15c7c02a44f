"""Re-importing an export from an annotation tool keeps all human edits, and no predictions."""

import json
import shutil

import pytest

from tests.data.layouts import get_boxes
from tests.e2e.annotation_store.project import PREDICTED_CORNERS, CvatTask, write_noise_image
from wsod.errors import WsodError

CAT = ("cat", 1, 2, 30, 40)
OTHER_CAT = ("cat", 5, 5, 25, 25)
DOG = ("dog", 3, 4, 20, 30)


@pytest.fixture(params=["attributes and log", "attributes", "log"])
def create_task(request, project):
    def export_task():
        task = CvatTask(project.export_labels("cvat"), keep_attributes="attributes" in request.param)
        if "log" not in request.param:
            shutil.rmtree(project.run_directory / ".exports")
        return task

    return export_task


def test_unopened_cvat_frames_are_not_background_after_a_failed_verdict(project, create_task):
    project.failed_classes = ["cat", "dog"]
    project.plan_run()
    task = create_task()
    task.draw_boxes("dog/b.jpg", DOG)
    assert project.plan_run(task.save_xml(project.root / "annotations.xml")) == {"dog/b.jpg": [DOG]}
    assert any("3 images left out" in note for note in project.scan.notes)


def test_cvat_image_is_imported_once_a_box_is_deleted_or_it_is_tagged(project, create_task):
    task = create_task()
    task.delete_first_box("cat/a.jpg")
    task.mark_reviewed("dog/a.jpg")
    task.draw_boxes("dog/b.jpg")
    task.mark_reviewed("dog/b.jpg")
    assert project.plan_run(task.save_xml(project.root / "annotations.xml")) == {
        "cat/a.jpg": [("cat", *PREDICTED_CORNERS[1])],
        "dog/a.jpg": [("dog", *corners) for corners in PREDICTED_CORNERS],
        "dog/b.jpg": [],
    }


def test_second_cvat_round_keeps_the_first(project, create_task):
    task = create_task()
    task.draw_boxes("cat/a.jpg", CAT)
    project.plan_run(task.save_xml(project.root / "annotations.xml"))
    task = create_task()
    task.draw_boxes("dog/b.jpg", DOG)
    assert project.plan_run(task.save_xml(project.root / "second.xml")) == {
        "cat/a.jpg": [CAT],
        "dog/b.jpg": [DOG],
    }


def test_boxes_that_return_unchanged_do_not_replace_a_later_review(project):
    project.review_image("cat/a.jpg", CAT)
    task = CvatTask(project.export_labels("cvat"))
    project.review_image("cat/a.jpg", OTHER_CAT)
    assert project.plan_run(task.save_xml(project.root / "annotations.xml")) == {"cat/a.jpg": [OTHER_CAT]}


def test_unedited_predictions_do_not_restore_an_accepted_version(project):
    task = CvatTask(project.export_labels("cvat"))
    project.review_image("cat/a.jpg", *(("cat", *corners) for corners in PREDICTED_CORNERS))
    project.review_image("cat/a.jpg", CAT)
    task.draw_boxes("dog/b.jpg", DOG)
    project.plan_run(task.save_xml(project.root / "annotations.xml"))
    assert project.read_corrections() == {"cat/a.jpg": [CAT], "dog/b.jpg": [DOG]}


def test_cvat_predictions_given_as_data_are_not_ground_truth(project):
    export_directory = project.export_labels("cvat")
    task = CvatTask(export_directory)
    task.draw_boxes("cat/a.jpg", CAT)
    shutil.copytree(export_directory / "images", project.root / "task" / "images")
    task.save_xml(project.root / "task" / "annotations.xml")
    assert get_boxes(project.root / "task") == [CAT]


@pytest.mark.parametrize("queue", [20, None])
def test_import_binds_to_the_exported_pixels(project, queue):
    task = CvatTask(project.export_labels("cvat", queue))
    task.draw_boxes("cat/a.jpg", CAT)
    task.draw_boxes("dog/b.jpg", DOG)
    write_noise_image(project.data / "cat/a.jpg", 99)
    (project.data / "dog/b.jpg").rename(project.data / "dog/z.jpg")
    assert project.plan_run(task.save_xml(project.root / "annotations.xml")) == {"dog/z.jpg": [DOG]}


def test_label_studio_edit_replaces_a_review_and_follows_a_renamed_image(project):
    project.review_image("cat/a.jpg", CAT)
    tasks = json.loads((project.export_labels("label-studio") / "tasks.json").read_text())
    tasks[-1]["annotations"][0]["result"][0]["value"] |= {"x": 25, "y": 25, "width": 50, "height": 50}
    (project.data / "cat/a.jpg").rename(project.data / "cat/z.jpg")
    expected = {"cat/z.jpg": [("cat", 16, 12, 48, 36)]}
    assert (
        project.plan_run(project.write_file("project.json", tasks)) == project.read_corrections() == expected
    )


def test_coco_export_that_lost_its_scores_is_still_predictions(project):
    content = json.loads((project.export_labels("coco") / "annotations.json").read_text())
    for annotation in content["annotations"]:
        del annotation["score"], annotation["source"]
    del content["info"]
    with pytest.raises(WsodError, match="no one has corrected"):
        project.plan_run(project.write_file("instances.json", content))
    content["annotations"][0]["bbox"] = [1, 2, 29, 38]
    assert list(project.plan_run(project.write_file("instances.json", content))) == ["cat/a.jpg"]


@pytest.mark.parametrize("export_format", ["coco", "yolo", "voc", "cvat", "label-studio"])
def test_name_that_starts_with_a_dash_survives_export_and_import(project, export_format):
    write_noise_image(project.data / "-e.jpg", 7)
    project.plan_run()
    project.review_image("-e.jpg", CAT)
    export_directory = project.export_labels(export_format, queue=None)
    project.output_directory = project.root / "elsewhere"
    assert project.plan_run(export_directory) == {"-e.jpg": [CAT]}
