import base64
import html
import io
import re

import numpy as np
import pytest
from PIL import Image

from tests.harness import write_annotation
from tests.report.synthetic_run import GRAY_LEVELS, LEFT, OBJECTS, parse_browser_data, write_run
from wsod import Run
from wsod.data.annotations.labeled_images import LabeledBox
from wsod.evaluation.descriptions import format_estimate
from wsod.evaluation.measurements import measure_run
from wsod.evaluation.test_annotations import TestAnnotations
from wsod.report.page import render_report
from wsod.report.summary import format_run_summary
from wsod.values import CriticalPoints, EdgeMap


def extract_text(markup):
    return " ".join(
        html.unescape(
            re.sub(r"<style>.*?</style>|<script.*?</script>|<[^>]*>", " ", markup, flags=re.S)
        ).split()
    )


def remove_intervals(text):
    return re.sub(r" \([\d.]+ to [\d.]+\)", "", text)


def parse_class_table(page, format_cell=remove_intervals):
    """Return the cells of the class table in `page`, by class and column title."""
    table = re.search(r'<table id="classes">.*?</table>', page, re.S).group()
    header, *rows = (
        [
            format_cell(extract_text(cell))
            for cell in re.findall(r"<t[hd](?: [^>]*)?>(.*?)</t[hd]>", row, re.S)
        ]
        for row in table.split("<tr>")[1:]
    )
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def list_embedded_images(page):
    """Identify each image in `page` by its gray level. Edge maps, which are black, are skipped."""
    image_ids = []
    for encoded in re.findall(r"data:image/\w+;base64,([^\"]+)", page):
        gray_level = np.median(Image.open(io.BytesIO(base64.b64decode(encoded))))
        image_ids += [image_id for image_id, level in GRAY_LEVELS.items() if abs(level - gray_level) < 5]
    return sorted(image_ids)


def summarize_run(run):
    return format_run_summary(run.directory, run.directory)


def test_report_with_ground_truth_puts_each_metric_in_its_column(tmp_path):
    row = parse_class_table(render_report(write_run(tmp_path)))["cat"]
    assert row == {
        "Verdict": "good",
        "Training images": "3",
        "Estimated CorLoc": "≈71",
        "CorLoc": "66.7",  # 2 of 3 images
        "Test objects": "7",
        "Box AP": "21.4",  # (1 + 2/4) / 7
        "Box precision": "33.3",  # 2 of 6 detections
        "Box recall": "28.6",  # 2 of 7 objects
        "Tag AP": "56.7",  # (1 + 2/3 + 3/5) / 4
        "Tag precision": "60.0",  # 3 of 5 predicted tags
        "Tag recall": "75.0",  # 3 of 4 tags
    }


def test_report_with_ground_truth_counts_box_errors_and_tag_errors_separately(tmp_path):
    run = write_run(tmp_path)
    text = extract_text(render_report(run))
    box_errors, tag_errors = text.split("Box errors, in 6 test images")[1].split("Tag errors, in 6 test")
    assert "False positives: 4 of 7 detections" in box_errors
    assert "False negatives: 6 of 9 ground-truth objects" in box_errors
    assert "True class Predicted class Count dog cat 1" in box_errors
    for error_type in ("duplicate", "classification error", "localization error", "background"):
        assert f"{error_type}: 1" in box_errors
    assert "False positives: 2 of 6 predicted tags" in tag_errors
    assert "False negatives: 2 of 6 tags" in tag_errors
    assert re.search(
        r"60\.7 Box mAP .* 42\.9 Box precision of 7 .* 33\.3 Box recall of 9 .* 83\.3 CorLoc on 4",
        remove_intervals(text),
    )
    assert re.search(
        r"CorLoc 83\.3 on 4 training.*\nBox mAP 60\.7 \(.*\) at IoU 0\.5, on 6 test images, with 9 objects",
        summarize_run(run),
    )


def test_report_without_ground_truth_prints_tag_metrics_only(tmp_path):
    run = write_run(tmp_path, annotated=())
    page = render_report(run)
    row = parse_class_table(page)["cat"]
    assert list(row.items())[3:] == [("Tag AP", "56.7"), ("Tag precision", "60.0"), ("Tag recall", "75.0")]
    assert "False positives: 2 of 6 predicted tags" in extract_text(page)
    for box_claim in ("Box errors", "Box mAP", "Box precision, %"):
        assert box_claim not in page
    assert set(parse_browser_data(page)["tables"]["detections"]["outcome"]) == {""}
    summary = summarize_run(run)
    assert "Box precision, recall and mAP were not measured" in summary
    assert re.search(r"Tag mAP 78\.3 \(.*\) on 6 test images", summary)
    assert "Box mAP" not in summary


