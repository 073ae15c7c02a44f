"""Actions on the review page, as a user performs them."""

from playwright.sync_api import expect

from tests.synthetic_run import QUEUE
from wsod.review.corrections import Corrections

FIRST_ID = QUEUE[0]


def wait_for_image(page, image_id):
    expect(page.locator("#name")).to_have_text(image_id)
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def move_mouse(page, point):
    """Move the mouse to `point`, in image pixels."""
    scale, left, top = page.locator("#canvas").evaluate(
        "canvas => { const { a, e, f } = canvas.getScreenCTM(); return [a, e, f]; }"
    )
    page.mouse.move(left + scale * point[0], top + scale * point[1])


def drag_mouse(page, start, end):
    move_mouse(page, start)
    page.mouse.down()
    move_mouse(page, end)
    page.mouse.up()


def click_point(page, point):
    drag_mouse(page, point, point)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def read_saved_boxes(page, run, image_id=FIRST_ID):
    expect(page.locator("#save-status")).to_have_text("Saved")
    boxes = Corrections(run).read_boxes().get(image_id)
    return boxes and [(box.label, [round(value) for value in box.corners]) for box in boxes]
