"""The `wsod` command. Heavy imports wait until a command needs them."""

import io
import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import wsod
from wsod.errors import WsodError, raise_if_problems
from wsod.runtime.devices import Device
from wsod.runtime.error_handling import exit_on_error
from wsod.runtime.progress import log, log_to_terminal

app = typer.Typer(
    help="Train an object detector from image tags.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[str, Argument(help="A dataset directory or a table of labels; or demo, voc2007 or voc2012.")]
Preset = Annotated[str | None, Option(help="A preset's name, or a preset file. By default, fast.")]
Out = Annotated[str | None, Option(help="The output directory. By default, results.")]
Cores = Annotated[
    int | None, Option("--cores", "-c", min=1, help="The maximum number of cores. By default, all.")
]
RunDir = Annotated[Path, Argument(help="The run directory, OUT/NAME.")]
Force = Annotated[bool, Option("--force", help="Replace files that wsod did not write.")]
KeepFailed = Annotated[
    bool, Option("--keep-failed", help="Export the predictions for classes whose verdict is 'failed' too.")
]
Format = Literal["coco", "yolo", "voc", "label-studio", "cvat", "voc-results", "proposals-pkl"]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY.PATH=VALUE", help="Change a setting.")]
BoxesFile = Annotated[
    str | None,
    Option(help="A file or directory of box annotations to train on too, or `all` for the dataset's own."),
]


def _print_version(requested: bool) -> None:
    if requested:
        print(f"wsod {wsod.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command("run")
def run_pipeline(
    data: Data,
    snakemake_args: Annotated[list[str] | None, Argument(help="After --, arguments for Snakemake.")] = None,
    preset: Preset = None,
    name: Annotated[str | None, Option(help="The run's name. By default, the preset's.")] = None,
    out: Out = None,
    boxes: BoxesFile = None,
    assignments: Assignments = None,
    cores: Cores = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show Snakemake's output too.")] = False,
) -> None:
    """Train a detector and evaluate it."""
    from wsod.commands import pipeline as command

    settings = _collect_settings(assignments, data=data, preset=preset, name=name, out=out, boxes=boxes)
    command.run_pipeline(settings, snakemake_args or [], cores, verbose)


@app.command("compare")
def compare_variants(
    data: Annotated[str, Argument(help="A dataset as for `run`; or the baseline run, or RUN/history/N.")],
    presets: Annotated[
        list[str],
        Argument(help="Presets' names or files, or finished runs; after --, arguments for Snakemake."),
    ],
    out: Out = None,
    boxes: BoxesFile = None,
    assignments: Assignments = None,
    cores: Cores = None,
) -> None:
    """Train several presets and write one table; or compare finished runs on the same test images."""
    from wsod.artifacts.run_record import RUN_FILE, get_enclosing_run

    if (get_enclosing_run(Path(data)) / RUN_FILE).is_file():
        if out or boxes or assignments or cores:
            raise WsodError(f"{data} is a finished run, so nothing is trained and no option applies.")
        print(*(wsod.compare(data, run_dir) for run_dir in presets), sep="\n\n")
        return
    end = next((index for index, word in enumerate(presets) if word.startswith("-")), len(presets))
    settings = _collect_settings(assignments, data=data, out=out, boxes=boxes)
    table = wsod.compare_presets(presets=presets[:end], snakemake_args=presets[end:], cores=cores, **settings)
    print(table.to_string(index=False, na_rep="–"))


@app.command("check")
def check_dataset(data: Data, preset: Preset = None, assignments: Assignments = None) -> None:
    """Validate a dataset, show how it was read, and estimate the cost of a run."""
    report = wsod.check(**_collect_settings(assignments, data=data, preset=preset))
    print(report.description if report.problems else report, flush=True)
    raise_if_problems(report.problems, max_shown=None)


@app.command("predict")
def predict_files(
    model_dir: Annotated[Path, Argument(help="A run's model/ directory.")],
    images: Annotated[list[Path] | None, Argument(help="Images and videos, or directories of them.")] = None,
    to: Annotated[
        Path | None,
        Option(help="The table to write: .parquet, .csv or .json. With --format, a new directory."),
    ] = None,
    draw: Annotated[Path | None, Option(help="A directory for copies with the boxes drawn.")] = None,
    counts: Annotated[
        Path | None, Option(help="A table to write, with the count of each class in each image or frame.")
    ] = None,
    track: Annotated[
        bool, Option("--track", help="Give the objects in a video track ids, and count the unique ones.")
    ] = False,
    camera: Annotated[
        int | None, Option(min=0, metavar="INDEX", help="Read this camera until Ctrl-C, instead of files.")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(min=0, max=1, help="The minimum score of all classes. By default, each has its own."),
    ] = None,
    export_format: Annotated[Format | None, Option("--format", help="Write an export, not a table.")] = None,
    tile: Annotated[
        int | None,
        Option(
            min=0,
            metavar="PIXELS",
            help="The side of the smallest tiles; 0 for none. By default, the model's.",
        ),
    ] = None,
    every: Annotated[int, Option(min=1, metavar="N", help="Process every Nth frame of a video.")] = 1,
    device: Annotated[Device, Option(help="The device that runs the model.")] = "auto",
    keep_failed: KeepFailed = False,
    force: Force = False,
) -> None:
    """Detect objects in images, videos or a camera's frames."""
    wsod.predict(
        model_dir,
        images or [],
        to,
        draw,
        threshold=threshold,
        device=device,
        export_format=export_format,
        tile=tile,
        every=every,
        counts=counts,
        track=track,
        camera=camera,
        keep_failed=keep_failed,
        force=force,
    )


@app.command("show")
def show_image(
    run_dir: RunDir,
    image_id: Annotated[str, Argument(help="The image's id in images.parquet.")],
    to: Annotated[Path | None, Option(help="The image file to write. By default, in RUN_DIR/show/.")] = None,
    force: Force = False,
) -> None:
    """Draw one image with its edge map, proposals and detections, and print the output path."""
    from wsod.commands import show as command

    command.show_image(run_dir, image_id, to, force)


@app.command("review")
def serve_review(
    run_dir: RunDir,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="The loopback port. By default, 8731 if it is free.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page, when run in a terminal.")] = True,
    test: Annotated[
        bool, Option("--test", help="Annotate a random sample of test images, to measure the model.")
    ] = False,
) -> None:
    """Correct the predicted boxes of the most informative images, in a local web page."""
    from wsod.commands import review as command

    command.serve_review(run_dir, port, browser, test)


