"""Measure the size of the report of a large synthetic run, and its response times in Chromium.

python -m benchmarks.report_page IMAGE_DIR [IMAGE_COUNT]

The run repeats the photos of IMAGE_DIR, with random boxes. A response time ends with the next painted frame.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.tables import format_milliseconds, print_header, print_row
from tests.browser import open_browser_context
from tests.report.synthetic_run import IMAGE_SIZE, write_run
from wsod import Run
from wsod.data.files import find_images
from wsod.data.images.decoding import load_image
from wsod.report.page import render_report

PHOTO_COUNT = 100
CLASS_COUNT = 20
OBJECTS_PER_IMAGE = 3
DETECTIONS_PER_IMAGE = 20
BOX_SIDE = 80
REPEAT_COUNT = 10

# Each action is JavaScript that may use the repetition's `index`.
ACTIONS = {
    "filter by error type": "setControl('category', ['false negative', 'false positive'][index % 2])",
    "move the threshold": "setControl('level', 30 + 3 * index)",
    "sort": "setControl('order', ['lowest', 'count'][index % 2])",
    "turn the page": "document.querySelector('[name=next]').click()",
    "filter by class": "setControl('label', index)",
    "enlarge an image": "viewer.close(); document.querySelectorAll('.card')[index].click()",
    "next image": "document.querySelector('#viewer-next').click()",
}
TIMED_ACTION = """async (index) => {
  const setControl = (name, value) => {
    const control = document.querySelector(`[name=${name}]`);
    control.value = value;
    control.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const startTime = performance.now();
  ACTION;
  await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
  return performance.now() - startTime;
}"""


def write_large_run(directory: Path, photo_directory: Path, image_count: int) -> Run:
    """Write to `directory` a run of `image_count` test images, whose pixels come from `photo_directory`."""
    photo_paths = []
    for index, path in enumerate(find_images(photo_directory)[:PHOTO_COUNT]):
        photo_paths.append(directory / f"{index}.jpg")
        load_image(path).resize(IMAGE_SIZE).save(photo_paths[-1])
    rng = np.random.default_rng(0)
    objects = {}
    detections = []
    for index in range(image_count):
        label = f"class {index % CLASS_COUNT}"
        origins = rng.uniform(0, np.subtract(IMAGE_SIZE, BOX_SIDE), (OBJECTS_PER_IMAGE, 2))
        boxes = np.hstack([origins, origins + BOX_SIDE])
        objects[f"test{index}"] = (label, boxes.tolist())
        detected_boxes = rng.normal(rng.choice(boxes, DETECTIONS_PER_IMAGE), BOX_SIDE / 6).tolist()
        scores = sorted(rng.beta(1, 2, DETECTIONS_PER_IMAGE), reverse=True)
        detections += [
            (f"test{index}", label, *box, score) for box, score in zip(detected_boxes, scores, strict=True)
        ]
    return write_run(
        directory, annotated=objects, objects=objects, detections=detections, image_paths=photo_paths
    )


def main(photo_directory: str, image_count: str = "10000") -> None:
    with tempfile.TemporaryDirectory() as directory:
        run = write_large_run(Path(directory), Path(photo_directory), int(image_count))
        report_path = run.directory / "report.html"
        start_time = time.process_time()
        report_path.write_text(render_report(run), "utf-8")
        megabytes = report_path.stat().st_size / 1e6
        cpu_seconds = time.process_time() - start_time
        print(f"The report is {megabytes:.1f} MB, and takes {cpu_seconds:.0f} CPU seconds to write.")
        print_header(f"{int(image_count):,} images", "Action", "Median, ms", "Maximum, ms")
        with open_browser_context(viewport={"width": 1280, "height": 900}) as context:
            page = context.new_page()
            start_time = time.perf_counter()
            page.goto(f"{report_path.as_uri()}#images")
            page.wait_for_selector(".card")
            print_row("open the page, once", format_milliseconds(time.perf_counter() - start_time), "")
            for name, action in ACTIONS.items():
                script = TIMED_ACTION.replace("ACTION", action)
                milliseconds = [page.evaluate(script, index) for index in range(REPEAT_COUNT)]
                print_row(name, f"{median(milliseconds):.0f}", f"{max(milliseconds):.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
