"""The report's image browser in a real Chromium."""

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser import BROWSER_MARKS, forbid_script_errors, open_browser_context
from tests.report.synthetic_run import BACKGROUND, LEFT, OBJECTS, write_masks, write_run
from wsod.report.images import encode_data_uri
from wsod.report.page import render_report

pytestmark = BROWSER_MARKS


@pytest.fixture(scope="module")
def tab():
    with open_browser_context() as context:
        yield context.new_page()


@pytest.fixture
def open_report(tab):
    def open_run(run, width=1280):
        path = run.directory / "report.html"
        path.write_text(render_report(run), "utf-8")
        tab.set_viewport_size({"width": width, "height": 720})
        tab.goto(path.as_uri())
        expect(tab.locator("#result-count")).to_contain_text("image")
        return tab

    with forbid_script_errors(tab):
        yield open_run


@pytest.fixture
def page(open_report, tmp_path):
    return open_report(write_run(tmp_path))


def list_cards(page):
    return page.locator(".card span:not(.muted)").all_text_contents()


def select_options(page, **labels):
    for name, label in labels.items():
        page.locator(f"select[name={name}]").select_option(label=label)


def test_category_filter_lists_the_images_with_each_outcome(page):
    assert sorted(list_cards(page)) == sorted(OBJECTS)
    select_options(page, split="test")
    expected_by_category = {
        "Detections": ["test0", "test1", "test2", "test4", "test5"],
        "True positives": ["test0", "test1", "test4"],
        "False positives": ["test0", "test2", "test4", "test5"],
        "– duplicate": ["test0"],
        "– localization error": ["test2"],
        "– classification error": ["test4"],
        "– background": ["test5"],
        "False negatives": ["test0", "test1", "test2", "test3", "test5"],
        "Tag false positives": ["test4", "test5"],
        "Tag false negatives": ["test3", "test5"],
        "Pseudo-labels": [],
    }
    for category, expected in expected_by_category.items():
        select_options(page, category=category)
        assert list_cards(page) == expected, category


def test_links_of_the_error_counts_and_classes_set_the_filters(page):
    page.locator("#box-errors a", has_text="False negatives").click()
    expect(page.locator("#result-count")).to_have_text("5 images, 6 boxes")
    expect(page.locator(".card").first.locator(".false-negative.highlighted")).to_have_count(2)
    page.locator("#classes a", has_text="dog").click()
    assert list_cards(page) == ["test4", "test5", "train3"]


def test_threshold_slider_updates_outcomes_precision_and_recall(page):
    caption = page.locator("#curves figcaption")
    expect(caption).to_have_text("Box precision 42.9% (3 of 7) Box recall 33.3% (3 of 9)")
    select_options(page, category="False negatives", label="dog")
    assert list_cards(page) == ["test5"]
    expect(caption).to_have_text("Box precision 100.0% (1 of 1) Box recall 50.0% (1 of 2)")
    page.locator("[name=level]").fill("20")  # equals the score of the dog in test5
    assert list_cards(page) == []
    expect(caption).to_contain_text("recall 100.0% (2 of 2)")
    page.locator("[name=level]").fill("76")
    assert list_cards(page) == ["test4", "test5", "train3"]
    expect(caption).to_have_text("Box precision undefined Box recall 0.0% (0 of 2)")
    page.locator("#reset-filters").click()
    expect(page.locator("#level-text")).to_have_text("Score ≥ 0.5")


def test_score_limit_order_and_file_name_narrow_the_results(page):
    select_options(page, category="Detections", order="Lowest score first")
    page.locator("[name=max_level]").fill("75")
    assert list_cards(page) == ["test2", "test5", "train3", "test4"]
    page.locator("[name=query]").fill("TRAIN")
    page.keyboard.press("Enter")
    assert list_cards(page) == ["train3"]


