"""The loading of the review page's segmenter, and the validation of its prompts."""

import json
from http.client import HTTPConnection

import numpy as np
import pytest

from tests.review.color_segmenter import ColorSegmenter
from tests.tiny_segmenter import write_tiny_segmenter
from wsod.errors import WsodError
from wsod.review.prompts import PromptHandler, SplitRequest
from wsod.review.segmenter import load_run_segmenter
from wsod.stages.proposals.segmenter.model import save_segmenter


@pytest.fixture(autouse=True)
def segmenter(monkeypatch):
    segmenter = ColorSegmenter()
    monkeypatch.setattr("wsod.review.segmenter.load_run_segmenter", lambda run: segmenter)
    return segmenter


def post_prompt(server, route, prompt, image_id="a.jpg"):
    connection = HTTPConnection(*server.server_address)
    connection.request("POST", f"/{server.token}/{route}?id={image_id}", json.dumps(prompt))
    response = connection.getresponse()
    return response.status, response.read().decode()


@pytest.mark.slow
def test_load_run_segmenter_prefers_the_artifact_of_the_run_to_the_default_weights(
    run, tmp_path, monkeypatch
):
    weights = write_tiny_segmenter(tmp_path / "sam")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, filename, revision: weights / filename)
    run.output_types = {"sam": "segmenter"}
    assert load_run_segmenter(run).size == 512  # The artifact was deleted.
    (run.directory / "sam").mkdir()
    save_segmenter(weights / "config.json", weights / "model.safetensors", 256, run.directory / "sam")
    model = load_run_segmenter(run)
    embedding = model.embed_image(run.open_image("a.jpg"))
    mask_logits, _ = model.decode_masks(embedding, np.array([[9, 9]]), np.zeros((0, 4)))
    assert mask_logits.shape == (3, 64, 64)


def test_load_run_segmenter_names_the_missing_package(run, monkeypatch):
    monkeypatch.setattr("wsod.review.segmenter.find_spec", lambda name: None)
    with pytest.raises(WsodError, match="pip install transformers"):
        load_run_segmenter(run)


@pytest.mark.parametrize(
    "route, prompt, message",
    [
        ("extents", {"point": [1, "NaN"]}, "finite"),
        ("extents", {"point": [1, 2], "region": [0, 0, 401, 300]}, "400 × 300"),
        ("embedding", {"region": [9, 0, 9, 300]}, "is empty"),
        ("instances", {"corners": [500, 0, 600, 10]}, "outside a.jpg"),
    ],
)
def test_server_rejects_invalid_prompt(server, route, prompt, message):
    status, text = post_prompt(server, route, prompt)
    assert status == 400
    assert message in text


def test_server_embeds_no_test_image_in_a_training_session(server):
    assert post_prompt(server, "embedding", {}, "held.jpg")[0] == 404


def test_embedding_of_a_missing_image_succeeds_once_it_is_restored(run, server, tmp_path):
    path = tmp_path / "my photo's" / "a.jpg"
    moved_path = path.rename(tmp_path / "moved.jpg")
    assert post_prompt(server, "embedding", {})[0] == 400
    moved_path.rename(path)
    assert post_prompt(server, "embedding", {}) == (200, '{"unavailable_reason": null}')


def test_find_instances_embeds_a_crop_only_for_a_small_box(run, segmenter):
    for corners in [(0, 0, 200, 200), (370, 100, 400, 120)]:
        PromptHandler(run).find_instances("a.jpg", SplitRequest(corners=corners))
    assert segmenter.embedded_sizes == [(400, 300), (45, 60)]