def test_report_with_partial_ground_truth_states_what_was_scored(tmp_path):
    run = write_run(tmp_path, annotated=("train0", "test0", "test1"))
    page = render_report(run)
    for text in (page, summarize_run(run)):
        assert "on 2 of 6 test images and 1 of 2 classes" in text
        assert "on 1 of 4 training images and 1 of 2 classes" in text
    assert "Box errors, in 2 test images" in page
    dog_row = parse_class_table(page)["dog"]
    assert [dog_row[name] for name in ("Box AP", "Box precision", "Box recall")] == ["–"] * 3
    assert dog_row["Tag recall"] == "50.0"


def test_report_with_training_ground_truth_only_claims_corloc_only(tmp_path):
    run = write_run(tmp_path, annotated=("train0", "train1", "train2", "train3"))
    for text in (render_report(run), summarize_run(run)):
        assert "on 4 training images" in text
        assert "Box precision, recall and mAP were not measured" in text


def test_report_without_test_images_says_that_tag_metrics_are_optimistic(tmp_path):
    objects = {image_id: value for image_id, value in OBJECTS.items() if image_id.startswith("train")}
    page = render_report(write_run(tmp_path, annotated=(), objects=objects))
    assert "Tag errors, in 4 training images" in page
    assert "optimistic" in page


def test_report_omits_tag_precision_when_every_image_has_the_tag(tmp_path):
    objects = {image_id: value for image_id, value in OBJECTS.items() if image_id not in ("test4", "test5")}
    row = parse_class_table(render_report(write_run(tmp_path, annotated=(), objects=objects)))["cat"]
    assert (row["Tag precision"], row["Tag recall"]) == ("–", "75.0")


def test_report_gives_each_measured_metric_its_interval(tmp_path):
    run = write_run(tmp_path)
    row = parse_class_table(render_report(run), format_cell=str)["cat"]
    for unit in ("box", "tag"):
        for name, key in {"AP": "ap", "precision": "precision", "recall": "recall"}.items():
            estimate = run.metrics[f"{unit}_metrics"]["classes"]["cat"][key]
            assert row[f"{unit.capitalize()} {name}"] == format_estimate(estimate)


def test_report_shows_estimated_precision_and_recall_in_place_of_estimated_corloc(tmp_path):
    run = write_run(tmp_path)
    run.metrics["classes"]["cat"] |= {
        "estimated_precision": 62.4,
        "estimated_precision_interval": [45, 78],
        "estimated_recall": 0,
        "estimated_recall_interval": [0, 20.2],
        "likely_failure": "merged instances",
    }
    page = render_report(run)
    rows = parse_class_table(page, format_cell=str)
    assert "Estimated CorLoc" not in rows["cat"]
    assert rows["cat"]["Estimated precision"] == "≈62 (45 to 78)"
    assert rows["cat"]["Estimated recall"] == "≈0 (0 to 20)"
    assert "cat: Likely failure: merged instances" in extract_text(page)
    assert rows["dog"]["Estimated recall"] == "–"


def test_report_scores_and_browses_test_annotations(tmp_path):
    run = write_run(tmp_path, annotated=())
    with TestAnnotations(run).edit_boxes() as annotations:
        annotations["test4"] = [LabeledBox("dog", list(LEFT), 1)]
        annotations["test3"] = [LabeledBox("cat", list(LEFT), 1)]
    run.metrics = measure_run(run)
    page = render_report(run)
    text = remove_intervals(extract_text(page))
    assert "50.0 Box mAP (area) at IoU 0.5, on 2 test images (test annotations)" in text
    assert "False positives: 1 of 2 detections (classification error: 1)" in text
    assert "not measured:" not in text
    assert set(parse_browser_data(page)["tables"]["detections"]["outcome"]) == {
        "",
        "true positive",
        "classification error",
    }


def test_report_survives_an_invalid_test_annotation_file_and_names_it(tmp_path):
    run = write_run(tmp_path)
    TestAnnotations(run).path.write_text("image,label,x1,y1,x2,y2\ntest0,cat,1O,2,30,40\n")
    run.metrics = measure_run(run, strict=False)
    text = extract_text(render_report(run))
    assert re.search(r"Warning: Not scored: .*test_annotations\.csv", text)
    assert "Box errors, in 6 test images" in text