def test_report_without_ground_truth_offers_only_tag_outcomes(open_report, tmp_path):
    page = open_report(write_run(tmp_path, annotated=()))
    options = page.locator("[name=category] option").all_text_contents()
    assert options == [
        "All images",
        "Detections",
        "Tag false positives",
        "Tag false negatives",
        "Pseudo-labels",
    ]
    expect(page.locator("#precision-text")).to_have_text("Tag precision 66.7% (4 of 6)")
    expect(page.locator(".card .true-positive")).to_have_count(0)


def test_viewer_lists_boxes_zooms_and_steps_through_the_results(page):
    page.locator(".card").first.click()
    assert page.locator("#viewer-boxes li").all_text_contents() == [
        "cat, ground truth",
        "cat, false negative",
        "cat, false negative",
        "cat 0.95, true positive",
        "cat 0.85, false positive: duplicate",
    ]
    page.get_by_label("Ground truth").uncheck()
    expect(page.locator("#viewer .box")).to_have_count(2)
    page.mouse.move(300, 300)
    page.mouse.wheel(0, -400)
    expect(page.locator("#viewer-canvas")).not_to_have_attribute("viewBox", "0 0 400 300")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer-name")).to_have_text("test1")
    expect(page.locator("#viewer-canvas")).to_have_attribute("viewBox", "0 0 400 300")
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()


def test_viewer_shows_the_original_file_only_if_its_size_is_unchanged(open_report, tmp_path):
    directory = tmp_path / "a #1 é%20"
    page = open_report(write_run(directory))
    Image.new("RGB", (30, 30)).save(directory / "test0.jpg")
    page.locator(".card").first.click()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer-source")).to_contain_text("on disk")
    page.keyboard.press("ArrowLeft")
    page.evaluate("() => { const image = new Image(); image.src = '../test0.jpg'; return image.decode(); }")
    expect(page.locator("#viewer-source")).to_contain_text("embedded copy")
    expect(page.locator("#viewer-pixels image")).to_have_count(1)


def test_viewer_draws_masks_and_class_maps_over_the_image(open_report, tmp_path, monkeypatch):
    data_uri = encode_data_uri(Image.new("RGB", (4, 3), "red"))
    class_maps = pd.DataFrame([{"image_id": "train1", "label": "cat", "node": "maps", "data_uri": data_uri}])
    monkeypatch.setattr("wsod.report.browser.render_class_maps", lambda run, image_ids: class_maps)
    run = write_run(tmp_path)
    write_masks(run, "instances", [("train1", "cat", BACKGROUND)])
    page = open_report(run)
    select_options(page, category="Masks")
    page.locator(".card").click()
    select_options(page, class_map="cat (maps)")
    expect(page.locator("#viewer .class-map")).to_have_attribute("href", data_uri)
    page.get_by_label("Pseudo-labels", exact=True).check()
    image_bounds = page.locator("#viewer .class-map").bounding_box()
    mask_bounds = page.locator("#viewer .mask path").evaluate("path => path.getBoundingClientRect().toJSON()")
    scale = image_bounds["width"] / 400
    origins = [image_bounds["x"], image_bounds["y"]] * 2
    sides = [mask_bounds[side] for side in ("left", "top", "right", "bottom")]
    corners = [(side - origin) / scale for side, origin in zip(sides, origins, strict=True)]
    assert corners == pytest.approx(BACKGROUND, abs=4)  # a mask pixel
    expect(page.locator("#viewer .box.pseudo-label")).to_have_count(1)


def test_pages_reach_every_image_and_fit_a_phone(open_report, tmp_path):
    label = "</script><i>a_long_class_name" * 3
    objects = OBJECTS | {f"test{index}": (label, [LEFT]) for index in range(6, 50)}
    run = write_run(tmp_path, annotated=objects, objects=objects, evidence={"score": -3.5})
    page = open_report(run, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    first_page = list_cards(page)
    page.locator("[name=next]").last.click()
    assert sorted(first_page + list_cards(page)) == sorted(objects)
    select_options(page, label=label)
    page.locator(".card").first.click()
    expect(page.locator("#viewer-details")).to_contain_text(label)
    assert page.locator("#viewer-canvas").bounding_box()["width"] == 360
    assert not page.locator("i").count()
