"""Identification of a table's image columns and class columns."""

import pytest

from tests.data.layouts import get_notes, get_tagged_images, scan_directory, write_files
from wsod.errors import WsodError

IMAGE_NAMES = " ".join(f"{index}.jpg" for index in range(12))


def write_table_with_column(directory, heading, value):
    rows = [f"{index}.jpg,{value(index)},{index % 2},{1 - index % 2}" for index in range(12)]
    return write_files(directory, IMAGE_NAMES, {"tags.csv": "\n".join([f"image,{heading},fox,deer", *rows])})


def get_class_names(data, *assignments):
    return {tag for tags in get_tagged_images(data, *assignments).values() for tag in tags or ()}


@pytest.mark.parametrize(
    "rows",
    [
        "image,tags\ncam1/a.jpg,fox\ncam2/b.jpg,deer",
        "image,tags\nD:\\old\\cam1\\a.jpg,fox\nD:\\old\\cam2\\b.jpg,deer",
        "folder,file,tags\ncam1,a.jpg,fox\ncam2,b.jpg,deer",
    ],
)
def test_image_columns_reject_a_directory_that_contradicts_the_image(tmp_path, rows):
    with pytest.raises(WsodError, match="row 3: there is no image .*cam1/b.jpg has that name"):
        scan_directory(write_files(tmp_path, "cam1/a.jpg cam1/b.jpg", {"tags.csv": rows}))


@pytest.mark.parametrize(
    "rows",
    [
        "camera,file,tags\ncam1,a.jpg,fox\ncam2,a.jpg,boar",
        "file,tags\ncam1/a.jpg,fox\nsite2/cam1/a.jpg,boar",
        "file,tags\ncam1/a.jpg,fox\ncam2/loose.jpg,boar",
    ],
)
def test_image_columns_do_not_match_a_missing_directory_to_another_image(tmp_path, rows):
    write_files(tmp_path, "cam1/a.jpg loose.jpg", {"tags.csv": rows})
    assert get_tagged_images(tmp_path, "skip_bad_images=true") == {"cam1/a.jpg": ["fox"], "loose.jpg": None}


def test_image_columns_match_images_moved_out_of_their_directories(tmp_path):
    write_files(tmp_path, "a.jpg b.jpg", {"tags.csv": "file,tags\nold/cam1/a.jpg,fox\nold/cam2/b.jpg,deer"})
    assert get_tagged_images(tmp_path) == {"a.jpg": ["fox"], "b.jpg": ["deer"]}


def test_directory_columns_disambiguate_equal_file_names(tmp_path):
    rows = "station,visit,file,species\nA,1,a.jpg,fox\nA,2,a.jpg,deer\nB,1,a.jpg,boar"
    write_files(tmp_path, "A/1/a.jpg A/2/a.jpg B/1/a.jpg", {"tags.csv": rows})
    assert list(get_tagged_images(tmp_path).values()) == [["fox"], ["deer"], ["boar"]]


@pytest.mark.parametrize(
    ("heading", "value"),
    [
        ("camera", lambda index: index % 7),
        ("year", lambda index: 2019 + index % 3),
        ("Gewicht", lambda index: 3 + index),
        ("light", lambda index: index / 7),
        ("taken", lambda index: f"2024-05-0{1 + index % 3}"),
        ("Bemerkung", lambda index: "blurred" * (index == 3)),
        ("is_valid", lambda index: index % 3 == 0),
    ],
)
def test_classify_columns_ignores_metadata(tmp_path, heading, value):
    assert get_class_names(write_table_with_column(tmp_path, heading, value)) == {"fox", "deer"}
    assert f"Not read: '{heading}'" in get_notes(tmp_path)


