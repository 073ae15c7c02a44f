"""`wsod evaluate` on other tools' tables."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.synthetic_run import write_synthetic_run
from wsod import evaluate
from wsod.api.checking import scan_uncached
from wsod.errors import WsodError
from wsod.graph.presets import load_config

CORNERS = ["x1", "y1", "x2", "y2"]
BOX = [10, 10, 50, 40]
FALSE_POSITIVE = [60, 50, 90, 70]
IMAGES = {f"{split}{number}.jpg": split for split in ("train", "test") for number in range(4)}


@pytest.fixture
def evaluate_on_split(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    rows = []
    for number, (name, split) in enumerate(IMAGES.items()):
        Image.new("RGB", (100, 80), (30 * number, 0, 0)).save(data / name)
        rows.append((name, "cat", *BOX, split))
    pd.DataFrame(rows, columns=["image", "label", *CORNERS, "split"]).to_csv(data / "boxes.csv", index=False)

    def get_metrics(table, **csv_options):
        table.to_csv(tmp_path / "detections.csv", index=False, **csv_options)
        return evaluate(data, tmp_path / "detections.csv", out=tmp_path / "out")

    return get_metrics


@pytest.fixture
def detections():
    """Perfect, if the scores are read."""
    rows = [
        (name, "cat", *box, score) for name in IMAGES for box, score in ((FALSE_POSITIVE, 0.1), (BOX, 0.9))
    ]
    return pd.DataFrame(rows, columns=["image_id", "label", *CORNERS, "score"])


@pytest.mark.parametrize(
    "names",
    [
        {"score": "confidence"},
        {"score": "Score", "label": "class"},
        {"image_id": "filename", "x1": "xmin", "y1": "ymin", "x2": "xmax", "y2": "ymax"},
    ],
)
def test_evaluate_reads_alternative_headings(evaluate_on_split, detections, names):
    assert evaluate_on_split(detections.rename(columns=names))["map"] == 100


def test_evaluate_reads_decimal_commas(evaluate_on_split, detections):
    assert evaluate_on_split(detections, sep=";", decimal=",", encoding="utf-8-sig")["map"] == 100


@pytest.mark.parametrize("names", [{"score": "certainty"}, {"label": "animal"}])
def test_evaluate_refuses_an_unknown_heading(evaluate_on_split, detections, names):
    with pytest.raises(WsodError, match=f"one named '{next(iter(names.values()))}'"):
        evaluate_on_split(detections.rename(columns=names))


def test_evaluate_scales_normalized_coordinates(evaluate_on_split, detections):
    detections[CORNERS] = detections[CORNERS] / [100, 80, 100, 80]
    assert evaluate_on_split(detections)["map"] == 100


def test_evaluate_refuses_boxes_of_larger_images(evaluate_on_split, detections):
    detections[CORNERS] *= 4
    with pytest.raises(WsodError, match="lie outside their images"):
        evaluate_on_split(detections)


def test_evaluate_refuses_class_ids(evaluate_on_split, detections):
    with pytest.raises(WsodError, match="names no class of the data"):
        evaluate_on_split(detections.assign(label=0))


def test_corloc_is_over_the_training_images_that_the_table_covers(evaluate_on_split, detections):
    assert evaluate_on_split(detections[detections.image_id == "train0.jpg"])["corloc"] == 100


def test_evaluate_refuses_an_ambiguous_comma(evaluate_on_split, detections):
    detections["x2"] = detections["x2"].astype(str)
    detections.loc[2, "x2"] = "1,024"
    with pytest.raises(WsodError, match="row 4: x2 is '1,024'"):
        evaluate_on_split(detections)


def test_evaluate_reads_xywh_columns(evaluate_on_split, detections):
    table = detections.assign(w=detections.x2 - detections.x1, h=detections.y2 - detections.y1).drop(
        columns=["x2", "y2"]
    )
    assert evaluate_on_split(table.rename(columns={"x1": "x", "y1": "y"}))["map"] == 100


@pytest.mark.parametrize("prefix", ["C:\\photos\\", "/data/upload/3/0a1b2c3d-", "./"])
def test_evaluate_matches_names_as_the_readers_do(evaluate_on_split, detections, prefix):
    assert (
        evaluate_on_split(detections.assign(image_id=prefix + detections.image_id.str.upper(), label="Cat."))[
            "map"
        ]
        == 100
    )


@pytest.fixture
def evaluate_table(tmp_path):
    def get_metrics(data, table, table_path=tmp_path / "detections.csv", **settings):
        table.to_csv(table_path, index=False)
        return evaluate(data, table_path, out=tmp_path / "unused", **settings)

    return get_metrics


@pytest.fixture
def unsplit_truth(tmp_path):
    """The ground truth of 30 images without a split, in `tmp_path/unsplit`."""
    (tmp_path / "unsplit").mkdir()
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(
        [(f"{n}.jpg", "cat", *BOX) for n in range(30)], columns=["image_id", "label", *CORNERS]
    )
    for name in truth.image_id:
        pixels = rng.integers(256, size=(8, 10, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((100, 80)).save(tmp_path / "unsplit" / name)
    truth.to_csv(tmp_path / "unsplit" / "boxes.csv", index=False)
    return truth


@pytest.mark.parametrize(("detected_count", "expected_map"), [(30, 100), (15, 50), (3, 10)])
def test_evaluate_scores_every_image_of_a_separate_test_set(
    evaluate_table, unsplit_truth, tmp_path, detected_count, expected_map
):
    metrics = evaluate_table(tmp_path / "unsplit", unsplit_truth[:detected_count])
    assert metrics["images"] == {"test": 30}
    assert metrics["map_area"] == expected_map
    assert metrics["scored"].startswith("30 images: the whole dataset")


def test_evaluate_recognizes_a_table_for_the_holdout(evaluate_table, unsplit_truth, tmp_path):
    config, _ = load_config({"data": str(tmp_path / "unsplit")})
    test_ids = [image.image_id for image in scan_uncached(config).images if image.split == "test"]
    metrics = evaluate_table(tmp_path / "unsplit", unsplit_truth[unsplit_truth.image_id.isin(test_ids)])
    assert metrics["map"] == 100
    assert metrics["scored"] == f"{len(test_ids)} images: a holdout of 20%"


def test_evaluate_applies_an_explicit_holdout(evaluate_table, unsplit_truth, tmp_path):
    metrics = evaluate_table(tmp_path / "unsplit", unsplit_truth, holdout=0.5)
    assert metrics["corloc"] == 100
    assert 0 < metrics["images"]["test"] < 30


def test_evaluate_uses_the_stored_split_for_a_table_in_a_run(evaluate_table, tmp_path):
    run = write_synthetic_run(tmp_path)
    data = tmp_path / "my photo's"
    truth = pd.DataFrame(
        [(i, "cat", *BOX) for i in run.images.index], columns=["image_id", "label", *CORNERS]
    )
    truth.to_csv(data / "boxes.csv", index=False)
    metrics = evaluate_table(data, truth, run.directory / "detections.csv")
    assert metrics["images"] == {"train": 3, "test": 1}
    assert metrics["scored"] == f"1 image: the holdout of the run {run.directory}"


@pytest.mark.parametrize("data_name", ["", "corrections.csv"])
def test_evaluate_takes_corrections_as_ground_truth(evaluate_table, tmp_path, data_name):
    run = write_synthetic_run(tmp_path)
    rows = "a.jpg,dog,10,10,50,40\nnew.jpg,dog,10,10,50,40\n'=c.png,,,,,\n"
    (run.directory / "corrections.csv").write_text(f"image,label,x1,y1,x2,y2\n{rows}")
    detections = [("'=c.png", "dog", *BOX, 0.9), ("a.jpg", "dog", *BOX, 0.8)]
    table = pd.DataFrame(detections, columns=["image_id", "label", *CORNERS, "score"])
    metrics = evaluate_table(run.directory / data_name, table)
    assert metrics["map_area"] == 25  # precision 0.5 at recall 0.5
    assert metrics["scored"] == "3 images: the run's annotated images"


def test_evaluate_scores_a_table_on_the_test_annotations_of_a_run(tmp_path):
    run = write_synthetic_run(tmp_path)
    (run.directory.parent / "test_annotations.csv").write_text(
        "image,label,x1,y1,x2,y2\nheld.jpg,cat,10,10,50,40\n"
    )
    rows = [("held.jpg", "cat", *BOX, 0.9), ("held.jpg", "cat", *FALSE_POSITIVE, 0.1)]
    table = pd.DataFrame(rows, columns=["image_id", "label", *CORNERS, "score"])
    metrics = evaluate(run, table)
    assert (metrics["map"], metrics["scored"]) == (100, "1 image: the test annotations")
    assert metrics["box_metrics"]["precision"]["value"] == 50
    assert evaluate(run, table, threshold=0.5)["box_metrics"]["precision"]["value"] == 100


def test_evaluate_ignores_detections_of_unchecked_classes(evaluate_table, unsplit_truth, tmp_path):
    truth = unsplit_truth.assign(label=["fox"] + ["cat"] * 29)
    truth.to_csv(tmp_path / "unsplit" / "boxes.csv", index=False)
    table = pd.concat([truth.assign(score=0.5), truth[1:2].assign(label="fox", score=0.9)])
    plain = evaluate_table(tmp_path / "unsplit", table)
    marked = evaluate_table(tmp_path / "unsplit", table, unchecked={"fox": "1.jpg"})
    assert [metrics["classes"]["fox"]["ap"] for metrics in (plain, marked)] == [50, 100]
    assert [metrics["coco"]["ap50"] for metrics in (plain, marked)] == [75, 100]
