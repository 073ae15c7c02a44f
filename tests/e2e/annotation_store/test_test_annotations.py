"""Test annotations come from a random sample, and reach training by no route."""

import json
import shutil

import pytest
from PIL import Image

from tests.e2e.annotation_store.project import HEADER, AnnotatedProject, CvatTask, write_noise_image
from wsod import Run
from wsod.data.annotations.labeled_images import LabeledBox
from wsod.data.output_files import atomic_export_directory
from wsod.errors import WsodError
from wsod.evaluation.test_annotations import TestAnnotations
from wsod.export.writers import write_dataset

TRAINING_NAMES = ["train/cat/a.png", "train/dog/b.png"]
TEST_NAMES = [*(f"test/cat/t{index}.png" for index in range(4)), "test/dog/u.png", "test/empty/e.png"]
TEST_IMAGE = TEST_NAMES[0]
TEST_BOX = ("cat", 7, 9, 31, 33)
TRAINING_BOX = ("dog", 1, 2, 30, 40)
TRAINING_BOXES = {"train/dog/b.png": [TRAINING_BOX]}
TRAINING_ROW = "train/dog/b.png,dog,1,2,30,40\n"
ALL_SPLITS = {"train_split": "train+test"}


@pytest.fixture
def project(tmp_path):
    project = AnnotatedProject(tmp_path, [*TRAINING_NAMES, *TEST_NAMES])
    project.plan_run()
    return project


def open_annotations(project):
    return TestAnnotations(Run(project.run_directory))


def annotate_test_image(project, image_id=TEST_IMAGE, box=TEST_BOX):
    with open_annotations(project).edit_boxes() as annotations:
        annotations[image_id] = [LabeledBox(box[0], list(box[1:]), 1.0)]


def read_test_boxes(project):
    annotations = open_annotations(project).read_test_boxes()
    return {name: [(box.label, *box.corners) for box in boxes] for name, boxes in annotations.items()}


def export_sample(project, export_format, count=30):
    annotations = open_annotations(project)
    images = annotations.collect_images(count)
    with atomic_export_directory(project.root / export_format) as directory:
        write_dataset(export_format, images, ["cat", "dog"], directory)
    annotations.record_export(export_format, images)
    return project.root / export_format


def write_boxes(project, image_id, box=TEST_BOX):
    return project.write_file("boxes.csv", f"{HEADER}{TRAINING_ROW}{image_id},{','.join(map(str, box))}\n")


def test_sample_order_survives_renaming_a_new_seed_and_new_images(project):
    sample = open_annotations(project).sample
    assert sorted(sample) == sorted(TEST_NAMES) != sample
    (project.data / TEST_IMAGE).rename(project.data / "test/cat/z.png")
    write_noise_image(project.data / "test/cat/new.png", 99)
    project.plan_run(seed=3)
    new_sample = open_annotations(project).sample
    new_sample.remove("test/cat/new.png")
    assert new_sample == ["test/cat/z.png" if name == TEST_IMAGE else name for name in sample]


def test_annotations_follow_a_renamed_image_and_serve_every_run(project):
    annotate_test_image(project)
    (project.data / TEST_IMAGE).rename(project.data / "test/cat/z.png")
    shutil.rmtree(project.run_directory)
    project.name = "other"
    project.plan_run()
    assert read_test_boxes(project) == {"test/cat/z.png": [TEST_BOX]}
    assert project.read_corrections() == {}


def test_get_warnings_names_the_skipped_images(project):
    first, second, *_ = open_annotations(project).sample
    annotate_test_image(project, second)
    [warning] = open_annotations(project).get_warnings()
    assert "not a random sample" in warning and first in warning
    annotate_test_image(project, first)
    assert open_annotations(project).get_warnings() == []


def test_collect_images_has_no_predictions(project):
    annotations = open_annotations(project)
    annotate_test_image(project, annotations.sample[0])
    images = annotations.collect_images(2)
    assert [image.image_id for image in images] == annotations.sample[:3]
    assert [len(image.boxes) for image in images] == [1, 0, 0]


def test_import_file_counts_the_negative_images_of_a_finished_cvat_task(project):
    task = CvatTask(export_sample(project, "cvat"))
    for name in TEST_NAMES[:-1]:
        task.draw_boxes(name, TEST_BOX)
    open_annotations(project).import_file(task.save_xml(project.root / "done.xml"))
    assert read_test_boxes(project) == {name: [TEST_BOX] for name in TEST_NAMES[:-1]} | {TEST_NAMES[-1]: []}


def test_import_file_omits_the_images_that_the_annotator_has_not_reached(project):
    first = next(name for name in open_annotations(project).sample if "empty" not in name)
    sample = open_annotations(project).sample
    task = CvatTask(export_sample(project, "cvat"))
    task.draw_boxes(first, TEST_BOX)
    open_annotations(project).import_file(task.save_xml(project.root / "started.xml"))
    assert list(read_test_boxes(project)) == sample[: sample.index(first) + 1]


def test_import_file_refuses_a_file_without_test_images(project):
    with pytest.raises(WsodError, match="annotates no test image"):
        open_annotations(project).import_file(project.write_file("boxes.csv", HEADER + TRAINING_ROW))


