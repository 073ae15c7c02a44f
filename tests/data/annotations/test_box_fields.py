"""Stated image sizes, scores, missing classes and other fields that change what a box means.

Every image is 100 x 80.
"""

import json

import pytest

from tests.data.layouts import get_boxes, get_notes, get_tagged_images, get_tags, scan_directory, write_files
from wsod.data.annotations.boxes import BoxAnnotation, FrameRelation, compare_frame
from wsod.errors import WsodError

BOX = ("fox", 20, 10, 60, 50)


def make_voc(label, box, size, score=None):
    x1, y1, x2, y2 = box
    corners = f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
    score_element = f"<score>{score}</score>" if score else ""
    return {
        "a.xml": f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object><name>{label}</name>{score_element}<bndbox>{corners}</bndbox></object></annotation>"
    }


def make_labelme(label, box, size, score=None):
    shape = {"label": label, "points": [box[:2], box[2:]], "shape_type": "rectangle", "score": score}
    return {"a.json": {"shapes": [shape], "imageWidth": size[0], "imageHeight": size[1]}}


def make_coco(label, box, size, score=None):
    x1, y1, x2, y2 = box
    annotation = {"image_id": 1, "category_id": 1 if label else None, "bbox": [x1, y1, x2 - x1, y2 - y1]}
    return {
        "coco.json": {
            "images": [{"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}],
            "annotations": [annotation | {"attributes": {"score": score}}],
            "categories": [{"id": 1, "name": "fox"}],
        }
    }


def make_table(label, box, size, score=None):
    row = ",".join(map(str, ["a.jpg", *size, label, *box, score or ""]))
    return {"boxes.csv": f"filename,width,height,class,x1,y1,x2,y2,score\n{row}"}


def make_label_studio(label, box, size):
    x1, y1, x2, y2 = (100 * value / length for value, length in zip(box, size * 2, strict=True))
    value = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rectanglelabels": label.split()}
    result = {"original_width": size[0], "original_height": size[1], "value": value}
    return {"tasks.json": [{"data": {"image": "a.jpg"}, "annotations": [{"result": [result]}]}]}


SCORED_FORMATS = [make_voc, make_labelme, make_coco, make_table]
FORMATS = [*SCORED_FORMATS, make_label_studio]


@pytest.mark.parametrize("make_files", FORMATS)
def test_boxes_are_scaled_from_stated_size(tmp_path, make_files):
    write_files(tmp_path, "a.jpg", make_files("fox", (40, 20, 120, 100), (200, 160)))
    assert get_boxes(tmp_path) == [BOX]


@pytest.mark.parametrize("size", [(80, 100), (160, 200)])
@pytest.mark.parametrize("make_files", FORMATS)
def test_rotated_stated_size_gives_tags_without_boxes(tmp_path, make_files, size):
    result = scan_directory(write_files(tmp_path, "a.jpg", make_files("fox", BOX[1:], size)))
    assert result.annotations[0].tags == {"fox": 1}
    assert result.annotations[0].boxes == []
    assert "swap the width and height" in "".join(result.warnings)


@pytest.mark.parametrize("make_files", SCORED_FORMATS)
def test_stated_size_is_ignored_when_boxes_exceed_it(tmp_path, make_files):
    assert get_boxes(write_files(tmp_path, "a.jpg", make_files("fox", BOX[1:], (50, 40)))) == [BOX]


def test_compare_frame_reports_another_aspect_ratio():
    assert compare_frame([BoxAnnotation(*BOX)], (90, 90), (100, 80)) is FrameRelation.MISMATCHED


@pytest.mark.parametrize(("score", "expected"), [(0.41, []), (87, []), (1.0, [BOX])])
@pytest.mark.parametrize("make_files", SCORED_FORMATS)
def test_scored_boxes_are_not_ground_truth(tmp_path, make_files, score, expected):
    write_files(tmp_path, "a.jpg", make_files("fox", BOX[1:], (100, 80), score))
    assert get_boxes(tmp_path) == expected
    assert get_tagged_images(tmp_path) == {"a.jpg": ["fox"]}


@pytest.mark.parametrize("make_files", FORMATS)
def test_box_without_class_is_reported_and_not_background(tmp_path, make_files):
    write_files(
        tmp_path, "a.jpg b.jpg", make_files("", BOX[1:], (100, 80)) | {"b.csv": "image,tags\nb.jpg,fox"}
    )
    assert get_tagged_images(tmp_path) == {"a.jpg": None, "b.jpg": ["fox"]}
    assert "no class label in 1 image: a.jpg" in get_notes(tmp_path)


def test_table_distinguishes_unlabeled_boxes_from_placeholders(tmp_path):
    rows = [
        "image,split,label,x1,y1,x2,y2",
        "a.jpg,train,,1,1,9,9",
        "a.jpg,train,fox,20,10,60,50",
        "b.jpg,train,,0,0,0,0",
        "c.jpg,train,,NaN,NaN,NaN,NaN",
        "d.jpg,train,fox,20,10,60,50",
    ]
    write_files(tmp_path, "a.jpg b.jpg c.jpg d.jpg", {"boxes.csv": "\n".join(rows)})
    assert get_tagged_images(tmp_path) == {"a.jpg": None, "b.jpg": [], "c.jpg": [], "d.jpg": ["fox"]}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("x,y,width,height", "20,10,40,40"),
        ("xmin,ymin,width,height", "20,10,40,40"),
        ("x,y,w,h,width,height", "40,20,80,80,200,160"),
        ("Center X,Center Y,Width,Height", "40,30,40,40"),
        ("x0,y0,x1,y1", "20,10,60,50"),
        ("cx,cy,w,h,rotation,image_width,image_height", "0.4,0.375,0.4,0.5,90,100,80"),
    ],
)
def test_table_reads_box_headings(tmp_path, header, row):
    assert get_boxes(write_files(tmp_path, "a.jpg", {"t.csv": f"image,label,{header}\na.jpg,fox,{row}"})) == [
        BOX
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,x,y,w,h\na.jpg,20,10,40,40", "boxes have no class label"),
        ("image,label,x,y,width,height\na.jpg,fox,20,10,100,80", "has the image.s size"),
        ("image,label,x,y,w,h,original_width\na.jpg,fox,20,10,40,40,640", "percentages or pixels"),
        ("image,label,cx,cy,w,h,angle\na.jpg,fox,40,30,40,20,1.5", "degrees or radians"),
        ("image,label,cx,cy,w,h,rotation\na.jpg,fox,.4,.3,.4,.2,90", "needs the columns `image_width`"),
    ],
)
def test_table_refuses_ambiguous_boxes(tmp_path, text, message):
    with pytest.raises(WsodError, match=message):
        scan_directory(write_files(tmp_path, "a.jpg", {"t.csv": text}))


