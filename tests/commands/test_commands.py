import json

import pandas as pd
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from typer.testing import CliRunner

from tests.harness import run_wsod
from wsod import Run, cli


def invoke_command(*arguments):
    return CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_evaluate_reproduces_the_metrics_of_a_run(finished_project):
    metrics = Run(finished_project.run_dir).metrics
    assert (
        json.loads(
            invoke_command("evaluate", finished_project.data, finished_project.run_dir / "detections")
        )["map"]
        == metrics["map"]
    )
    assert (
        json.loads(invoke_command("evaluate", finished_project.data, finished_project.run_dir / "p2"))[
            "recall"
        ]
        == metrics["recall"]["p2"]
    )


def test_evaluate_matches_the_coco_ap_of_pycocotools(finished_project, tmp_path):
    truth = finished_project.read_table("truth.parquet").query("image_id.str.startswith('test')")
    detections = pd.concat([truth.assign(x2=truth.x2 - shift, score=shift / 50) for shift in (3, 11, 25)])
    detections.to_csv(tmp_path / "detections.csv")
    ids = sorted(set(truth.image_id))
    labels = sorted(set(truth.label))

    def list_annotations(boxes):
        return [
            {"id": n, "image_id": ids.index(b.image_id), "category_id": labels.index(b.label), "iscrowd": 0}
            | {"bbox": [b.x1, b.y1, b.x2 - b.x1, b.y2 - b.y1], "area": 1, "score": getattr(b, "score", 1)}
            for n, b in enumerate(boxes.itertuples(), 1)
        ]

    images, categories = ([{"id": number} for number in range(len(names))] for names in (ids, labels))
    content = {"info": {}, "images": images, "categories": categories, "annotations": list_annotations(truth)}
    (tmp_path / "truth.json").write_text(json.dumps(content))
    coco = COCO(tmp_path / "truth.json")
    evaluation = COCOeval(coco, coco.loadRes(list_annotations(detections)), "bbox")
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    coco_metrics = json.loads(invoke_command("evaluate", finished_project.data, tmp_path / "detections.csv"))[
        "coco"
    ]
    assert 5 < coco_metrics["ap"] < 95
    assert [coco_metrics["ap"], coco_metrics["ap50"], coco_metrics["ap75"]] == pytest.approx(
        100 * evaluation.stats[:3], abs=0.006
    )


def test_clean_removes_only_unused_files_that_wsod_wrote(project):
    [old] = project.out.glob("cache/student_detections-*")
    changed = project.with_overrides(nodes={"detections": {"count": 5}})
    changed.run_in_process()
    user_files = [next(old.iterdir()) / "notes.txt", project.out / "cache" / "notes.txt"]
    for path in user_files:
        path.write_text("mine")
    assert old.name in invoke_command("clean", "--out", project.out, "--dry-run")
    assert list(old.rglob("*.parquet"))
    invoke_command("clean", "--out", project.out)
    assert [path for path in old.rglob("*") if path.is_file()] == user_files[:1] and user_files[1].exists()
    assert len(list(project.out.glob("cache/label-*"))) == 1
    assert changed.count_pending_artifacts() == {}
    assert "is not an output directory" in run_wsod("clean", "--out", project.data).stderr


@pytest.mark.slow
def test_compare_runs_fast_with_boxes_and_shares_artifacts_between_variants(project, tmp_path):
    truth = project.read_table("truth.parquet").query("image_id in ['trainval0000', 'trainval0001']")
    truth.to_csv(tmp_path / "boxes.csv", index=False)
    project = project.with_overrides(boxes=str(tmp_path / "boxes.csv"))
    run = project.run_in_process()
    (tmp_path / "copy.yaml").write_text("extends: fast")
    process = run_wsod(
        "compare", project.data, "fast", tmp_path / "copy.yaml", "--out", project.out, *project.assignments
    )
    assert process.returncode == 0, process.stderr
    table = pd.read_csv(project.out / "comparison.csv", index_col="variant")
    assert table["mAP"].to_dict() == dict.fromkeys(["fast", "copy"], run.metrics["map"])
    assert set(table["supervision"]) == {"tags and the boxes of 2 images, with a segmenter trained on masks"}
    assert len(list(project.out.glob("cache/student-*"))) == 2  # from tags, and with the boxes
    assert "<td>copy</td>" in (project.out / "comparison.html").read_text()