@app.command("export")
def export_run(
    run_dir: RunDir,
    export_format: Annotated[Literal[Format, "onnx"], Option("--format", help="The format to write.")],
    to: Annotated[Path, Option(help="A new or empty directory; for onnx, a file.")],
    threshold: Annotated[
        float | None,
        Option(
            min=0, max=1, help="The minimum score. By default, the model's, and each tag keeps its top box."
        ),
    ] = None,
    queue: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="Export only the annotated images and the next N of the review queue or test sample.",
        ),
    ] = None,
    test: Annotated[
        bool,
        Option("--test", help="Export a random sample of 30 test images to annotate, without predictions."),
    ] = False,
    keep_failed: KeepFailed = False,
    include_private: Annotated[
        bool, Option("--include-private", help="Also export the images that the data marks as private.")
    ] = False,
    table: Annotated[str, Option(help="For proposals-pkl, the proposals to write.")] = "p2",
    imgsz: Annotated[
        str | None,
        Option(
            metavar="auto|N|WxH", help="For onnx, a fixed input size in pixels; auto is that of training."
        ),
    ] = None,
    batch: Annotated[int, Option(min=1, help="With --imgsz, the input's batch size.")] = 1,
    precision: Annotated[
        Literal["float32", "float16", "int8"], Option(help="For onnx, the backbone's number format.")
    ] = "float32",
    check: Annotated[
        bool, Option(help="For onnx, refuse a file that disagrees with the run's detections.")
    ] = True,
    force: Force = False,
) -> None:
    """Export the images with their boxes for an annotation tool or another detector, or the model as ONNX."""
    # Unwind on SIGTERM too, so that partial output is removed.
    signal.signal(signal.SIGTERM, lambda signal_number, _frame: sys.exit(128 + signal_number))
    wsod.Run(run_dir).export(
        export_format,
        to,
        table=table,
        threshold=threshold,
        queue=queue,
        keep_failed=keep_failed,
        force=force,
        include_private=include_private,
        test=test,
        imgsz=imgsz,
        batch=batch,
        precision=precision,
        check=check,
    )


@app.command("evaluate")
def evaluate_predictions(
    data: Annotated[
        str,
        Argument(help="The ground truth: a dataset as for `run`, a run directory, or its corrections.csv."),
    ],
    table: Annotated[
        Path | None,
        Argument(help="Detections or proposals: .parquet, .csv or .json. By default, the run's detections."),
    ] = None,
    boxes: Annotated[
        Path | None, Option(help="A file or directory of test annotations to add to those of the run.")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(help="The minimum score for the table's precision and recall. By default, every row counts."),
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Score a run on its annotations, or any model's detections or proposals, and print JSON."""
    arguments: dict[str, Any] = {"table": table, "boxes": boxes, "threshold": threshold}
    metrics = wsod.evaluate(**_collect_settings(assignments, data=data) | arguments)
    print(json.dumps(metrics, indent=2), flush=True)
    log.info(str(metrics))


@app.command("clean")
def clean_cache(
    out: Out = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list them.")] = False,
    history: Annotated[bool, Option("--history", help="Remove the runs' replaced models too.")] = False,
) -> None:
    """Remove the cached artifacts that no run uses."""
    paths = wsod.clean(out or "results", dry_run=dry_run, history=history)
    if dry_run:
        for path in paths:
            print(path)


def _collect_settings(assignments: list[str] | None, **options: str | None) -> dict[str, Any]:
    from wsod.config.schema import Config
    from wsod.config.settings import validate_settings
    from wsod.graph.presets import parse_assignments

    set_options = {key: value for key, value in options.items() if value is not None}
    settings = parse_assignments(assignments or []) | set_options
    validate_settings(Config, settings)  # so that no key is mistaken for a function's own argument
    return settings


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        # A legacy code page lacks the letters of some class names.
        sys.stdout.reconfigure(errors="backslashreplace")
    log_to_terminal()
    with exit_on_error():
        app(prog_name="wsod")
