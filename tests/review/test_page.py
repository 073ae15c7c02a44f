"""The review page in a real Chromium."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser import BROWSER_MARKS
from tests.harness import ROOT
from tests.review.conftest import serve_run
from tests.review.page_actions import (
    FIRST_ID,
    click_point,
    drag_mouse,
    move_mouse,
    press_keys,
    read_saved_boxes,
    wait_for_image,
)
from tests.synthetic_run import CLASSES, QUEUE, SIZE, write_synthetic_run
from wsod.evaluation.test_annotations import TestAnnotations
from wsod.review.corrections import Corrections

pytestmark = BROWSER_MARKS
PREDICTED_CORNERS = [100, 100, 200, 200]
CSV_HEADER = "image,label,x1,y1,x2,y2\n"
INVALID_CSV = f"{CSV_HEADER}a.jpg,cat,1O,20,110,120\n"


def test_drag_moves_resizes_and_draws_boxes(page, run):
    drag_mouse(page, (150, 150), (170, 140))
    assert read_saved_boxes(page, run) == [("dog", [120, 90, 220, 190])]
    drag_mouse(page, (220, 190), (260, 250))
    assert read_saved_boxes(page, run) == [("dog", [120, 90, 260, 250])]
    drag_mouse(page, (390, 60), (300, -3))
    click_point(page, (350, 30))
    page.locator("#classes button", has_text=CLASSES[2]).click()
    assert read_saved_boxes(page, run)[1:] == [(CLASSES[2], [300, 0, 390, 60])]
    assert not page.locator("b").count()  # The class name contains markup.


def test_drag_resizes_at_any_point_of_an_edge(page, run):
    move_mouse(page, (100, 120))
    expect(page.locator("#canvas")).to_have_css("cursor", "ew-resize")
    drag_mouse(page, (100, 120), (80, 125))
    drag_mouse(page, (180, 101), (175, 71))
    drag_mouse(page, (201, 180), (231, 170))
    drag_mouse(page, (110, 200), (120, 240))
    assert read_saved_boxes(page, run) == [("dog", [80, 70, 230, 240])]


def test_shift_drag_draws_over_a_box_while_zoomed(page, run):
    page.mouse.move(400, 350)
    page.mouse.wheel(0, -300)
    expect(page.locator("#canvas")).not_to_have_attribute("viewBox", re.compile("^-"))
    page.keyboard.down("Shift")
    drag_mouse(page, (130, 130), (160, 170))
    page.keyboard.up("Shift")
    assert read_saved_boxes(page, run) == [("dog", PREDICTED_CORNERS), ("dog", [130, 130, 160, 170])]


def test_shortcuts_relabel_move_resize_add_and_delete(page, run):
    press_keys(page, "s", "1", "ArrowRight", "Shift+ArrowDown")
    [(label, (x1, y1, x2, y2))] = read_saved_boxes(page, run)
    assert (label, y1, x2 - x1) == ("cat", 100, 100)
    assert x1 > 100 and y2 > 200
    press_keys(page, "Delete", "b")
    assert read_saved_boxes(page, run) == [("cat", [150, 100, 250, 200])]


def test_class_shortcut_does_not_relabel_the_box_just_created(page, run):
    press_keys(page, "x", "1")
    drag_mouse(page, (10, 10), (60, 60))
    press_keys(page, "2")
    drag_mouse(page, (300, 10), (360, 60))
    press_keys(page, "1", "b", "2", "b")
    assert [label for label, _ in read_saved_boxes(page, run)] == ["cat", "dog", "cat", "dog"]


def test_delete_button_removes_only_the_selected_box(page, run):
    drag_mouse(page, (10, 10), (60, 60))
    expect(page.locator("#delete")).to_be_disabled()
    click_point(page, (150, 150))
    page.locator("#delete").click()
    assert read_saved_boxes(page, run) == [("dog", [10, 10, 60, 60])]


def test_undo_and_redo_restore_predictions_edits_and_resets(page, run):
    press_keys(page, "x")
    assert read_saved_boxes(page, run) == []
    press_keys(page, "z")
    expect(page.locator("rect.prediction")).to_have_count(1)
    assert read_saved_boxes(page, run) is None
    press_keys(page, "Control+Shift+Z")
    assert read_saved_boxes(page, run) == []
    press_keys(page, "r")
    assert read_saved_boxes(page, run) is None
    press_keys(page, "Control+z")
    assert read_saved_boxes(page, run) == []
    press_keys(page, "b")
    expect(page.locator("#redo")).to_be_disabled()


def test_accept_advances_through_queue_and_shows_retraining_command(page, run, server):
    for image_id, key in zip(QUEUE, ["Enter", "n", "Enter", "Enter"], strict=True):
        wait_for_image(page, image_id)
        press_keys(page, key)
    expect(page.locator("#command")).to_be_visible()
    assert page.locator("#command").inner_text() == server.review.retraining_command
    assert set(Corrections(run).read_boxes()) == set(QUEUE) - {QUEUE[1]}
    assert read_saved_boxes(page, run) == [("dog", PREDICTED_CORNERS)]


def test_accept_ignores_key_repeat(page, run):
    page.keyboard.down("Enter")
    wait_for_image(page, QUEUE[1])
    page.keyboard.down("Enter")  # Without `up`, this is a repeat.
    page.locator("#accept").focus()
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    wait_for_image(page, QUEUE[1])
    assert set(Corrections(run).read_boxes()) == {FIRST_ID}


def test_accept_ignores_second_click_of_double_click(page, run):
    page.locator("#accept").click()
    wait_for_image(page, QUEUE[1])
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    wait_for_image(page, QUEUE[1])
    assert set(Corrections(run).read_boxes()) == {FIRST_ID}


def test_accept_ignores_second_press_during_debounce(page, run):
    page.evaluate("() => { window.setTimeout = callback => { window.fireTimer = callback; }; }")
    press_keys(page, "Enter")
    expect(page.locator("#name")).to_have_text(QUEUE[1])
    press_keys(page, "Enter")
    page.evaluate("fireTimer()")
    wait_for_image(page, QUEUE[1])
    assert set(Corrections(run).read_boxes()) == {FIRST_ID}


def test_accept_and_edits_wait_for_image_pixels(page, run):
    held_routes = []
    page.route("**/image.jpg?*", lambda route: held_routes.append(route), times=1)
    with page.expect_request("**/image.jpg?*"):
        press_keys(page, "n")
    expect(page.locator("#accept")).to_be_disabled()
    press_keys(page, "Enter", "x")
    page.locator("#classes button").first.click()
    drag_mouse(page, (10, 10), (60, 60))
    held_routes[0].continue_()
    wait_for_image(page, QUEUE[1])
    expect(page.locator("#accept")).to_be_enabled()
    assert not Corrections(run).read_boxes()


def test_accept_reports_conflict_when_another_tab_changed_the_annotation(page, open_tab, server, run):
    press_keys(page, "s", "1")
    read_saved_boxes(page, run)
    other_page = open_tab(page.url)
    press_keys(other_page, "x")
    assert read_saved_boxes(other_page, run) == []
    page.locator("#accept").click()
    expect(page.locator("#notice")).to_contain_text("another tab")
    wait_for_image(page, FIRST_ID)
    expect(page.locator("#save-status")).to_have_text("Not saved")
    expect(page.locator("rect")).to_have_count(0)
    press_keys(page, "z")
    assert read_saved_boxes(page, run) == [("cat", PREDICTED_CORNERS)]


def test_undo_after_conflict_hides_banner_and_keeps_both_versions(page, open_tab, server, run):
    other_page = open_tab(server.url)
    press_keys(page, "s", "1")
    assert read_saved_boxes(page, run) == [("cat", PREDICTED_CORNERS)]
    press_keys(other_page, "x")
    expect(other_page.locator("#notice")).to_contain_text("another tab")
    wait_for_image(other_page, FIRST_ID)
    assert read_saved_boxes(page, run) == [("cat", PREDICTED_CORNERS)]
    press_keys(other_page, "z", "z")
    assert read_saved_boxes(other_page, run) == []
    expect(other_page.locator("#notice")).to_be_hidden()
    other_page.locator("#redo").click()
    assert read_saved_boxes(other_page, run) == [("cat", PREDICTED_CORNERS)]


def test_reload_shows_invalid_corrections_file_error_and_recovers(page, run):
    corrections_path = run.directory / "corrections.csv"
    corrections_path.write_text(INVALID_CSV)
    page.reload()
    expect(page.locator("#outage")).to_contain_text(re.compile(r"corrections\.csv.*1O"))
    corrections_path.write_text(CSV_HEADER + "a.jpg,cat,10,20,110,120\n")
    wait_for_image(page, FIRST_ID)
    expect(page.locator("#outage")).to_be_hidden()


def test_edit_is_saved_once_corrections_file_is_fixed(page, run):
    corrections_path = run.directory / "corrections.csv"
    corrections_path.write_text(INVALID_CSV)
    press_keys(page, "s", "1")
    expect(page.locator("#outage")).to_contain_text("1O")
    expect(page.locator("#save-status")).to_contain_text("Not saved")
    corrections_path.write_text(CSV_HEADER + "a.jpg,cat,10,20,110,120\n")
    assert read_saved_boxes(page, run) == [("cat", PREDICTED_CORNERS)]
    assert read_saved_boxes(page, run, "a.jpg") == [("cat", [10, 20, 110, 120])]


def resize_image(path):
    Image.new("RGB", SIZE[::-1]).save(path)


def replace_pixels(path):
    Image.new("RGB", SIZE, "red").save(path)


@pytest.mark.parametrize("modify_file", [Path.unlink, resize_image, replace_pixels])
def test_modified_image_shows_error_and_is_read_only(page, run, modify_file):
    modify_file(Path(run.get_image_record(QUEUE[1])["path"]))
    press_keys(page, "n")
    wait_for_image(page, QUEUE[1])
    expect(page.locator("#notice")).to_contain_text(QUEUE[1])
    expect(page.locator("#accept")).to_be_disabled()
    press_keys(page, "Enter", "b", "x")
    drag_mouse(page, (110, 110), (160, 160))
    expect(page.locator("rect")).to_have_count(0)
    press_keys(page, "n")
    wait_for_image(page, QUEUE[2])
    expect(page.locator("#notice")).to_be_hidden()
    assert not Corrections(run).read_boxes()


def test_accept_is_rejected_when_displayed_image_was_modified(page, run):
    resize_image(run.get_image_record(FIRST_ID)["path"])
    press_keys(page, "Enter")
    expect(page.locator("#state")).to_have_text("Unavailable")
    expect(page.locator("#notice")).to_contain_text(FIRST_ID)
    assert not Corrections(run).read_boxes()


def test_warnings_name_annotation_of_missing_image(run, server, open_tab):
    (run.directory / "corrections.csv").write_text(CSV_HEADER + "gone.jpg,cat,10,20,110,120\n")
    page = open_tab(server.url)
    expect(page.locator("#warnings")).to_be_visible()
    expect(page.locator("#warnings")).to_contain_text("gone.jpg")


def test_stopped_banner_disappears_after_server_restart(run, open_tab):
    with serve_run(run) as server:
        page = open_tab(server.url)
    press_keys(page, "n")
    expect(page.locator("#outage")).to_contain_text("has stopped")
    with serve_run(run, server.server_port):
        wait_for_image(page, QUEUE[1])
        expect(page.locator("#outage")).to_be_hidden()


def test_suspect_list_opens_image_and_drops_it_once_annotated(page):
    page.get_by_text("1 suspect tag").click()
    page.locator("#suspects button").click()
    wait_for_image(page, "a.jpg")
    page.reload()
    wait_for_image(page, "a.jpg")
    expect(page.locator("#hints")).to_have_text("Tagged cat, but dog scores higher.")
    press_keys(page, "s", "2")
    expect(page.get_by_text("0 suspect tags")).to_be_visible()
    expect(page.locator("#suspects button")).to_have_count(0)
    press_keys(page, "z")
    expect(page.locator("#suspects button")).to_have_count(1)


def test_suspect_list_includes_low_suspicion(run, open_tab):
    suspects_path = run.directory / "suspect_tags.parquet"
    pd.read_parquet(suspects_path).assign(suspicion=0.62).to_parquet(suspects_path)
    with serve_run(run) as server:
        page = open_tab(server.url)
        page.get_by_text("1 suspect tag").click()
        expect(page.locator("#suspects button")).to_contain_text("0.62")


def test_class_list_keeps_position_and_scroll_offset(tmp_path, open_tab):
    run = write_synthetic_run(tmp_path, failed_classes=["dog"])
    run.classes = [*CLASSES, *(f"class {index}" for index in range(30))]
    with serve_run(run) as server:
        page = open_tab(server.url)
        button = page.locator("#classes button").last
        button.click()
        expected_bounds = button.bounding_box()
        press_keys(page, "s")
        button.click()
        expect(page.locator("#hints")).to_have_text("The tag dog has no box.")
        assert button.bounding_box() == expected_bounds
        press_keys(page, "n")
        wait_for_image(page, QUEUE[1])
        expect(page.locator("#hints")).to_contain_text("unreliable")
        assert button.bounding_box() == expected_bounds
        press_keys(page, "n")
        wait_for_image(page, QUEUE[2])
        assert button.bounding_box() == expected_bounds


def test_review_command_saves_pending_edit_after_kill_and_prints_retraining_command(run, open_tab, tmp_path):
    processes = []
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "no weights")}

    def start_command(port):
        command = [sys.executable, "-m", "wsod", "review", run.directory, "--port", port]
        processes.append(
            subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
        )
        return processes[-1].stdout.readline().split()[-1]

    try:
        url = start_command("0")
        page = open_tab(url)
        expect(page.locator("#segmenter-status")).to_contain_text("not in the Hugging Face cache")
        press_keys(page, "s", "1")
        read_saved_boxes(page, run)
        processes[0].kill()
        processes[0].wait()
        press_keys(page, "b")
        expect(page.locator("#save-status")).to_contain_text("Not saved")
        start_command(re.search(r":(\d+)", url)[1])
        assert [label for label, _ in read_saved_boxes(page, run)] == ["cat", "cat"]
        expect(page.locator("#outage")).to_be_hidden()
    finally:
        for process in processes:
            process.terminate()
    assert f"--boxes {run.directory}/corrections.csv" in processes[1].communicate()[0]


def test_page_without_segmenter_says_why_and_a_click_only_deselects(page, run):
    expect(page.locator("#segmenter-status")).to_contain_text("unavailable: there are no weights.")
    expect(page.locator("#split")).to_be_hidden()
    press_keys(page, "s")
    click_point(page, (300, 50))
    expect(page.locator("rect.selected")).to_have_count(0)
    expect(page.locator("#notice")).to_be_hidden()
    assert not Corrections(run).read_boxes()


def test_test_mode_shows_no_hint_and_scores_the_annotations_on_finish(run, open_tab):
    with serve_run(run, test=True) as server:
        page = open_tab(server.url, "held.jpg")
        expect(page.locator("rect")).to_have_count(0)
        expect(page.locator("#state")).to_have_text("Not annotated")
        for hidden_id in ("tags", "hints", "reason", "suspect-count"):
            expect(page.locator(f"#{hidden_id}")).to_be_hidden()
        drag_mouse(page, (1, 2), (30, 40))  # the model's detection
        drag_mouse(page, (200, 100), (300, 200))
        press_keys(page, "Enter")
        expect(page.locator("#score")).to_contain_text(
            re.compile(r"2 objects\. Precision 100\.0 \(.*recall 50\.0")
        )
        expect(page.locator("#copy")).to_be_hidden()
    assert len(TestAnnotations(run).read_boxes()["held.jpg"]) == 2
    assert not Corrections(run).read_boxes()
