"""Time the review page's clicks and splits in Chromium, with the real segmenter.

python -m benchmarks.click_to_box RUN [IMAGE_COUNT]

It clicks the center of each ground-truth box, and then splits a box around all of them. Clicks start once
the image is prepared, so the first ones overlap with the next image's embedding. Nothing is saved.
"""

import sys
import time
from statistics import median

import numpy as np
from playwright.sync_api import Page

from benchmarks.tables import print_header, print_row
from tests.browser import open_browser_context
from tests.review.conftest import serve_run
from tests.review.page_actions import drag_mouse, move_mouse, wait_for_image
from wsod import Run
from wsod.geometry import CORNERS, paired_iou
from wsod.metrics.average_precision import MATCH_IOU

MAX_CLICKS_PER_IMAGE = 4
# `latency` resolves with the seconds from the input that made the page busy to the frame with its result.
TIMER_SCRIPT = """() => {
  let inputTime, finish;
  const recordInput = (event) => (inputTime = event.timeStamp);
  for (const type of ["pointerup", "keydown"]) addEventListener(type, recordInput, true);
  new MutationObserver(() => {
    if (document.body.ariaBusy === "true") {
      if (!finish) window.latency = new Promise((resolve) => (finish = resolve));
    } else if (finish) {
      const [resolve, startTime] = [finish, inputTime];
      finish = null;
      requestAnimationFrame(() => resolve((performance.now() - startTime) / 1000));
    }
  }).observe(document.body, { attributeFilter: ["aria-busy"] });
}"""


def click_object(page: Page, box: np.ndarray) -> tuple[float, float]:
    """Click the center of the xyxy `box` on `page`. Return the seconds taken, and the result's IoU."""
    page.keyboard.press("x")
    move_mouse(page, (box[:2] + box[2:]) / 2)
    page.mouse.down()
    page.mouse.up()
    seconds = page.evaluate("latency")
    results = page.locator("rect.box").evaluate_all(
        "boxes => boxes.map((box) => box.getBBox()).map((b) => [b.x, b.y, b.x + b.width, b.y + b.height])"
    )
    return seconds, paired_iou(np.reshape(results, (-1, 4)), box).max(initial=0)


def split_objects(page: Page, boxes: np.ndarray) -> float:
    """Draw one box around the (N, 4) xyxy `boxes` on `page`, split it, and return the seconds taken."""
    page.keyboard.press("x")
    drag_mouse(page, boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0))
    page.keyboard.press("s")
    page.keyboard.press("d")
    return page.evaluate("latency")


def main(run_directory: str, image_count: str = "10") -> None:
    run = Run(run_directory)
    times = {"prepare the image": [], "click": [], "split": []}
    ious = []
    with serve_run(run) as server, open_browser_context() as context:
        page = context.new_page()
        page.route(
            "**/image?*",
            lambda route: (
                route.fulfill(json={"version": ""}) if route.request.method == "PUT" else route.continue_()
            ),
        )
        page.goto(server.url)
        queue = server.review.get_overview()["queue"]
        page.wait_for_selector("#segmenter[data-state=ready]", timeout=0)
        page.evaluate(TIMER_SCRIPT)
        for image_id in queue[queue.index(page.inner_text("#name")) :][: int(image_count)]:
            wait_for_image(page, image_id)
            start_time = time.perf_counter()
            page.wait_for_selector("#segmenter[data-state=ready]")
            times["prepare the image"].append(time.perf_counter() - start_time)
            boxes = run.table("truth", image_id)[CORNERS].to_numpy(float)
            for box in boxes[:MAX_CLICKS_PER_IMAGE]:
                seconds, overlap = click_object(page, box)
                times["click"].append(seconds)
                ious.append(overlap)
            if len(boxes) > 1:
                times["split"].append(split_objects(page, boxes))
            page.keyboard.press("n")
        page.unroute_all(behavior="wait")
    print_header(run.directory.parent.name, "Action", "Times", "Median seconds", "Maximum seconds")
    for name, seconds in times.items():
        if seconds:
            print_row(name, len(seconds), f"{median(seconds):.2f}", f"{max(seconds):.2f}")
    match_count = sum(overlap >= MATCH_IOU for overlap in ious)
    print(f"\nOf the {len(ious)} boxes from one click, {match_count} match the ground truth.")


if __name__ == "__main__":
    main(*sys.argv[1:])