def test_table_omits_tags_marked_absent(tmp_path):
    write_files(tmp_path, "a.jpg", {"t.csv": "image,label,present\na.jpg,fox,yes\na.jpg,deer,no"})
    assert get_tagged_images(tmp_path) == {"a.jpg": ["fox"]}


def test_table_does_not_read_id_column_as_class(tmp_path):
    write_files(tmp_path, "a.jpg b.jpg", {"t.csv": "image,region_id,fox,squid\na.jpg,1,1,0\nb.jpg,0,0,1"})
    assert get_tagged_images(tmp_path) == {"a.jpg": ["fox"], "b.jpg": ["squid"]}


def write_yolo(directory, *rows, yaml=""):
    lines = "\n".join(f"0 {row}" for row in rows)
    return write_files(directory, "a.jpg", {"a.txt": lines, "data.yaml": f"names: [fox]\n{yaml}"})


YOLO_BOX = ".4 .375 .4 .5"


@pytest.mark.parametrize(
    ("extra_fields", "yaml", "expected"),
    [
        ("0", "", [BOX]),
        (".3 .2 2 0 0 0", "", [BOX]),
        (".3 .2 2 .5 .5 1 .87", "kpt_shape: [2, 3]", []),
        (".87 1", "", []),
        (".87", "", []),
    ],
    ids=["zero angle", "pose without kpt_shape", "scored pose", "score and track id", "score"],
)
def test_yolo_interprets_extra_fields(tmp_path, extra_fields, yaml, expected):
    write_yolo(tmp_path, f"{YOLO_BOX} {extra_fields}", yaml=yaml)
    assert get_boxes(tmp_path) == expected
    assert get_tagged_images(tmp_path) == {"a.jpg": ["fox"]}


@pytest.mark.parametrize("value", ["90", "1.57", "-0.5"])
def test_yolo_refuses_sixth_field_that_is_not_a_score(tmp_path, value):
    with pytest.raises(WsodError, match=f"sixth field, {value}, .* rotation angle or a track id"):
        scan_directory(write_yolo(tmp_path, f"{YOLO_BOX} {value}"))


def test_yolo_asks_whether_rows_are_poses_or_polygons(tmp_path):
    rows = [f"{YOLO_BOX} .25 .2 .55 .6 .4 .3{index}" for index in range(10)]
    with pytest.raises(WsodError, match=r"polygon, or a box with .* keypoints"):
        scan_directory(write_yolo(tmp_path, *rows))
    assert get_boxes(write_yolo(tmp_path, *rows, yaml="kpt_shape: [3, 2]"))[0] == BOX
    assert get_boxes(write_yolo(tmp_path, *rows, yaml="kpt_shape: [0, 0]"))[0] == ("fox", 25, 16, 55, 48)


def test_yolo_reads_many_oriented_boxes_as_polygons(tmp_path):
    rows = [f".2 .125 .6 .125 .6 .625 .2 .5{index}" for index in range(10)]
    assert get_boxes(write_yolo(tmp_path, *rows)) == [BOX] * 10


