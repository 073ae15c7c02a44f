"""Table encodings, delimiters, errors and limits."""

import os
import subprocess
import sys

import pytest

from tests.data.layouts import get_tags, scan_directory, write_images
from wsod.cli import check_dataset
from wsod.data.annotations.tables import sheets
from wsod.errors import WsodError


@pytest.fixture
def write_table(tmp_path):
    write_images(tmp_path, "a.jpg", "b.jpg", "007.jpg")

    def write_text(text, encoding="utf-8"):
        (tmp_path / "tags.csv").write_bytes(text.encode(encoding))
        return tmp_path / "tags.csv"

    return write_text


@pytest.mark.parametrize(
    "text",
    [
        'image,tags\na.jpg,"cat,dog"\nb.jpg,\n',
        "\ufeffimage;tags\r\na.jpg;cat,dog\r\nb.jpg;\r\n",
        " Image , TAGS \n\na.jpg , cat | dog\n,\nb.jpg\n",
        "Holiday photos,\n,\nimage,tags\na,cat;dog\nb,\n",
        """file,keywords\nC:\\photos\\a.jpg,"['cat', 'dog']"\nb.jpg,[]\n""",
        "image,cat,dog\na.jpg,1,1\nb.jpg,0,0\n",
    ],
)
def test_table_reader_accepts_common_csv_variants(write_table, text):
    assert get_tags(write_table(text), "holdout=0") == {"a.jpg": {"cat": None, "dog": None}, "b.jpg": {}}


def test_table_reader_reads_a_count_column_per_class(write_table):
    assert get_tags(write_table("image,cat,dog\na,3,0\nb,1,1\n")) == {
        "a.jpg": {"cat": 3},
        "b.jpg": {"cat": 1, "dog": 1},
    }


def test_tag_parser_requires_tag_separator_for_an_ambiguous_cell(write_table):
    path = write_table("image,tags\na,traffic light\nb,car\n")
    with pytest.raises(WsodError, match="is 'traffic light' one tag or several.*reader.tag_separator"):
        scan_directory(path)
    assert list(get_tags(path, "reader.tag_separator=none")["a.jpg"]) == ["traffic light"]
    assert list(get_tags(path, "reader.tag_separator=space")["a.jpg"]) == ["traffic", "light"]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("image,tags\na,café\n", "cp1252", "not UTF-8 text"),
        ("image,tags\na,cat\n7,cat\n", "utf-8", "row 3.*leading zeros are lost"),
        ("image,tags\na,cat,dog\n", "utf-8", "row 2: it has more cells than the header"),
        ("image,label,count\na,cat,many\n", "utf-8", "row 2: count is 'many'"),
        ("a.jpg,cat\nb.jpg,dog\n", "utf-8", "needs a header"),
        ("image,tags\na,\n", "utf-8", "no training image has a tag"),
    ],
)
def test_table_reader_error_names_the_cause(write_table, text, encoding, message):
    with pytest.raises(WsodError, match=message):
        scan_directory(write_table(text, encoding))


@pytest.mark.parametrize("names", [("x/c.jpg", "y/c.jpg"), ("c.jpg", "c.png")])
def test_table_reader_requires_a_path_for_images_with_equal_stems(write_table, tmp_path, names):
    write_images(tmp_path, *names)
    assert set(get_tags(write_table(f"image,tags\n{names[0]},cat\n{names[1]},dog\n"), "holdout=0")) == set(
        names
    )
    with pytest.raises(WsodError, match=f"could be {names[0]} or {names[1]}"):
        scan_directory(write_table("image,tags\nc,cat\n"))


def test_check_reports_all_bad_images_and_skip_bad_images_excludes_them(write_table, tmp_path):
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:300])
    (tmp_path / "007.jpg").write_text("not an image")
    path = write_table("image,tags\na,cat\nb,cat\n007,cat\ngone,cat\n")
    with pytest.raises(WsodError, match="3 problems") as error:
        check_dataset(str(path))
    expected = ("b.jpg", "007.jpg", "row 5", "skip_bad_images")
    assert [text for text in expected if text not in str(error.value)] == []
    scan = scan_directory(path, "skip_bad_images=true", "holdout=0")
    assert len(scan.images) == 1 and any("Skipped 3 images" in warning for warning in scan.warnings)


def test_check_summarizes_the_dataset_and_warns_of_uninformative_tags(write_table, capsys):
    path = write_table("image,tags\na,cat;dog;sky\nb,sky\n")
    check_dataset(str(path), assignments=["holdout=0"])
    output = capsys.readouterr().out
    expected = (
        *("Layout: a table", "2 to train on", "Classes: 3", "localization will not be scored"),
        *("1 image, 007.jpg", "'sky' is in every training image", "'cat' (1)"),
        *("'cat' and 'dog' always come together", "min on two cores"),
    )
    assert [text for text in expected if text not in output] == []


def test_read_sheet_rejects_a_file_above_the_size_limit(write_table, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_MEGABYTES", 0)
    with pytest.raises(WsodError, match="the limit is 0"):
        scan_directory(write_table("image,tags\na,cat\n"))


def test_scan_rejects_too_many_classes(write_table):
    tags = ";".join(f"class{index}" for index in range(2001))
    with pytest.raises(WsodError, match="2,001 classes.* 2,000"):
        scan_directory(write_table(f"image,tags\na,{tags}\n"))


def test_stream_sheet_raises_missing_header_error(write_table):
    with pytest.raises(sheets.MissingHeaderError):
        sheets.stream_sheet(write_table("a.jpg,cat\n"), sheets.make_header_predicate("image"))


def test_check_rejects_a_huge_table_without_loading_it(write_table):
    path = write_table("image,tags\na,cat\n")
    os.truncate(path, 8 * 10**9)  # sparse, so it takes no disk
    command = ["sh", "-c", 'ulimit -d 1000000; "$0" -m wsod check "$1"', sys.executable, path]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    )
    assert result.returncode == 2 and "8,000 MB of text, and the limit is 100 MB" in result.stderr
