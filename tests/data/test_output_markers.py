"""Reading an export back: only the user's boxes become ground truth."""

import pytest

from tests.data.layouts import get_boxes, get_tagged_images, scan_directory, write_files
from wsod.data.annotations.labeled_images import LabeledBox, LabeledImage
from wsod.data.annotations.store.importing import import_source
from wsod.data.annotations.store.matching import ImageMatcher
from wsod.data.annotations.store.run_store import AnnotationStore
from wsod.data.output_files import atomic_export_directory
from wsod.export.writers import DATASET_WRITERS, write_dataset

SOURCES_BY_IMAGE = {"cat/a.jpg": "model", "dog/a.jpg": "user", "dog/b.jpg": "model"}


@pytest.fixture(params=DATASET_WRITERS)
def export_directory(request, tmp_path):
    write_files(tmp_path, " ".join(SOURCES_BY_IMAGE))
    images = []
    for rank, (image_id, source) in enumerate(SOURCES_BY_IMAGE.items(), 1):
        name = f"q000{rank}_{image_id[:3]}_{image_id[4]}"
        box = LabeledBox(image_id[:3], [10, 20, 50, 60], 0.8)
        images.append(LabeledImage(image_id, name, tmp_path / image_id, "train", 100, 80, [box], source))
    with atomic_export_directory(tmp_path / "export") as directory:
        write_dataset(request.param, images, ["cat", "dog"], directory)
    return tmp_path / "export"


def test_export_read_as_data_gives_all_tags(export_directory):
    assert list(get_tagged_images(export_directory).values()) == [["cat"], ["dog"], ["dog"]]


def test_export_read_as_data_gives_only_user_boxes(export_directory):
    assert get_boxes(export_directory) == [("dog", 10, 20, 50, 60)]


def test_export_inside_the_data_is_skipped(export_directory):
    assert list(get_tagged_images(export_directory.parent)) == list(SOURCES_BY_IMAGE)


def test_export_imported_as_boxes_gives_only_user_boxes(export_directory):
    tags = {image_id: [image_id[:3]] for image_id in SOURCES_BY_IMAGE}
    matcher = ImageMatcher(scan_directory(export_directory.parent).images)
    store = AnnotationStore(export_directory.parent / "run")
    [annotation] = import_source(export_directory, store, matcher, tags).annotations
    assert annotation.image_id == "dog/a.jpg"
    assert annotation.boxes[0][1:5] == pytest.approx((10, 20, 50, 60))
