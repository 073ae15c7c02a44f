"""Label Studio's JSON, JSON-MIN and CSV. Every image is 100 x 80."""

import csv
import io
import json

import pytest

from tests.data.layouts import get_boxes, get_tagged_images, scan_directory, write_files
from wsod.errors import WsodError

SIZE = {"original_width": 100, "original_height": 80}
RECTANGLE = {"x": 20, "y": 12.5, "width": 40, "height": 50}
CORNERS = (20, 10, 60, 50)


def make_region(control="label", image="image", region_id="r", **value):
    return {"id": region_id, "from_name": control, "to_name": image, **SIZE, "value": RECTANGLE | value}


def make_choice(label, control="animal", image="image"):
    return {"from_name": control, "to_name": image, "value": {"choices": [label]}}


def make_task(data, *results):
    return {"data": data, "annotations": [{"result": results}]}


def format_csv(rows):
    output = io.StringIO()
    writer = csv.DictWriter(output, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return output.getvalue()


def test_regions_are_assigned_by_to_name(tmp_path):
    task = make_task(
        {"left": "a.jpg", "right": "b.jpg"},
        make_region("label1", "left", "r1", rectanglelabels=["fox"]),
        make_region("label2", "right", "r2", rectanglelabels=["deer"]),
    )
    write_files(tmp_path, "a.jpg b.jpg", {"tasks.json": [task]})
    assert get_tagged_images(tmp_path) == {"a.jpg": ["fox"], "b.jpg": ["deer"]}
    assert get_boxes(tmp_path) == [("fox", *CORNERS), ("deer", *CORNERS)]


def test_choices_are_assigned_by_to_name(tmp_path):
    results = [make_choice("fox", "animal1", "left"), make_choice("deer", "animal2", "right")]
    write_files(
        tmp_path, "a.jpg b.jpg", {"tasks.json": [make_task({"left": "a.jpg", "right": "b.jpg"}, *results)]}
    )
    assert get_tagged_images(tmp_path) == {"a.jpg": ["fox"], "b.jpg": ["deer"]}


def test_regions_are_assigned_by_item_index(tmp_path):
    task = make_task({"pages": ["a.jpg", "b.jpg"]}, make_region(rectanglelabels=["fox"]) | {"item_index": 1})
    assert get_tagged_images(write_files(tmp_path, "a.jpg b.jpg", {"tasks.json": [task]})) == {
        "a.jpg": [],
        "b.jpg": ["fox"],
    }


TWO_IMAGES = {"left": "a.jpg", "right": "b.jpg"}


@pytest.mark.parametrize(
    "record",
    [
        make_task(TWO_IMAGES, make_choice("fox", "c1", "img1"), make_choice("deer", "c2", "img2")),
        make_task(TWO_IMAGES, make_choice("fox")),
        make_task({"pages": ["a.jpg", "b.jpg"]}, make_choice("fox")),
        TWO_IMAGES | {"annotator": 1, "annotation_id": 1, "choice": "fox"},
    ],
)
def test_reader_rejects_labels_that_match_several_images(tmp_path, record):
    with pytest.raises(WsodError, match="a task has several images"):
        scan_directory(write_files(tmp_path, "a.jpg b.jpg", {"tasks.json": [record]}))


def test_per_region_choice_is_the_class_of_a_plain_rectangle(tmp_path):
    tasks = [
        make_task({"image": "a.jpg"}, make_region("box"), make_region("animal", choices=["fox"])),
        make_task({"image": "b.jpg"}, make_region("box")),
    ]
    write_files(tmp_path, "a.jpg b.jpg", {"tasks.json": tasks})
    assert get_boxes(tmp_path) == [("fox", *CORNERS)]
    assert get_tagged_images(tmp_path)["b.jpg"] is None


def test_two_per_region_controls_need_tag_column(tmp_path):
    results = [
        make_region("box"),
        make_region("animal", choices=["fox"]),
        make_region("age", choices=["cub"]),
    ]
    write_files(tmp_path, "a.jpg", {"tasks.json": [make_task({"image": "a.jpg"}, *results)]})
    with pytest.raises(WsodError, match="tag_column=animal reads 'fox'\n.*tag_column=age reads 'cub'"):
        scan_directory(tmp_path)
    assert get_boxes(tmp_path, "reader.tag_column=animal") == [("fox", *CORNERS)]


def test_per_region_choice_does_not_replace_a_label(tmp_path):
    results = [make_region(rectanglelabels=["fox"]), make_region("age", choices=["cub"])]
    write_files(tmp_path, "a.jpg", {"tasks.json": [make_task({"image": "a.jpg"}, *results)]})
    assert get_boxes(tmp_path) == [("fox", *CORNERS)]


def test_csv_with_plain_rectangles_gives_tags_and_no_false_negative(tmp_path):
    row = {"annotation_id": 1, "annotator": 1, "box": json.dumps([RECTANGLE | SIZE])}
    rows = [
        row | {"image": "a.jpg", "species": json.dumps(["fox", {"choices": ["deer"]}])},
        row | {"image": "b.jpg", "species": ""},
    ]
    write_files(tmp_path, "a.jpg b.jpg", {"tasks.csv": format_csv(rows)})
    assert get_tagged_images(tmp_path) == {"a.jpg": ["deer", "fox"], "b.jpg": None}


@pytest.mark.parametrize("export_format", ["JSON", "JSON-MIN", "CSV"])
def test_reader_selects_the_newest_uncancelled_annotation(tmp_path, export_format):
    annotations = [
        {
            "choice": label,
            "created_at": "2024-01-01T00:00:00Z",
            "updated_at": f"2024-01-0{day}T00:00:00.500000Z",
            "was_cancelled": label == "boar",
        }
        for label, day in (("fox", 3), ("boar", 4), ("deer", 2))
    ]
    rows = [{"image": "a.jpg", "annotator": 1, "annotation_id": 1} | item for item in annotations]
    full_annotations = [item | {"result": [make_choice(item["choice"])]} for item in annotations]
    files = {
        "JSON": {"tasks.json": [{"data": {"image": "a.jpg"}, "annotations": full_annotations}]},
        "JSON-MIN": {"tasks.json": rows},
        "CSV": {"tasks.csv": format_csv(rows)},
    }
    annotation = scan_directory(write_files(tmp_path, "a.jpg", files[export_format])).annotations[0]
    assert list(annotation.tags) == ["fox"]
    assert annotation.annotated_at == 1_704_240_000.5


def test_image_rotation_does_not_move_boxes(tmp_path):
    region = make_region(rectanglelabels=["fox"]) | {"image_rotation": 90}
    write_files(tmp_path, "a.jpg", {"tasks.json": [make_task({"image": "a.jpg"}, region)]})
    assert get_boxes(tmp_path) == [("fox", *CORNERS)]
