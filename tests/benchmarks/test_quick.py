"""The subsets and metrics of the quick suite."""

import pandas as pd

from benchmarks.quick import compute_touching_recalls, write_domain_subset, write_voc_subset
from wsod.geometry import CORNERS


def test_write_domain_subset_keeps_every_row_of_the_first_images_of_each_split(tmp_path):
    (tmp_path / "images").mkdir()
    rows = ["filename,class,split", "c,NA,train", "a,NA,train", "d,NA,test", "a,cat,train", "e,cat,test"]
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    write_domain_subset(tmp_path, tmp_path / "subset", 2)
    table_path = write_domain_subset(tmp_path, tmp_path / "subset", 1)
    assert table_path.read_text().split() == [rows[0], *rows[2:5]]
    assert (tmp_path / "subset" / "images").samefile(tmp_path / "images")


def test_write_voc_subset_trains_on_train_and_tests_on_val(tmp_path):
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "ImageSets/Main/train.txt").write_text("1\n2\n3\n")
    (tmp_path / "ImageSets/Main/val.txt").write_text("4\n5\n6\n")
    split_directory = write_voc_subset(tmp_path, tmp_path / "subset", 2) / "ImageSets/Main"
    assert (split_directory / "trainval.txt").read_text().split() == ["1", "2"]
    assert (split_directory / "test.txt").read_text().split() == ["4", "5"]


def test_compute_touching_recalls_separates_objects_that_touch_their_own_class():
    rows = [("cat", 0, 0, 10, 10), ("cat", 9, 0, 19, 10), ("cat", 50, 0, 60, 10), ("dog", 55, 0, 65, 10)]
    ground_truth = pd.DataFrame(rows, columns=["label", *CORNERS]).assign(image_id="a", difficult=False)
    assert compute_touching_recalls(ground_truth.iloc[1:], ground_truth) == (100, 50)
