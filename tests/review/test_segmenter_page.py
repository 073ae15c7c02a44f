"""Click-to-box and box splitting in a real Chromium, with a segmenter that follows colors."""

from threading import Event

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser import BROWSER_MARKS
from tests.review.color_segmenter import BACKGROUND_COLOR, ColorSegmenter
from tests.review.page_actions import (
    FIRST_ID,
    click_point,
    move_mouse,
    press_keys,
    read_saved_boxes,
    wait_for_image,
)
from tests.synthetic_run import QUEUE, SIZE, write_synthetic_run
from wsod.review.corrections import Corrections

pytestmark = BROWSER_MARKS
PREDICTION = ("dog", [100, 100, 200, 200])
# Multiples of the mask's pixels, 4 × 3. The first two are inside the prediction.
OBJECTS = {"red": [100, 102, 148, 198], "blue": [152, 102, 200, 198], "lime": [280, 60, 360, 180]}


@pytest.fixture(autouse=True)
def segmenter(monkeypatch):
    segmenter = ColorSegmenter()
    monkeypatch.setattr("wsod.review.segmenter.load_run_segmenter", lambda run: segmenter)
    return segmenter


@pytest.fixture
def run(tmp_path):
    run = write_synthetic_run(tmp_path)
    image = Image.new("RGB", SIZE, BACKGROUND_COLOR)
    for color, box in OBJECTS.items():
        image.paste(color, box)
    open_image = run.open_image
    run.image = lambda image_id: image
    run.open_image = lambda image_id: type(open_image(image_id))(image)
    return run


@pytest.fixture
def page(server, open_tab):
    page = open_tab(server.url)
    wait_for_segmenter(page)
    return page


def wait_for_segmenter(page):
    expect(page.locator("#segmenter")).to_have_attribute("data-state", "ready")


def read_boxes_when_idle(page, run):
    wait_for_image(page, FIRST_ID)
    return read_saved_boxes(page, run)


def test_click_saves_the_box_of_the_object_and_steps_between_part_and_whole(page, run):
    press_keys(page, "1")
    click_point(page, (300, 150))
    assert read_boxes_when_idle(page, run) == [PREDICTION, ("cat", OBJECTS["lime"])]
    press_keys(page, "q")
    assert read_saved_boxes(page, run)[1] == ("cat", [280, 60, 360, 120])
    expect(page.locator("#part")).to_be_disabled()
    press_keys(page, "w")
    page.locator("#whole").click()
    assert read_saved_boxes(page, run)[1] == ("cat", [100, 60, 360, 198])
    expect(page.locator("#whole")).to_be_disabled()


def test_click_inside_a_box_adds_one_only_with_shift(page, run):
    click_point(page, (120, 150))
    expect(page.locator("rect.selected")).to_have_count(1)
    page.keyboard.down("Shift")
    click_point(page, (170, 150))
    page.keyboard.up("Shift")
    assert read_boxes_when_idle(page, run) == [PREDICTION, ("dog", OBJECTS["blue"])]


def test_click_on_background_saves_nothing_and_says_so(page, run):
    click_point(page, (30, 250))
    expect(page.locator("#notice")).to_contain_text("no object")
    assert not Corrections(run).read_boxes()


def test_click_while_zoomed_segments_the_visible_region(page, run, segmenter):
    move_mouse(page, (320, 120))
    with page.expect_response(lambda response: '"region":[' in (response.request.post_data or "")):
        page.mouse.wheel(0, -320)
    click_point(page, (320, 120))
    assert read_boxes_when_idle(page, run)[1][1] == pytest.approx(OBJECTS["lime"], abs=2)
    assert [size[0] < SIZE[0] for size in segmenter.embedded_sizes] == [False, False, True]


def test_split_replaces_the_box_with_its_objects_in_one_undo_step(page, run):
    expect(page.locator("#split")).to_be_disabled()
    press_keys(page, "s", "d")
    assert sorted(read_boxes_when_idle(page, run)) == [("dog", OBJECTS["red"]), ("dog", OBJECTS["blue"])]
    press_keys(page, "z")
    assert read_saved_boxes(page, run) is None


def test_split_keeps_the_box_of_a_single_object(page, run):
    click_point(page, (300, 150))
    expected = read_boxes_when_idle(page, run)
    page.locator("#split").click()
    expect(page.locator("#notice")).to_contain_text("no separate objects")
    assert read_saved_boxes(page, run) == expected


def test_page_embeds_each_image_once_and_the_next_one_ahead(page, segmenter):
    with page.expect_response(f"**/embedding?id={QUEUE[2]}"):
        press_keys(page, "n")
    click_point(page, (300, 150))
    expect(page.locator("#save-status")).to_have_text("Saved")
    assert len(segmenter.embedded_sizes) == 3


def test_page_is_editable_while_the_segmenter_loads(run, server, open_tab, segmenter, monkeypatch):
    may_load = Event()
    monkeypatch.setattr(
        "wsod.review.segmenter.load_run_segmenter", lambda run: may_load.wait(30) and segmenter
    )
    page = open_tab(server.url)
    click_point(page, (300, 150))
    expect(page.locator("#notice")).to_contain_text("still loading")
    press_keys(page, "x")
    assert read_saved_boxes(page, run) == []
    may_load.set()
    wait_for_segmenter(page)
