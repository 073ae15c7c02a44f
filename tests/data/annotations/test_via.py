"""VGG Image Annotator's CSV and JSON. Every image is 100 x 80."""

import csv
import io
import json

import pytest

from tests.data.layouts import get_boxes, get_tagged_images, scan_directory, write_files
from wsod.errors import WsodError

RECTANGLE = {"name": "rect", "x": 20, "y": 10, "width": 40, "height": 40}
BOX = ("fox", 20, 10, 60, 50)


def make_csv(*regions):
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(
        ["filename", "file_attributes", "region_id", "region_shape_attributes", "region_attributes"]
    )
    for name, shape, attributes in regions:
        writer.writerow([name, "{}", 0, json.dumps(shape), json.dumps(attributes)])
    return {"via.csv": output.getvalue()}


@pytest.mark.parametrize(
    ("shape", "value"),
    [
        (RECTANGLE, "fox"),
        (RECTANGLE, {"fox": True, "deer": False}),
        ({"name": "circle", "cx": 40, "cy": 30, "r": 20}, "fox"),
        ({"name": "ellipse", "cx": 40, "cy": 30, "rx": 20, "ry": 20, "theta": 1}, "fox"),
        ({"name": "polygon", "all_points_x": [20, 60, 30], "all_points_y": [10, 20, 50]}, "fox"),
    ],
)
def test_via_csv_reads_shapes_and_attributes(tmp_path, shape, value):
    files = make_csv(("a.jpg", shape, {"animal": value}), ("b.jpg", {}, {}), ("c.jpg", RECTANGLE, {}))
    write_files(tmp_path, "a.jpg b.jpg c.jpg", files)
    assert get_boxes(tmp_path) == [BOX]
    assert get_tagged_images(tmp_path) == {"a.jpg": ["fox"], "b.jpg": [], "c.jpg": None}


@pytest.mark.parametrize("variant", ["export", "project", "version 1"])
def test_via_json_reads_regions(tmp_path, variant):
    region = {"shape_attributes": RECTANGLE, "region_attributes": {"label": "fox", "age": "cub"}}
    regions = {"0": region} if variant == "version 1" else [region]
    content = {"a.jpg1234": {"filename": "a.jpg", "size": 1234, "regions": regions, "file_attributes": {}}}
    if variant == "project":
        content = {"_via_settings": {}, "_via_img_metadata": content}
    assert get_boxes(write_files(tmp_path, "a.jpg", {"via.json": content})) == [BOX]


def test_via_file_attribute_gives_tags(tmp_path):
    content = {"a.jpg1": {"filename": "a.jpg", "regions": [], "file_attributes": {"animal": "fox"}}}
    assert get_tagged_images(write_files(tmp_path, "a.jpg", {"via.json": content})) == {"a.jpg": ["fox"]}


def test_via_requires_tag_column_for_two_attributes(tmp_path):
    write_files(tmp_path, "a.jpg", make_csv(("a.jpg", RECTANGLE, {"animal": "fox", "age": "cub"})))
    with pytest.raises(WsodError, match="tag_column=animal reads 'fox'\n.*tag_column=age reads 'cub'"):
        scan_directory(tmp_path)
    assert get_boxes(tmp_path, "reader.tag_column=animal") == [BOX]
