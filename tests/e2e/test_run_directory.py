"""The run directory opens with standard tools, and holds what the docs say."""

import json
import re
import shutil
from statistics import fmean

import pytest
import yaml
import zarr

from wsod import Run
from wsod.data.dataset.demo import write_demo
from wsod.errors import WsodError

CORNERS = ["x1", "y1", "x2", "y2"]


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        (
            "images.parquet",
            ["image_id", "path", "split", "width", "height", "digest", "pixel_digest", "private"],
        ),
        ("tags.parquet", ["image_id", "label", "count"]),
        ("truth.parquet", ["image_id", "label", *CORNERS, "difficult"]),
        ("p0", ["width", "height", *CORNERS, "score"]),
        ("p1", ["image_id", *CORNERS, "score"]),
        ("p2", ["image_id", *CORNERS, "score"]),
        *(
            (name, ["image_id", "label", *CORNERS, "score"])
            for name in ("detections", "pseudo_labels", "top_boxes")
        ),
    ],
)
def test_table_has_the_documented_columns(finished_project, name, columns):
    table = finished_project.read_table(name)
    assert list(table.columns) == columns
    assert len(table)


@pytest.mark.parametrize("name", ["p1", "p2", "detections"])
def test_boxes_are_ranked_and_in_pixels_of_the_full_image(finished_project, name):
    boxes = finished_project.read_table(name).merge(finished_project.read_table("images.parquet"))
    assert len(boxes)
    assert boxes.eval("0 <= x1 < x2 <= width + 0.01 and 0 <= y1 < y2 <= height + 0.01").all()
    assert (boxes.x2 / boxes.width).max() > 0.5
    assert boxes.groupby("image_id").score.is_monotonic_decreasing.all()


def test_detection_tables_hold_their_splits_and_classes(wsrpn_finished):
    def read_image_labels(name):
        return set(wsrpn_finished.read_table(name)[["image_id", "label"]].itertuples(index=False, name=None))

    training_tags = {pair for pair in read_image_labels("tags.parquet") if pair[0].startswith("trainval")}
    assert read_image_labels("pseudo_labels") == training_tags
    assert len(wsrpn_finished.read_table("top_boxes")) == 10 * len({label for _, label in training_tags})
    assert set(wsrpn_finished.read_table("detections").image_id) == {
        f"test{number:04d}" for number in range(6)
    }


@pytest.mark.filterwarnings("error")
def test_edge_map_is_a_plain_zarr_slice(finished_project):
    _, shard = next(zarr.open_group(finished_project.run_dir / "edges", mode="r").groups())
    height, width = shard.attrs["images"][0]["shape"]
    edges = shard["edges"][0, :height, :width]
    assert (
        edges.any()
        and (edges == Run(finished_project.run_dir).edges(shard.attrs["image_ids"][0]).strength).all()
    )


def test_config_yaml_has_resolved_settings_and_versions(finished_project):
    config = yaml.safe_load((finished_project.run_dir / "config.yaml").read_text())
    assert config["nodes"]["p1"]["nms"] == 0.9
    assert config["nodes"]["p1"]["count"] == 200
    assert config["weights"]["backbone"]["revision"] == "local file"
    assert config["versions"]["torch"]


def test_map_is_the_mean_of_the_class_aps(finished_project):
    metrics = json.loads((finished_project.run_dir / "metrics.json").read_text())
    class_aps = [result["ap"] for result in metrics["classes"].values() if result["ap"] is not None]
    assert metrics["map"] == pytest.approx(fmean(class_aps), abs=0.01)
    assert metrics["recall"]["p1"]["300"]["0.5"] > metrics["recall"]["p1"]["1"]["0.5"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"presett": "fast"}, "unknown key 'presett'. Did you mean 'preset'?"),
        ({"test_split": "tset"}, "Did you mean 'test'?"),
    ],
)
def test_invalid_setting_stops_snakemake_without_a_traceback(finished_project, change, message):
    process = finished_project.with_overrides(**change).run_snakemake(check=False)
    assert process.returncode
    assert message in process.stdout
    assert "Traceback" not in process.stdout


def test_run_refuses_a_directory_that_is_not_a_run(finished_project, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "config.yaml").write_text("mine")
    process = finished_project.with_overrides(out=str(tmp_path), name="thesis").run_snakemake(check=False)
    assert "is not a wsod run" in process.stdout
    assert (tmp_path / "thesis" / "config.yaml").read_text() == "mine"


def test_run_refuses_to_replace_a_user_file(project):
    (project.run_dir / "p3").write_text("mine")
    p3 = {"kind": "union", "inputs": {"first": "p1", "second": "p2"}}
    with pytest.raises(WsodError, match="p3 was not written by wsod"):
        project.with_overrides(nodes={"p3": p3}).run_in_process()


def test_other_dataset_replaces_a_run_only_with_overwrite(project, tmp_path):
    write_demo(tmp_path / "other", seed=9, train_images=6, test_images=2)
    other = project.with_overrides(data=str(tmp_path / "other"))
    with pytest.raises(WsodError, match="holds a run on other data"):
        other.run_in_process()
    assert other.with_overrides(overwrite=True).run_in_process().metrics["images"] == {"train": 6, "test": 2}


def test_removed_node_is_removed_from_the_run_directory(wsrpn_project):
    p1_input = {"inputs": {"proposals": "p1"}}
    wsrpn_project.with_overrides(
        nodes={"refiner": None, "p2": None, "detector": p1_input, "detections": p1_input}
    ).run_in_process()
    paths = [path.relative_to(wsrpn_project.run_dir) for path in wsrpn_project.run_dir.rglob("*")]
    names = {path.name for path in paths if path.parts[0] != "history"}
    assert "p1" in names
    assert not names & {"p2", "refiner"}


def test_evaluation_in_class_batches_gives_equal_results(project, finished_project, monkeypatch):
    monkeypatch.setattr("wsod.artifacts.tables.ROWS_PER_BATCH", 7)
    project.delete_artifacts("evaluate")
    run = project.run_in_process()
    assert run.metrics == Run(finished_project.run_dir).metrics
    figures = [
        re.findall('<img.*|points=.*|"evaluations":.*?"images":{', (each.run_dir / "report.html").read_text())
        for each in (project, finished_project)
    ]
    assert figures[0] == figures[1]


def test_untagged_image_gets_predictions_and_no_metrics(project):
    tags = project.read_table("tags.parquet").query("image_id != 'test0000'")
    for directory in ("Annotations", "ImageSets"):
        shutil.rmtree(project.data / directory)
    tags[["image_id", "label"]].to_csv(project.data / "tags.csv", index=False)
    run = project.run_in_process()
    [image_id] = [name for name in run.images.query("split == 'untagged'").index if "test0000" in name]
    assert len(run.table("candidates", image_id))
    assert image_id in set(run.table("review").image_id)
    assert run.table("detections", image_id).empty
    assert run.table("top_boxes", image_id).empty


def test_windows_table_is_filtered_by_the_canvas_of_an_image(finished_project):
    run = Run(finished_project.run_dir)
    windows = run.table("p0", "test0000")
    height, width = run.edges("test0000").strength.shape
    assert set(zip(windows["width"], windows["height"], strict=True)) == {(width, height)}
