"""Write a run's detector as an ONNX file, after checking it against the run's detections."""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import onnx

from wsod.artifacts.migrations import read_model_description
from wsod.data.annotations.thresholds import resolve_thresholds
from wsod.data.images.decoding import LazyImage
from wsod.errors import WsodError
from wsod.export.onnx.distillation import distill_student
from wsod.export.onnx.inference import OnnxDetector
from wsod.export.onnx.options import OnnxOptions
from wsod.export.onnx.student import build_student_model
from wsod.export.onnx.verification import iter_readable_images, iter_reference_detections, measure_agreement
from wsod.export.onnx.voters import build_voter_model, has_voter_form, resolve_features
from wsod.graph.finished_run import Run
from wsod.graph.runner import GraphRunner
from wsod.graph.topology import parse_nodes
from wsod.nn.backbones import Backbone
from wsod.review.run_labels import list_failed_classes
from wsod.runtime.progress import log
from wsod.runtime.text import pluralize
from wsod.stages.heads.dense.blend import Blend
from wsod.stages.heads.detect import Detect
from wsod.stages.heads.student.detections import StudentDetections
from wsod.stages.heads.student.model import StudentDetector
from wsod.stages.inputs import check_type
from wsod.values import Boxes

CHECK_IMAGE_COUNT = 16
CALIBRATION_IMAGE_COUNT = 32
MIN_AGREEMENT = 0.8


def export_onnx(run: Run, output_path: Path, threshold: float | None, options: OnnxOptions) -> None:
    """Export a run's detector, and log a warning for each part that the file omits.

    Args:
        run: The finished run.
        output_path: The ONNX file to write.
        threshold: The score threshold of all classes in the metadata. By default they are the model's.
        options: The input's shape, the precision, and whether to check the model.

    Raises:
        WsodError: The model has no ONNX form with `options`, or that form disagrees with the run.
    """
    model_directory = run.directory / "model"
    description = read_model_description(model_directory)
    nodes = parse_nodes(description["nodes"])
    output_name = description["output"]
    output = nodes[output_name]
    model_directories = {name: model_directory / name for name in nodes}
    runner = GraphRunner(nodes, model_directories, "auto")
    # Tracing moves the networks to the CPU and modifies them, so the check loads its own.
    reference_runner = GraphRunner(nodes, model_directories, "cpu")
    references = islice(iter_reference_detections(run, reference_runner, output_name), CHECK_IMAGE_COUNT)
    omissions: list[str] = []
    needs_student = options.imgsz is not None or options.precision != "float32"
    if isinstance(output, StudentDetections) and _is_fused_with_teacher(runner, output):
        if needs_student:
            omissions.append("The ONNX model omits the voter, so it can be much less accurate than the run.")
        else:
            omissions.append("The ONNX model omits the student, which the run fuses with the voter.")
            output = nodes[output.inputs["teacher"]]
    if isinstance(output, StudentDetections):
        student = check_type(runner.get_model(output.inputs["head"]), StudentDetector)
        backbone = check_type(runner.get_model(output.inputs["backbone"]), Backbone)
        model = _export_student(run, output, student, backbone, options)
    elif not isinstance(output, Detect | Blend):
        raise WsodError(
            f"nodes.{output_name}.kind='{output.kind}' cannot be exported to ONNX. "
            "Use `student_detections`, `detect` or `blend`."
        )
    elif not has_voter_form(runner, output):
        log.info(f"Head '{output.inputs['head']}' needs proposals, so it is first distilled to a student.")
        omissions.append("The distilled model can be less accurate than `wsod predict`.")
        _, backbone = resolve_features(runner, output.inputs["features"], omissions=[])
        node, student, student_threshold = distill_student(run, backbone)
        model = _export_student(run, node, student, backbone, options)
        threshold = student_threshold if threshold is None else threshold
    elif needs_student:
        raise WsodError(
            f"--imgsz and --precision need a student detector, but the model of {run.directory} ends in a "
            f"`{output.kind}` node. Export it without them, or train again with "
            "`wsod run DATA --preset fast` or `--preset edge`."
        )
    else:
        model = build_voter_model(runner, output, omissions)

    metadata = build_metadata(run, threshold) | {"supervision": description["supervision"]}
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    for omission in omissions:
        log.warning(omission)
    if options.check:
        _check_model(model, list(references), run, options, is_complete=not omissions)
    onnx.save(model, output_path, format="protobuf")


def build_metadata(run: Run, threshold: float | None) -> dict[str, str]:
    """Return the ONNX metadata of the classes of `run`, where `threshold` overrides their thresholds."""
    failed_classes = list_failed_classes(run)
    if failed_classes:
        log.warning(
            f"The run's verdict on {', '.join(failed_classes)} is 'failed', so the model's boxes for them "
            "are unreliable. The metadata lists them as failed_classes."
        )
    return {
        "classes": json.dumps(run.classes),
        "failed_classes": json.dumps(failed_classes),
        "threshold": str(run.threshold if threshold is None else threshold),
        "class_thresholds": json.dumps(resolve_thresholds(threshold, run.class_thresholds)),
    }


def _is_fused_with_teacher(runner: GraphRunner, node: StudentDetections) -> bool:
    weights_name = node.inputs.get("teacher_weights")
    return bool(weights_name and check_type(runner.get_model(weights_name), np.ndarray).any())


def _export_student(
    run: Run, node: StudentDetections, student: StudentDetector, backbone: Backbone, options: OnnxOptions
) -> onnx.ModelProto:
    training_images = (image for _, image in iter_readable_images(run, ["train"]))
    log.info(f"Tracing the networks. They were trained for images {student.long_side} pixels long.")
    return build_student_model(
        node, student.cpu(), backbone.cpu(), options, islice(training_images, CALIBRATION_IMAGE_COUNT)
    )


def _check_model(
    model: onnx.ModelProto,
    references: list[tuple[LazyImage, Boxes]],
    run: Run,
    options: OnnxOptions,
    is_complete: bool,
) -> None:
    """Log how well `model` reproduces `references`. If it omits no part of the run's model, it must."""
    detector = OnnxDetector(model)
    if not references:
        log.warning(f"The file's detections are not checked, since no image of {run.directory} is readable.")
        return
    images, expected_detections = zip(*references, strict=True)
    pairs = list(zip(detector.detect_images(images), expected_detections, strict=True))
    agreement = measure_agreement(pairs, run.class_thresholds)
    summary = (
        f"On {pluralize(len(pairs), 'image')}, {agreement.fraction:.0%} of the file's and the run's "
        f"{agreement.detection_count:,} detections agree"
    )
    if agreement.fraction >= MIN_AGREEMENT or not is_complete:
        log.info(f"{summary}.")
        return
    remedies = []
    if options.imgsz not in (None, "auto"):
        remedies.append("use --imgsz auto for the resolution of training")
    elif options.imgsz:
        remedies.append("omit --imgsz")
    if options.precision != "float32":
        remedies.append("use --precision float32")
    remedy = " or ".join(remedies) or "train again, in case model/ has changed since the run"
    raise WsodError(
        f"{summary}, and {MIN_AGREEMENT:.0%} must, so the file is not written. To fix that, {remedy}. "
        "--no-check writes it regardless."
    )
