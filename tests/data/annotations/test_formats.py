"""The fields and variants of each format, as its tools write them. Every image is 100 x 80."""

import csv
import io
import json

import pytest

from tests.data.layouts import get_boxes, get_notes, get_tagged_images, get_tags, scan_directory, write_files
from wsod.errors import WsodError

ROTATED_BOX = ("fox", 45, 10, 55, 70)  # 20, 35, 80, 45, rotated by 90 degrees about its center
SIZES = {"original_width": 100, "original_height": 80}
YOLO_LINE = "0 0.5 0.5 0.4 0.5"


def make_cvat(shape, width=100):
    size = f'width="{width}" height="{width * 0.8}"'
    return {
        "annotations.xml": f'<annotations><image id="0" name="a.jpg" {size}>{shape}</image></annotations>'
    }


def make_coco(size=(100, 80), **annotation):
    image = {"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}
    annotations = [{"image_id": 1, "category_id": 1, **annotation}]
    return {
        "coco.json": {"images": [image], "annotations": annotations, "categories": [{"id": 1, "name": "fox"}]}
    }


def make_voc(shape):
    return {"a.xml": f"<annotation><object><name>fox</name>{shape}</object></annotation>"}


def make_yolo(line, extra_yaml=""):
    return {"a.txt": line, "data.yaml": f"names: [fox]\n{extra_yaml}"}


def make_region(kind="rectanglelabels", **value):
    return {"id": "r", "from_name": "label", "type": kind, **SIZES, "value": {**value, kind: ["fox"]}}


def make_task(name, *results, **fields):
    return {
        "data": {"image": f"/data/upload/3/0a1b2c3d-{name}"},
        "annotations": [{"result": results}],
        **fields,
    }


def make_label_studio_csv(*rows):
    text = io.StringIO()
    csv.writer(text).writerows([["annotation_id", "annotator", "id", "image", "label"], *rows])
    return {"project.csv": text.getvalue()}


RECTANGLE = {"x": 55, "y": 12.5, "width": 60, "height": 12.5, "rotation": 90}
CENTERED_BOX = {"x": 50, "y": 40, "width": 10, "height": 60}
SHAPES = {
    "CVAT rotation": make_cvat('<box label="fox" xtl="20" ytl="35" xbr="80" ybr="45" rotation="90"/>'),
    "CVAT ellipse": make_cvat('<ellipse label="fox" cx="50" cy="40" rx="30" ry="5" rotation="90"/>'),
    "CVAT polygon": make_cvat('<polygon label="fox" points="45,10;55,30;50,70"/>'),
    "CVAT mask": make_cvat('<mask label="fox" rle="1" left="45" top="10" width="10" height="60"/>'),
    "CVAT halved": make_cvat('<box label="fox" xtl="90" ytl="20" xbr="110" ybr="140"/>', 200),
    "COCO rotation": make_coco(bbox=[20, 35, 60, 10], attributes={"rotation": 90}),
    "COCO halved": make_coco((200, 160), bbox=[90, 20, 20, 120]),
    "COCO normalized": make_coco(bbox=[0.45, 0.125, 0.1, 0.75]),
    "COCO polygon": make_coco(bbox=[], segmentation=[[45, 10, 55, 30, 50, 70]]),
    "roLabelImg": make_voc(
        "<robndbox><cx>50</cx><cy>40</cy><w>60</w><h>10</h><angle>1.570796</angle></robndbox>"
    ),
    "VOC from CVAT": make_voc(
        "<bndbox><xmin>21</xmin><ymin>36</ymin><xmax>80</xmax><ymax>45</ymax></bndbox>"
        "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    ),
    "YOLO oriented": make_yolo("0 .45 .125 .55 .125 .55 .875 .45 .875"),
    "YOLO pose": make_yolo("0 .5 .5 .1 .75 .1 .1 .9 .9", "kpt_shape: [2, 2]"),
    "Label Studio rotation": {"tasks.json": [make_task("a.jpg", make_region(**RECTANGLE))]},
    "Label Studio polygon": {
        "tasks.json": [make_task("a.jpg", make_region("polygonlabels", points=[[45, 12.5], [55, 87.5]]))]
    },
    "Label Studio CSV": make_label_studio_csv(
        [1, 1, 1, "a.jpg", json.dumps([make_region(**RECTANGLE, **SIZES)["value"]])]
    ),
    "LabelMe": {"a.json": {"shapes": [{"label": "fox", "points": [[55, 70], [45, 10]]}]}},
    "Hugging Face": {
        "metadata.jsonl": {"file_name": "a.jpg", "objects": {"bbox": [[45, 10, 10, 60]], "category": ["fox"]}}
    },
    "Create ML": {
        "all.json": [{"image": "a.jpg", "annotations": [{"label": "fox", "coordinates": CENTERED_BOX}]}]
    },
    "makesense": {"a.csv": "label,bbox_x,bbox_y,bbox_width,bbox_height,image_name\nfox,45,10,10,60,a.jpg"},
    "decimal commas": {"a.csv": "image;label;x1;y1;x2;y2\na.jpg;fox;0,45;0,125;0,55;0,875"},
}


@pytest.mark.parametrize("files", SHAPES.values(), ids=SHAPES)
def test_readers_convert_each_shape_to_the_same_box(tmp_path, files):
    assert get_boxes(write_files(tmp_path, "a.jpg", files)) == [ROTATED_BOX]


def test_scan_keeps_only_tags_when_the_stated_size_is_rotated(tmp_path):
    write_files(tmp_path, "a.jpg", make_coco((80, 100), bbox=[5, 5, 20, 20]))
    assert get_boxes(tmp_path) == [] and get_tags(tmp_path) == {"a.jpg": {"fox": 1}}
    assert "swap the width and height" in get_notes(tmp_path)


def test_scan_rejects_a_box_far_outside_and_clips_a_small_overshoot(tmp_path):
    rows = "image,label,x1,y1,x2,y2\na.jpg,fox,90,70,104,83\nb.jpg,fox,80,60,400,300"
    with pytest.raises(WsodError, match="b.jpg: the 'fox' at 80, 60, 400, 300 lies outside"):
        scan_directory(write_files(tmp_path, "a.jpg b.jpg", {"boxes.csv": rows}))
    assert get_boxes(tmp_path, "skip_bad_images=true") == [("fox", 90, 70, 100, 80)]


@pytest.mark.parametrize(
    "names",
    [
        {"classes.txt": "fox\r\n"},
        {"labels/classes.txt": "fox"},
        {"obj.names": "fox"},
        {"notes.json": {"categories": [{"id": 0, "name": "fox"}], "info": {}}},
    ],
)
def test_yolo_reads_class_names_without_yaml(tmp_path, names):
    write_files(
        tmp_path,
        "images/a.jpg images/b.jpg images/c.jpg",
        {"labels/a.txt": YOLO_LINE, "labels/b.txt": ""} | names,
    )
    assert list(get_tagged_images(tmp_path).values()) == [["fox"], [], None]


def test_yolo_with_yaml_adds_background_images_and_reports_unpaired_labels(tmp_path):
    files = {
        "labels/a.txt": YOLO_LINE,
        "labels/gone.txt": YOLO_LINE,
        "data.yaml": "train: image\nnames: [fox]",
    }
    assert get_tagged_images(write_files(tmp_path, "image/a.jpg image/b.jpg", files)) == {
        "image/a.jpg": ["fox"],
        "image/b.jpg": [],
    }
    assert "1 label file: labels/gone.txt" in get_notes(tmp_path)


@pytest.mark.parametrize(
    "splits",
    [
        "train: ../one/images\nval: ../two/images\ntest: ../three/images",
        "path: /srv/set\ntrain: /srv/set/one/images\nval: D:\\set\\two\\images",
        "train: Q:/set/lists/first.txt\nval: [Q:/set/lists/second.txt]",
    ],
)
def test_yolo_resolves_split_paths_from_another_machine(tmp_path, splits):
    files = {f"{subdirectory}/labels/a.txt": YOLO_LINE for subdirectory in ("one", "two")}
    files |= {"lists/first.txt": "Q:/set/one/images/a.jpg", "lists/second.txt": "Q:/set/two/images/a.jpg"}
    write_files(
        tmp_path, "one/images/a.jpg two/images/a.jpg", files | {"data.yaml": f"{splits}\nnames: [fox]"}
    )
    assert [annotation.split for annotation in scan_directory(tmp_path).annotations] == ["train", "test"]


def test_label_studio_reads_annotations_and_never_predictions(tmp_path):
    def make_choices(*tags):
        return {"from_name": "animal", "type": "choices", "value": {"choices": tags}}

    tasks = [
        make_task("a.jpg", make_choices("fox", "deer")),
        make_task("b.jpg", predictions=[{"result": [make_choices("boar")]}]),
        make_task("c.jpg", annotations=[], predictions=[{"result": [make_choices("boar")]}]),
        make_task("d.jpg", annotations=[{"result": [], "was_cancelled": True}]),
    ]
    write_files(tmp_path, "a.jpg b.jpg c.jpg d.jpg", {"project-3.json": tasks})
    assert list(get_tagged_images(tmp_path).values()) == [["deer", "fox"], [], None, None]


def test_label_studio_csv_counts_a_box_of_two_annotators_once(tmp_path):
    cell = json.dumps([make_region(x=1, y=1, width=9, height=9)["value"]])
    files = make_label_studio_csv(
        [1, 1, 1, "a.jpg", cell], [2, 2, 1, "a.jpg", cell], ["", "", 2, "b.jpg", ""]
    )
    assert get_tags(write_files(tmp_path, "a.jpg b.jpg", files))["a.jpg"] == {"fox": 1}
    assert get_tagged_images(tmp_path)["b.jpg"] is None


def test_json_lines_reader_excludes_a_directory_of_derived_images(tmp_path):
    lines = '{"file_name": "images/a.png", "labels": ["fox", "red deer"]}\n{"file_name": "images/b.png"}\n'
    write_files(tmp_path, "images/a.png images/b.png padded_images/a.png", {"metadata.jsonl": lines})
    assert get_tagged_images(tmp_path) == {"images/a.png": ["fox", "red deer"], "images/b.png": []}
    assert "padded_images/a.png" in get_notes(tmp_path)


def test_open_images_resolves_class_names_and_skips_missing_images(tmp_path):
    labels = "ImageID,Source,LabelName,Confidence\n0a,v,/m/01,1\n0a,v,/m/02,1\n0b,v,/m/01,0\n0c,v,/m/01,1"
    boxes = (
        "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n0a,x,/m/01,1,.45,.55,.125,.875,0"
    )
    files = {
        "train-labels.csv": labels,
        "train-bbox.csv": boxes,
        "class-descriptions.csv": '/m/01,fox\n/m/02,"Tree, old"',
    }
    write_files(tmp_path, "train/0a.jpg train/0b.jpg", files)
    assert get_tags(tmp_path) == {"train/0a.jpg": {"fox": 1, "Tree, old": None}, "train/0b.jpg": {}}
    assert get_boxes(tmp_path) == [ROTATED_BOX] and "not downloaded: 1 image" in get_notes(tmp_path)


def test_camtrap_dp_reads_media_level_and_event_level_observations(tmp_path):
    media = ["mediaID,deploymentID,timestamp,filePath,fileName"]
    media += [
        f"m{index},d,2024-05-01T0{index}:00:00+01:00,media/{index}.jpg,{index}.jpg" for index in range(4)
    ]
    media += ["m4,d,2024-05-01T09:00:00+01:00,https://example.org/4,4.jpg"]
    observations = (
        "observationID,deploymentID,mediaID,eventStart,eventEnd,observationLevel,observationType,scientificName,count\n"
        "1,d,,2024-05-01T00:00:00+01:00,2024-05-01T01:30:00+01:00,event,animal,Sus scrofa,5\n"
        "2,d,m0,,,media,animal,Sus scrofa,2\n3,d,m2,,,media,blank,,\n4,d,m3,,,media,unclassified,,\n"
    )
    files = {"media.csv": "\n".join(media), "observations.csv": observations}
    write_files(tmp_path, "media/0.jpg media/1.jpg media/2.jpg media/3.jpg", files)
    assert list(get_tags(tmp_path).values())[:3] == [{"Sus scrofa": 2}, {"Sus scrofa": None}, {}]
    assert get_tagged_images(tmp_path)["media/3.jpg"] is None


def test_timelapse_reads_relative_paths_counts_and_delete_flags(tmp_path):
    rows = (
        "RootFolder,File,RelativePath,DeleteFlag,Species,Count\n"
        "Wood,1.JPG,Cam1\\May,false,fox,2\nWood,1.JPG,Cam1\\May,false,deer,1\nWood,1.JPG,Cam2\\May,false,boar,0\n"
        "Wood,2.JPG,Cam2\\May,true,,0\nWood,3.AVI,Cam2\\May,false,fox,1\n"
    )
    write_files(tmp_path, "Cam1/May/1.JPG Cam2/May/1.JPG Cam2/May/2.JPG", {"TimelapseData.csv": rows})
    assert get_tags(tmp_path) == {"Cam1/May/1.JPG": {"fox": 2, "deer": 1}, "Cam2/May/1.JPG": {"boar": None}}
