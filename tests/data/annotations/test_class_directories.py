"""Directory names are classes only if no other source contradicts them."""

import pytest

from tests.data.layouts import get_notes, get_tagged_images, scan_directory, write_files
from wsod.errors import WsodError


@pytest.mark.parametrize(
    "pattern",
    [
        "Site{n}/{tag}",
        "{tag}/Cam0{n}",
        "2024-05-0{n}/{tag}",
        "{tag}/10{n}RECNX",
        "Station_{n}/May/{tag}",
        "archive/PetImages/{tag}/images",
        "seg_train/seg_train/{tag}",
    ],
)
def test_directory_tree_skips_site_date_and_container_levels(tmp_path, pattern):
    expected = {
        f"{pattern.format(n=index, tag=tag)}/{index}.jpg": [tag]
        for index in (1, 2)
        for tag in ("fox", "deer")
    }
    assert get_tagged_images(write_files(tmp_path, " ".join(expected))) == expected


def test_directory_tree_lists_both_candidate_class_levels(tmp_path):
    write_files(tmp_path, "north/fox/a.jpg north/deer/b.jpg creek/fox/c.jpg")
    with pytest.raises(WsodError, match="class_level=1 reads 'creek', 'north'\n.*=2 reads 'deer', 'fox'"):
        scan_directory(tmp_path)
    assert get_tagged_images(tmp_path, "reader.class_level=2")["creek/fox/c.jpg"] == ["fox"]


def test_directory_tree_requires_class_level_for_camera_names(tmp_path):
    write_files(tmp_path, "cam1/a.jpg cam2/b.jpg")
    with pytest.raises(WsodError, match="look like sites or dates"):
        scan_directory(tmp_path)
    assert get_tagged_images(tmp_path, "reader.class_level=1") == {
        "cam1/a.jpg": ["cam1"],
        "cam2/b.jpg": ["cam2"],
    }


@pytest.mark.parametrize(
    "images", ["images/a.jpg masks/a.png", "train/a.jpg test/b.jpg", "a.jpg holiday/b.jpg"]
)
def test_directory_tree_finds_no_classes_in_other_layouts(tmp_path, images):
    with pytest.raises(WsodError, match="no labels that wsod knows"):
        scan_directory(write_files(tmp_path, images))


@pytest.mark.parametrize("directory_name", ["unlabeled", "_to sort", "more", "test", "unknown", "."])
def test_directory_tree_leaves_images_outside_the_splits_untagged(tmp_path, directory_name):
    write_files(tmp_path, "train/cat/a.jpg train/dog/b.jpg val/cat/c.jpg new.jpg")
    (tmp_path / directory_name).mkdir(exist_ok=True)
    (tmp_path / "new.jpg").rename(tmp_path / directory_name / "new.jpg")
    splits = {annotation.path.name: annotation.split for annotation in scan_directory(tmp_path).annotations}
    assert splits == {"a.jpg": "train", "b.jpg": "train", "c.jpg": "test", "new.jpg": "untagged"}


def test_directory_tree_reads_splits_nested_in_classes(tmp_path):
    write_files(tmp_path, "cat/train/a.jpg cat/test/b.jpg dog/train/c.jpg")
    tags_and_splits = [
        (*annotation.tags, annotation.split) for annotation in scan_directory(tmp_path).annotations
    ]
    assert tags_and_splits == [("cat", "test"), ("cat", "train"), ("dog", "train")]


@pytest.mark.parametrize("classes", ["bus car train", "0 1 2", "mask no_mask", "camera phone", "new worn"])
def test_directory_tree_accepts_classes_that_resemble_reserved_names(tmp_path, classes):
    expected = {f"{name}/1.jpg": [name] for name in classes.split()}
    assert get_tagged_images(write_files(tmp_path, " ".join(expected))) == expected


@pytest.mark.parametrize(
    "duplicate_path",
    [
        "cat/@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg",
        "#recycle/cat/a.jpg",
        "$RECYCLE.BIN/a.jpg",
        "@Recycle/a.jpg",
        "cat/thumbs/a_thumb.jpg",
        "Previews.lrdata/a.jpg",
    ],
)
def test_scan_skips_and_reports_thumbnails_and_recycle_bins(tmp_path, duplicate_path):
    write_files(tmp_path, f"cat/a.jpg dog/b.jpg {duplicate_path}")
    assert list(get_tagged_images(tmp_path)) == ["cat/a.jpg", "dog/b.jpg"]
    assert "kept by a file server" in get_notes(tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {"via.json": {"project": {"files": [{"filename": "a.jpg", "regions": []}]}}},
        {"north/a.txt": "a fox at dusk", "creek/b.txt": "deer"},
        {"records.ods": ""},
        {"seen.csv": "image,what\na.jpg,fox\nb.jpg,deer"},
    ],
)
def test_implicit_tags_are_ambiguous_beside_a_possible_label_file(tmp_path, files):
    write_files(tmp_path, "north/a.jpg creek/b.jpg", files)
    with pytest.raises(WsodError, match=r"(?s)two possible sources.*'creek', 'north'.*reader.layout=folders"):
        scan_directory(tmp_path)
    assert get_tagged_images(tmp_path, "reader.layout=folders")["north/a.jpg"] == ["north"]


def test_implicit_tags_ignore_and_report_unrelated_files(tmp_path):
    files = {
        "README.txt": "Pets",
        "weather.csv": "day,rain\n1,0",
        "sizes.csv": "file,width,height\na.jpg,9,8",
    }
    write_files(tmp_path, "cat/a.jpg dog/b.jpg", files | {"cat/clip.mp4": ""})
    assert get_tagged_images(tmp_path) == {"cat/a.jpg": ["cat"], "dog/b.jpg": ["dog"]}
    assert [name for name in (*files, "clip.mp4") if name not in get_notes(tmp_path)] == []


def test_image_lists_assign_splits_to_class_directories(tmp_path):
    write_files(
        tmp_path,
        "cat/a.jpg cat/b.jpg dog/c.jpg",
        {"meta/train.txt": "cat/a\ndog/c", "meta/test.txt": "cat/b"},
    )
    assert [annotation.split for annotation in scan_directory(tmp_path).annotations] == [
        "train",
        "test",
        "train",
    ]


def test_add_directory_tags_tags_the_images_without_boxes(tmp_path):
    write_files(
        tmp_path, "cat/a.jpg cat/b.jpg dog/c.jpg", {"few.csv": "image,label,x1,y1,x2,y2\na.jpg,cat,1,1,9,9"}
    )
    assert get_tagged_images(tmp_path) == {"cat/a.jpg": ["cat"], "cat/b.jpg": ["cat"], "dog/c.jpg": ["dog"]}