def test_yolo_counts_repeated_row_once(tmp_path):
    assert get_tags(write_yolo(tmp_path, YOLO_BOX, YOLO_BOX)) == {"a.jpg": {"fox": 1}}


def test_labelme_reads_keypoints_difficult_and_reserved_labels(tmp_path):
    shapes = [
        {"label": "fox", "points": [[20, 10], [60, 50]], "group_id": 1},
        {"label": "nose", "points": [[30, 20]], "group_id": 1, "shape_type": "point"},
        {"label": "deer", "points": [[1, 1], [9, 9]], "difficult": True},
        {"label": "__ignore__", "points": [[1, 1], [9, 9]]},
    ]
    write_files(tmp_path, "a.jpg", {"a.json": json.dumps({"imageData": "A" * 5000, "shapes": shapes})})
    annotation = scan_directory(tmp_path).annotations[0]
    assert annotation.tags == {"fox": 1}
    assert annotation.boxes == [(*BOX, False), ("deer", 1, 1, 9, 9, True)]


def test_labelme_xml_reads_polygons_and_skips_deleted_objects(tmp_path):
    polygon = "<polygon><pt><x>20</x><y>10</y></pt><pt><x>60</x><y>50</y></pt></polygon>"
    objects = [f"<object><name>fox</name><deleted>{flag}</deleted>{polygon}</object>" for flag in (0, 1)]
    write_files(tmp_path, "a.jpg", {"a.xml": f"<annotation>{''.join(objects)}</annotation>"})
    assert get_boxes(tmp_path) == [BOX]


@pytest.mark.parametrize(
    "fields",
    [
        {"bbox": [20, 10, 60, 50], "bbox_mode": "BoxMode.XYXY_ABS"},
        {"bbox": [0.2, 0.125, 0.6, 0.625], "bbox_mode": 2},
        {"bbox": [40, 30, 40, 40, 90], "bbox_mode": 4},
        {"bbox": None, "bbox_relative": [0.2, 0.125, 0.4, 0.5]},
    ],
)
def test_coco_reads_box_modes(tmp_path, fields):
    files = make_coco("fox", BOX[1:], (100, 80))
    files["coco.json"]["annotations"][0] |= fields
    assert get_boxes(write_files(tmp_path, "a.jpg", files)) == [BOX]


def test_coco_camera_traps_reads_counts_and_unreviewed_images(tmp_path):
    content = {
        "images": [{"id": stem, "file_name": f"{stem}.jpg"} for stem in "abc"],
        "categories": [{"id": 0, "name": "empty"}, {"id": 1, "name": "fox"}],
        "annotations": [{"image_id": "a", "category_id": 1, "count": 3}, {"image_id": "b", "category_id": 0}],
    }
    write_files(tmp_path, "a.jpg b.jpg c.jpg", {"traps.json": content})
    assert get_tags(tmp_path)["a.jpg"] == {"fox": 3}
    assert get_tagged_images(tmp_path) == {"a.jpg": ["fox"], "b.jpg": [], "c.jpg": None}


def test_coco_refuses_repeated_category_id(tmp_path):
    files = make_coco("fox", BOX[1:], (100, 80))
    files["coco.json"]["categories"].append({"id": 1, "name": "deer"})
    with pytest.raises(WsodError, match="'fox' and 'deer' both have id 1"):
        scan_directory(write_files(tmp_path, "a.jpg", files))


def test_open_images_verification_overrides_machine_label(tmp_path):
    header = "ImageID,Source,LabelName,Confidence"
    files = {
        "human.csv": f"{header}\n0a,verification,fox,1\n0a,verification,deer,0",
        "machine.csv": f"{header}\n0a,machine,deer,0.9\n0a,machine,tree,0.8",
    }
    assert get_tagged_images(write_files(tmp_path, "0a.jpg", files)) == {"0a.jpg": ["fox", "tree"]}


@pytest.mark.parametrize(
    "files",
    [
        make_voc("fox", (-0.8, -0.875, 0.6, 0.625), (100, 80)),  # xmin and ymin are written as 0.2 and 0.125
        {"all.jsonl": {"file": "a.jpg", "objects": {"bbox": [[0.2, 0.125, 0.4, 0.5]], "label": ["fox"]}}},
    ],
)
def test_normalized_coordinates_in_pixel_format_are_scaled(tmp_path, files):
    assert get_boxes(write_files(tmp_path, "a.jpg", files)) == [BOX]


def test_totals_row_does_not_turn_flags_into_counts(tmp_path):
    write_files(tmp_path, "a.jpg b.jpg", {"t.csv": "image,fox,deer\na.jpg,1,0\nb.jpg,1,1\nTotal,2,1"})
    assert get_tags(tmp_path)["a.jpg"] == {"fox": None}