@pytest.mark.parametrize(
    ("heading", "value"), [("camera", lambda index: index % 2), ("Kamera", lambda index: index % 7)]
)
def test_classify_columns_requires_reader_classes_for_an_ambiguous_column(tmp_path, heading, value):
    with pytest.raises(WsodError, match=rf"is '{heading}' a class\?.*reader.classes=\[fox, deer\]"):
        scan_directory(write_table_with_column(tmp_path, heading, value))
    assert get_class_names(tmp_path, "reader.classes=[fox, deer]") == {"fox", "deer"}


def test_select_row_parser_lists_both_candidate_tag_columns(tmp_path):
    write_files(
        tmp_path, "a.jpg b.jpg", {"t.csv": "image,class,species\na.jpg,Mammalia,fox\nb.jpg,Mammalia,deer"}
    )
    with pytest.raises(WsodError, match="tag_column=class reads 'Mammalia'\n.*species reads 'deer', 'fox'"):
        scan_directory(tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": "image,tag 1,tag 2\na.jpg,fox,deer\nb.jpg,deer,"},
        {"t.csv": "image,label,class name\na.jpg,0,fox\na.jpg,1,deer\nb.jpg,1,deer"},
        {"t.csv": "image,label\na.jpg,0\na.jpg,1\nb.jpg,1", "classes.csv": "id,name\n0,fox\n1,deer"},
        {"t.csv": "image,label\na.jpg,0\na.jpg,1\nb.jpg,1", "labels.csv": "name;id;note\nfox;0;x\ndeer;1;"},
        {"t.csv": "image,label\na.jpg,0\na.jpg,1\nb.jpg,1", "classes.txt": "fox\ndeer"},
        {"t.txt": "image\ttags\na.jpg\tfox, deer\nb.jpg\tdeer"},
        {"t.json": {"a.jpg": ["fox", "deer"], "b.jpg": ["deer"]}},
        {"t.csv": "image,fox,deer\na.jpg,1,1\nb.jpg,-1,1"},
        {"t.csv": "image,fox,deer\na.jpg,1E+00,1.0\nb.jpg,0,1\nTotal,1,2"},
        {"t.csv": "image,label,score\na.jpg,fox,0\na.jpg,deer,5\nb.jpg,deer,0"},
    ],
)
def test_table_reader_reads_each_table_variant(tmp_path, files):
    assert get_tagged_images(write_files(tmp_path, "a.jpg b.jpg", files)) == {
        "a.jpg": ["deer", "fox"],
        "b.jpg": ["deer"],
    }


@pytest.mark.parametrize(
    ("label", "tags"), [("None", []), ("-", []), ("#N/A", None), ("#REF!", None), ("?", None)]
)
def test_normalize_classes_drops_and_reports_placeholder_tags(tmp_path, label, tags):
    write_files(tmp_path, "a.jpg b.jpg", {"t.csv": f"image,tags\na.jpg,fox\nb.jpg,{label}"})
    assert get_tagged_images(tmp_path)["b.jpg"] == tags and f"'{label}'" in get_notes(tmp_path)


def test_normalize_classes_merges_variants_into_the_most_frequent(tmp_path):
    write_files(
        tmp_path, "a.jpg b.jpg c.jpg", {"t.csv": "image,label\na.jpg,red fox\nb.jpg,Red_Fox\nc.jpg,red fox"}
    )
    assert get_class_names(tmp_path) == {"red fox"} and "'Red_Fox' is 'red fox'" in get_notes(tmp_path)


@pytest.mark.parametrize(("first", "second"), [("k", "K"), ("short", "shorts")])
def test_normalize_classes_requires_merge_spellings_for_symbols_and_plurals(tmp_path, first, second):
    with pytest.raises(WsodError, match=f"are '{first}', '{second}' one class"):
        scan_directory(
            write_files(tmp_path, "a.jpg b.jpg", {"t.csv": f"image,label\na.jpg,{first}\nb.jpg,{second}"})
        )
    assert get_class_names(tmp_path, "reader.merge_spellings=false") == {first, second}
    assert get_class_names(tmp_path, "reader.merge_spellings=true") == {first}