def pass_corrections(project):
    project.review_image("train/dog/b.png", TRAINING_BOX)
    return project.table_path


def pass_rows_pasted_into_corrections(project):
    project.review_image("train/dog/b.png", TRAINING_BOX)
    with project.table_path.open("a") as file:
        file.write(f"{TEST_IMAGE},cat,7,9,31,33,,,,,,\n")
    return project.table_path


def pass_plain_table(project):
    return write_boxes(project, TEST_IMAGE)


def pass_table_to_another_run(project):
    project.name = "other"
    return write_boxes(project, TEST_IMAGE)


def pass_renamed_image(project):
    (project.data / TEST_IMAGE).rename(project.data / "train/cat/moved.png")
    return write_boxes(project, "train/cat/moved.png")


def pass_duplicate_with_other_metadata(project):
    Image.open(project.data / TEST_IMAGE).save(project.data / "train/dog/copy.png", compress_level=0)
    return write_boxes(project, "train/dog/copy.png")


def pass_resized_copy_in_a_second_batch(project):
    Image.open(project.data / TEST_IMAGE).resize((640, 480)).save(project.data / "train/cat/batch2.jpg")
    return write_boxes(project, "train/cat/batch2.jpg", ("cat", 70, 90, 310, 330))


def pass_copy_of_the_store_to_another_output_directory(project):
    header, row = (project.output_directory / "test_annotations.csv").read_text().splitlines()
    training_row = TRAINING_ROW.strip() + "," * (header.count(",") - 5)
    project.output_directory = project.root / "elsewhere"
    return project.write_file("copy.csv", f"{header}\n{row}\n{training_row}\n")


def pass_boxes_merged_into_the_dataset(project):
    rows = [
        f"{TEST_IMAGE},cat,7,9,31,33,test",
        f"{TRAINING_ROW.strip()},train",
        "train/cat/a.png,cat,,,,,train",
    ]
    (project.data / "boxes.csv").write_text("\n".join([f"{HEADER.strip()},split", *rows]))
    return "all"


@pytest.mark.parametrize("splits", [{}, ALL_SPLITS], ids=["same split", "changed split"])
@pytest.mark.parametrize(
    "prepare_route",
    [
        pass_corrections,
        pass_rows_pasted_into_corrections,
        pass_plain_table,
        pass_table_to_another_run,
        pass_renamed_image,
        pass_duplicate_with_other_metadata,
        pass_resized_copy_in_a_second_batch,
        pass_copy_of_the_store_to_another_output_directory,
        pass_boxes_merged_into_the_dataset,
    ],
)
def test_training_gets_no_test_annotation(project, prepare_route, splits):
    annotate_test_image(project)
    boxes = project.plan_run(prepare_route(project), **splits)
    assert {name: image_boxes for name, image_boxes in boxes.items() if image_boxes} == TRAINING_BOXES


def test_training_gets_the_same_table_when_the_image_has_no_test_annotation(project):
    assert project.plan_run(pass_plain_table(project), **ALL_SPLITS) == TRAINING_BOXES | {
        TEST_IMAGE: [TEST_BOX]
    }


def test_training_gets_equal_boxes_of_an_unrelated_image(project):
    annotate_test_image(project)
    assert project.plan_run(write_boxes(project, "train/cat/a.png"))["train/cat/a.png"] == [TEST_BOX]


def annotate_in_cvat(project):
    task = CvatTask(export_sample(project, "cvat"))
    task.draw_boxes(TEST_IMAGE, TEST_BOX)
    return task.save_xml(project.root / "done.xml")


def annotate_in_label_studio(project):
    tasks = json.loads((export_sample(project, "label-studio") / "tasks.json").read_text())
    [task] = [task for task in tasks if task["data"]["image_id"] == TEST_IMAGE]
    value = {"x": 10, "y": 10, "width": 50, "height": 50, "rectanglelabels": ["cat"]}
    region = {"type": "rectanglelabels", "original_width": 64, "original_height": 48, "value": value}
    return project.write_file("done.json", [{"data": task["data"], "annotations": [{"result": [region]}]}])


def annotate_in_the_store(project):
    annotate_test_image(project)
    return project.output_directory / "test_annotations.csv"


@pytest.mark.parametrize("splits", [{}, ALL_SPLITS], ids=["same split", "changed split"])
@pytest.mark.parametrize("annotate", [annotate_in_cvat, annotate_in_label_studio, annotate_in_the_store])
def test_training_refuses_a_file_of_test_annotations(project, annotate, splits):
    source = annotate(project)
    with pytest.raises(WsodError, match="test annotations never train"):
        project.plan_run(source, **splits)
    open_annotations(project).import_file(source)
    assert read_test_boxes(project)[TEST_IMAGE]


def test_annotation_is_not_scored_once_its_image_trains(project):
    annotate_test_image(project)
    project.plan_run(train_split="test", test_split="train")
    assert read_test_boxes(project) == {}
    assert "not in this run's test split" in open_annotations(project).get_warnings()[0]
