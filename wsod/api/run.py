"""A finished run, with the operations of the commands that take a run directory."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from wsod.api.display import Metrics, build_class_table, render_html
from wsod.api.settings import PathLike
from wsod.artifacts.run_record import list_history
from wsod.data.annotations.store.run_store import TABLE_NAME
from wsod.graph import finished_run
from wsod.report.summary import describe_measurements, format_run_summary
from wsod.runtime.devices import Device
from wsod.runtime.progress import ensure_logging, log

if TYPE_CHECKING:
    from wsod.inference.predictor import Detector


class Run(finished_run.Run):
    """A finished run: its settings, metrics, tables and model. `print` and notebooks show its summary.

    Args:
        run_dir: The run directory, `OUT/NAME`.

    Raises:
        WsodError: The directory holds no run, or an unfinished one.
    """

    def __fspath__(self) -> str:
        return str(self.directory)

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r})"

    def __str__(self) -> str:
        if "scored_images" not in self.metrics:  # an earlier format
            return repr(self)
        return format_run_summary(self.directory, self.directory).strip()

    def _repr_html_(self) -> str:
        return render_html(str(self).splitlines(), build_class_table(self.metrics))

    @property
    def corrections_path(self) -> Path:
        """The file of training annotations, to pass as `boxes` to `wsod.train`."""
        return self.directory / TABLE_NAME

    @property
    def history(self) -> list[Path]:
        """The archives of the models that retraining has replaced, oldest first."""
        return list_history(self.directory)

    @property
    def review_queue(self) -> list[str]:
        """The ids of the images to correct for training, most informative first."""
        from wsod.review.queue import read_review_queue

        return list(read_review_queue(self))

    @property
    def test_sample(self) -> list[str]:
        """The ids of the test images in the random order in which to annotate them."""
        from wsod.evaluation.test_annotations import TestAnnotations

        return TestAnnotations(self).sample

    def load_detector(self, device: Device = "auto") -> "Detector":
        """Load the run's model on `device`, as `Detector.load` does."""
        from wsod.inference.predictor import Detector

        return Detector.load(self.directory / "model", device)

    def evaluate(self, boxes: PathLike | None = None) -> Metrics:
        """Score the model on the present annotations, and update `metrics`, metrics.json and the report.

        Args:
            boxes: A file or directory of box annotations, whose test images are first added to the test
                annotations.
        """
        from wsod.engine.refresh import refresh_metrics
        from wsod.evaluation.test_annotations import TestAnnotations

        ensure_logging()
        if boxes is not None:
            for note in TestAnnotations(finished_run.Run(self.directory)).import_file(
                Path(boxes).expanduser()
            ):
                log.info(note)
        self.metrics = refresh_metrics(self.directory)
        return Metrics(self.metrics, describe_measurements(self.metrics), build_class_table(self.metrics))

    def review(self, test: bool = False, port: int | None = None, browser: bool = True) -> None:
        """Serve the review page until interrupted, as `wsod review` does, then score the annotations.

        Args:
            test: Whether to annotate the random test sample, without the model's boxes.
            port: The loopback port. By default, 8731 if it is free.
            browser: Whether to open the page in the default browser.
        """
        from wsod.api.reviewing import review_run

        review_run(self, test, port, browser)

    def export(self, export_format: str, to: PathLike, **options: Any) -> Path:
        """Export the labelled images, the detections, the proposals or the model, as `wsod export` does.

        Args:
            export_format: A value of `--format`, such as `"yolo"`, `"cvat"` or `"onnx"`.
            to: A new or empty directory; for `"onnx"`, a file.
            **options: The command's other options, such as `queue=20`, `test=True` or `keep_failed=True`.

        Returns:
            The path `to`.
        """
        from wsod.export.run_export import export_run

        ensure_logging()
        return export_run(self, export_format, Path(to), **options)

    def draw(self, image_id: str) -> Image.Image:
        """Draw the ground truth, intermediate results and predictions of `image_id`, as `wsod show` does."""
        from wsod.report.drawing import draw_overview

        return draw_overview(self, image_id)
