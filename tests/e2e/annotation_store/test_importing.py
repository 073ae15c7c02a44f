"""The layouts that `boxes` accepts, and its errors."""

import pytest

from tests.data.layouts import write_files
from tests.e2e.annotation_store.project import HEADER
from wsod.data.output_markers import write_export_marker
from wsod.errors import WsodError

CAT = ("cat", 16, 12, 48, 36)
YOLO_LINE = "0 0.5 0.5 0.5 0.5\n"
VOC = """<annotation><object><name>Cat</name>
<bndbox><xmin>17</xmin><ymin>13</ymin><xmax>48</xmax><ymax>36</ymax></bndbox></object></annotation>"""
COCO = {
    "images": [{"id": 1, "file_name": "cat_a.jpg"}, {"id": 2, "file_name": "dog_b.jpg"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [16, 12, 32, 24]}],
    "categories": [{"id": 1, "name": "cat"}],
}
CVAT = """<annotations><image name="images/q0001_dog_b.jpg"/><image name="images/q0002_cat_a.jpg">
<box label="cat" source="manual" xtl="16" ytl="12" xbr="48" ybr="36"/></image><image name="q0003_dog_a.jpg">
<box label="cat" source="file" xtl="16" ytl="12" xbr="48" ybr="36"/></image></annotations>"""


def make_label_studio_tasks():
    value = {"x": 25, "y": 25, "width": 50, "height": 50, "rectanglelabels": ["cat"]}
    result = [{"from_name": "label", "type": "rectanglelabels", "value": value}]
    annotations = {"cat_a": [{"result": result}], "dog_b": [{"result": []}], "dog_a": []}
    return [
        {"data": {"image": f"/data/local-files/?d=images/{name}.jpg"}, "annotations": task_annotations}
        for name, task_annotations in annotations.items()
    ]


def import_files(project, files, source=None, **settings):
    write_files(project.root / "imported", "", files)
    return project.plan_run(project.root / "imported" / (source or next(iter(files))), **settings)


@pytest.mark.parametrize(
    "files",
    [
        {"boxes.csv": f"{HEADER}cat/a.jpg,cat,16,12,48,36\ndog/b.jpg,,,,,\n"},
        {"project.json": make_label_studio_tasks()},
    ],
)
def test_table_or_submitted_task_marks_a_tagged_image_as_empty(project, files):
    assert import_files(project, files) == {"cat/a.jpg": [CAT], "dog/b.jpg": []}


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"annotations.xml": CVAT}, None),
        ({"coco.json": COCO}, None),
        ({"classes.txt": "cat", "labels/cat/a.txt": YOLO_LINE, "labels/dog/b.txt": ""}, "."),
        (
            {"data.yaml": "train: x\nnames: [cat]", "labels/cat_a.txt": YOLO_LINE, "labels/dog_b.txt": ""},
            None,
        ),
        ({"x/cat_a.xml": VOC, "x/dog_b.xml": "<annotation/>"}, "."),
    ],
)
def test_layout_that_lists_every_image_does_not_make_a_tagged_one_background(project, files, source):
    assert import_files(project, files, source) == {"cat/a.jpg": [CAT]}
    assert any("no confirmation" in note and "dog/b.jpg" in note for note in project.scan.notes)


def test_import_reads_only_the_edited_files_of_an_export(project):
    predictions = {f"labels/train/{name}.txt": "0 0.3 0.3 0.2 0.2\n" for name in ("cat_a", "dog_a", "dog_b")}
    files = predictions | {"data.yaml": "names: [cat]"}
    write_export_marker(write_files(project.root / "imported", "images/train/cat_a.jpg", files))
    with pytest.raises(WsodError, match="no one has corrected"):
        import_files(project, {}, ".")
    edits = {"labels/train/cat_a.txt": YOLO_LINE, "labels/train/dog_b.txt": ""}
    assert import_files(project, edits, ".") == {"cat/a.jpg": [CAT], "dog/b.jpg": []}


def test_import_accepts_an_image_that_the_run_excludes(project):
    rows = "".join(
        f"{name},{name[:3]},1,1,9,9\n" for name in ("cat/a.jpg", "cat/c.jpg", "dog/a.jpg", "dog/b.jpg")
    )
    assert len(import_files(project, {"b.csv": HEADER + rows}, max_train_images=3)) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}z.jpg,cat,1,2,10,12", "row 2: there is no image 'z.jpg'"),
        (f"{HEADER}a.jpg,cat,1,2,10,12", "could be cat/a.jpg or dog/a.jpg"),
        (f"{HEADER}b.jpg,catt,1,2,10,12", "'catt' is not a class. Did you mean 'cat'"),
        (f"{HEADER}b.jpg,cat,100,2,110,12", "lies outside the image, which is 64 x 48"),
        (f"{HEADER}b.jpg,,1,2,10,12", "a box that has no class"),
        ("image,width,height,label,xmin,ymin,xmax,ymax\nb.jpg,64,30,dog,1,2,10,12", "another aspect ratio"),
        ("image,tags\nb.jpg,cat", "a tag that has no box"),
        ("image_id,label,x1,y1,x2,y2,score\nb.jpg,cat,1,2,10,12,0.9", "it holds detections"),
    ],
)
def test_invalid_file_is_refused_with_its_cause(project, text, message):
    with pytest.raises(WsodError, match=message):
        import_files(project, {"boxes.csv": text})