def test_report_compares_with_the_previous_model(tmp_path):
    run = write_run(tmp_path)
    change = {
        "before": {"value": 69, "low": 60, "high": 78},
        "after": {"value": 97, "low": 92, "high": 99},
        "difference": {"value": 28, "low": 19, "high": 37},
    }
    scope = {"model": "history/1", "ground_truth": "test annotations", "images": 30, "objects": 70}
    run.metrics["previous_model"] = scope | dict.fromkeys(("map", "precision", "recall"), change)
    run.metrics["previous_model"]["omitted_classes"] = []
    assert "mAP 69.0 to 97.0, +28.0 (+19.0 to +37.0): better" in extract_text(render_report(run))


def test_report_of_a_failed_run_gives_the_reason_and_suggests_review_only(tmp_path):
    run = write_run(tmp_path, annotated=(), evidence={"score": -3.5})
    page = render_report(run)
    assert '<div class="verdict failed">' in page
    assert re.search(r"<li><b>cat:</b>[^<]*low confidence", page)
    for text in (page, summarize_run(run)):
        assert "Verdict: failed" in text
        assert "wsod review" in text
        assert "wsod predict" not in text


def test_report_leaves_out_private_and_changed_images(tmp_path):
    run = write_run(tmp_path, private=["test0"])
    Image.new("RGB", (30, 30)).save(tmp_path / "test1.jpg")
    page = render_report(run)
    assert set(parse_browser_data(page)["images"]["image_id"]) == set(OBJECTS) - {"test0", "test1"}
    assert page.count("data:image/webp") == len(OBJECTS) - 2
    assert "Not shown: 1 private image." in page
    assert re.search(r"Not shown: 1 changed or unreadable image\..*test1", page)


@pytest.mark.parametrize("annotated", [OBJECTS, ()], ids=["boxes", "tags"])
@pytest.mark.parametrize("private", [["train0", "test0", "test4"], list(OBJECTS)], ids=["some", "all"])
def test_report_embeds_the_pixels_of_no_private_image(tmp_path, annotated, private):
    run = write_run(tmp_path, annotated=annotated, private=private)
    page = render_report(run)
    assert list_embedded_images(page) == sorted(OBJECTS.keys() - set(private))
    assert f"Not shown: {len(private)} private images." in page


def test_report_diagnostics_embed_no_private_image(tmp_path, monkeypatch):
    run = write_run(tmp_path, private=OBJECTS.keys() - {"test2"})
    run.output_types = {"edges": "edges", "points": "points"}
    values = {
        "edges": EdgeMap(np.zeros((8, 8), np.uint8), np.zeros((8, 8), np.uint8)),
        "points": CriticalPoints(np.float32([[20, 20]]), np.ones(1), np.zeros(1, int), 1),
    }
    monkeypatch.setattr(run, "stored", lambda node, image_id: values[node])
    # In the image browser, with its points, and beside its edge map.
    assert list_embedded_images(render_report(run)) == ["test2"] * 3


def test_report_ignores_detections_of_unchecked_classes(tmp_path):
    run = write_run(tmp_path, unchecked=[("test4", "cat"), ("test5", "cat")])
    page = render_report(run)
    text = extract_text(page)
    row = parse_class_table(page)["cat"]
    assert row["Box AP"] == "23.8"  # (1 + 2/3) / 7
    assert row["Box precision"] == "50.0"  # 2 of 4 detections
    assert row["Tag AP"] == row["Tag precision"] == "–"  # no checked test image is a negative
    assert "False positives: 2 of 5 detections" in text
    assert "False positives: 0 of 4 predicted tags" in text
    assert "classification error" not in text
    assert "Every checked image is tagged cat" in page


def test_pipeline_report_starts_with_the_verdict_and_ends_with_diagnostics(finished_project):
    page = html.unescape((finished_project.run_dir / "report.html").read_text())
    metrics = Run(finished_project.run_dir).metrics
    parts = [
        f"Verdict: {metrics['verdict']}",
        metrics["warnings"][0],
        "Box mAP (",
        '<h2 id="images">',
        "<h3>Losses",
    ]
    offsets = [page.index(part) for part in parts]
    assert offsets == sorted(offsets)


def test_pipeline_report_escapes_class_names(project):
    write_annotation(project.data / "Annotations/test0000.xml", ("&lt;script&gt;", 1, 1, 9, 9))
    page = (project.run_in_process().directory / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_pipeline_report_ignores_a_class_in_the_images_where_it_is_unchecked(project):
    label = Run(project.run_dir).classes[0]
    run = project.with_overrides(unchecked={label: "test*"}).run_in_process()
    assert set(run.table("unchecked")["label"]) == {label}
    page = (run.directory / "report.html").read_text()
    assert f"Every checked image is tagged {label}," in page
    assert parse_class_table(page)[label]["Tag precision"] == "–"
