"""The review server's persistence, access control and retraining command."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import quote

import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.review.conftest import serve_run
from tests.synthetic_run import CLASSES, QUEUE, write_synthetic_run
from wsod import cli
from wsod.commands import pipeline
from wsod.commands import review as review_command
from wsod.graph.presets import load_config
from wsod.review.corrections import Corrections
from wsod.review.retraining import build_retraining_command
from wsod.review.server import ReviewServer
from wsod.review.session import BoxUpdate, ReviewSession

BOX = {"label": "dog", "corners": [1, 2, 31.5, 42]}


def send_request(server, route, image_id="", change=None, token=None, **headers):
    connection = HTTPConnection(*server.server_address)
    path = f"/{server.token if token is None else token}/{route}?id={quote(image_id)}"
    connection.request("PUT" if change else "GET", path, change and json.dumps(change), headers)
    response = connection.getresponse()
    return response.status, response.read()


def get_version(server, image_id):
    return json.loads(send_request(server, "image", image_id)[1])["version"]


def put_boxes(server, image_id, boxes, version=None, **headers):
    version = version or get_version(server, image_id)
    return send_request(server, "image", image_id, {"version": version, "boxes": boxes}, **headers)[0]


def test_put_image_writes_annotations_to_corrections_file(run, server):
    put_boxes(server, "=c.png", [BOX | {"label": CLASSES[2]}])
    put_boxes(server, "b é.jpg", [])
    annotations = Corrections(run).read_boxes()
    assert annotations.keys() == {"=c.png", "b é.jpg"}
    assert [(box.label, box.corners) for box in annotations["=c.png"]] == [(CLASSES[2], [1, 2, 31.5, 42])]
    assert annotations["b é.jpg"] == []


def test_put_image_rejects_outdated_reset_of_empty_annotation(run, server):
    put_boxes(server, "a.jpg", [BOX])
    outdated_version = get_version(server, "a.jpg")
    put_boxes(server, "a.jpg", [])
    assert put_boxes(server, "a.jpg", None, outdated_version) == 409
    assert Corrections(run).read_boxes() == {"a.jpg": []}


def test_put_image_accepts_stored_label_that_the_model_lacks(run, server):
    (run.directory / "corrections.csv").write_text("image,label,x1,y1,x2,y2\na.jpg,owl,1,2,30,40\n")
    assert put_boxes(server, "a.jpg", [BOX | {"label": "owl"}, BOX]) == 200
    assert [box.label for box in Corrections(run).read_boxes()["a.jpg"]] == ["owl", "dog"]


def test_get_image_version_depends_on_image_digest(run):
    version = ReviewSession(run).get_image("a.jpg")["version"]
    run.images["digest"] = "0" * 16
    assert ReviewSession(run).get_image("a.jpg")["version"] != version


def test_apply_change_keeps_concurrent_changes(run):
    def annotate_repeatedly(image_id):
        review = ReviewSession(run)
        for x2 in range(10, 20):
            boxes = [{"label": "cat", "corners": [0, 0, x2, 9]}]
            review.apply_change(
                image_id, BoxUpdate(version=review.get_image(image_id)["version"], boxes=boxes)
            )

    with ThreadPoolExecutor() as pool:
        list(pool.map(annotate_repeatedly, QUEUE))
    assert {i: box.corners[2] for i, [box] in Corrections(run).read_boxes().items()} == dict.fromkeys(
        QUEUE, 19
    )


def test_put_image_rejects_outdated_version(run, server):
    old_version = get_version(server, "a.jpg")
    assert [put_boxes(server, "a.jpg", boxes, old_version) for boxes in ([BOX], [BOX], [])] == [200, 200, 409]
    assert len(Corrections(run).read_boxes()["a.jpg"]) == 1


@pytest.mark.parametrize(
    "box",
    [
        {"label": "dgo"},
        {"corners": [1, 2, 401, 42]},
        {"corners": [9, 2, 9, 42]},
        {"corners": [-1, 2, 9, 42]},
        {"corners": [1, 2, "NaN", 4]},
    ],
)
def test_put_image_rejects_invalid_box(run, server, box):
    assert put_boxes(server, "a.jpg", [BOX | box]) == 400 and not Corrections(run).read_boxes()


def test_put_image_keeps_rows_saved_by_a_spreadsheet(run, server):
    text = "Image;Label;x1;y1;x2;y2\r\nnew.jpg;cat;1,5;2;30;40\r\ngone.jpg;cat;1;2;30;40\r\n"
    (run.directory / "corrections.csv").write_text(text, "utf-8-sig")
    put_boxes(server, "a.jpg", [BOX])
    assert Corrections(run).read_boxes()["new.jpg"][0].corners == [1.5, 2, 30, 40]
    assert "gone.jpg" in (run.directory / "corrections.csv").read_text()


def test_review_command_warns_of_annotation_of_missing_image(run, monkeypatch, capsys):
    (run.directory / "corrections.csv").write_text("image,label,x1,y1,x2,y2\ngone.jpg,cat,1,2,30,40\n")
    monkeypatch.setattr(ReviewServer, "serve_forever", lambda server: None)
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    review_command.serve_review(run.directory, port=0, browser=False)
    assert "gone.jpg" in capsys.readouterr().err


def test_put_image_does_not_overwrite_invalid_corrections_file(run, server):
    version = get_version(server, "a.jpg")
    path = run.directory / "corrections.csv"
    text = "image,label,x1,y1,x2,y2\nnew.jpg,cat,one,2,3,4\n"
    path.write_text(text)
    assert put_boxes(server, "a.jpg", [BOX], version) == 503 and path.read_text() == text


def test_apply_change_keeps_annotations_from_boxes_file(tmp_path):
    review = ReviewSession(write_synthetic_run(tmp_path, box_annotations=[("a.jpg", "dog", 1, 2, 31, 42)]))
    review.apply_change("new.jpg", BoxUpdate(version=review.get_image("new.jpg")["version"], boxes=[]))
    table = pd.read_csv(review.corrections.path, usecols=["image", "label", "x1", "y1", "x2", "y2"])
    assert ["a.jpg", "dog", 1, 2, 31, 42] in table.to_numpy().tolist()


@pytest.mark.parametrize(
    "request_options",
    [
        {"token": "invalid"},
        {"Host": "site.invalid"},
        {"Origin": "http://site.invalid"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_server_rejects_invalid_token_and_cross_site_requests(run, server, request_options):
    assert (
        send_request(server, "image.jpg", "a.jpg", **request_options)[0]
        == put_boxes(server, "a.jpg", [BOX], **request_options)
        == 403
    )
    assert not Corrections(run).read_boxes()


def test_test_session_serves_only_test_images_and_nothing_that_biases_them(tmp_path):
    with serve_run(write_synthetic_run(tmp_path, failed_classes=["cat"]), test=True) as server:
        overview = json.loads(send_request(server, "overview")[1])
        image = json.loads(send_request(server, "image", "held.jpg")[1])
        assert put_boxes(server, "a.jpg", [BOX], image["version"]) == 404
    assert overview["queue"] == ["held.jpg"]
    assert not any(overview[key] for key in ("suspects", "failed_classes", "command"))
    assert not any(image[key] for key in ("predictions", "tags", "reason"))


def test_server_serves_only_queued_images_on_loopback(run, server):
    requests = [
        ("image.jpg", "a.jpg"),
        ("image.jpg", "held.jpg"),
        ("image.jpg", run.get_image_record("a.jpg").path),
        ("../review.py", ""),
    ]
    assert [send_request(server, *request)[0] for request in requests] == [200, 404, 404, 404]
    assert server.server_address[0] == "127.0.0.1"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"seed": 3, "reader": {"no_object": ["it's $empty"]}, "nodes": {"features": {"scales": [224]}}},
        {
            "nodes": {
                "edges": {"source": "gradient", "inputs": {"features": None}},
                "more": {"kind": "windows"},
            }
        },
    ],
)
def test_retraining_command_repeats_run_settings(tmp_path, monkeypatch, settings):
    run = write_synthetic_run(tmp_path, **settings)
    received_settings = []
    corrections = run.directory / "corrections.csv"
    corrections.touch()
    monkeypatch.setattr(pipeline, "run_pipeline", lambda given, *_: received_settings.append(given))
    CliRunner().invoke(
        cli.app, shlex.split(build_retraining_command(run, corrections))[1:], catch_exceptions=False
    )
    locations = {key: run.config[key] for key in ("data", "out", "name")}
    assert load_config(received_settings[0]) == load_config(
        {**locations, **settings, "boxes": str(corrections)}
    )


def test_retraining_command_uses_new_name_when_preset_is_missing(tmp_path):
    preset = tmp_path / "mine.yaml"
    preset.write_text("extends: fast")
    run = write_synthetic_run(tmp_path, preset=str(preset))
    preset.unlink()
    assert "--name run-corrected --boxes" in ReviewSession(run).retraining_command
