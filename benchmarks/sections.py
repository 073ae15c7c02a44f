"""The sections of docs/benchmarks.md, in order.

A command's arguments may start with a placeholder: the directories VOC, DOMAINS and OUT, or RUNS, the
finished runs of the quick suite, or RUN, the last of them.
"""

from typing import NamedTuple

PRODUCT_SOURCES = ("kernels", "stages", "workflow", "wsod", "config.yaml")
INFERENCE_SOURCES = ("kernels", "stages/heads", "wsod/data/images", "wsod/inference", "wsod/nn")


class Section(NamedTuple):
    """One benchmark.

    Attributes:
        name: Selects it with `--only`, and names its stored result.
        title: Its heading.
        module: Its script, in this package.
        variants: The script's arguments, for each time that it runs.
        sources: The paths whose code its figures depend on, besides the script.
        note: Markdown that follows the script's docstring.
        needs_gpu: Whether it needs the GPU kernels.
    """

    name: str
    title: str
    module: str
    variants: tuple[str, ...] = ("",)
    sources: tuple[str, ...] = PRODUCT_SOURCES
    note: str = ""
    needs_gpu: bool = False


def list_preset_variants(arguments: str, *presets: str) -> tuple[str, ...]:
    return tuple(f"{arguments} --preset {preset}" for preset in presets)


DOMAIN_CREDITS = (
    "The datasets were labeled by their authors: aerial is NWPU VHR-10 (Cheng et al.), chess is Roboflow's "
    "chess pieces, helmets is Hard Hat Workers, kangaroo is experiencor's, kits is IoTKITs (Nguyen, Nguyen "
    "Do and Vu), pests is AhmadSubadri's rice pests, steel is NEU-DET (Song and Yan), fruit is duhee01's "
    "fruit_object_detection, plantdoc is PlantDoc (Singh et al.), and brain_mri is Jaikishan1228's "
    "Brain-Tumor-Detection. **All but brain_mri were used to tune the method.**"
)

SECTIONS = (
    Section(
        "quick",
        "The quick suite",
        "quick",
        list_preset_variants("DOMAINS --voc VOC --out OUT/quick", "fast-voter", "fast"),
        note="**The method was tuned on these subsets.**",
    ),
    Section("pseudo-labels", "Pseudo-labels", "instances", ("RUNS",)),
    Section("verdict", "Verdict", "estimates", ("RUNS",)),
    Section("intervals", "Intervals", "coverage", ("RUNS",)),
    Section(
        "domains",
        "Ten domains",
        "domains",
        list_preset_variants("DOMAINS --out OUT/domains", "fast-voter", "fast", "best"),
        note=DOMAIN_CREDITS,
    ),
    Section("voc", "VOC 2007", "voc", ("VOC --out OUT/voc",)),
    Section("papers", "The papers' methods", "papers", ("VOC --out OUT/papers",)),
    Section("few-boxes", "A few annotated images", "few_boxes", ("DOMAINS --out OUT/domains",)),
    Section("wrong-tags", "Wrong tags", "wrong_tags", ("RUN",)),
    Section("run-time", "A run's time", "run_time", ("VOC",)),
    Section("startup", "Start-up", "startup", ("OUT/startup",)),
    Section("planning", "Planning", "planning", sources=("wsod/data", "wsod/engine", "workflow/rules")),
    Section("predict", "Prediction", "predict", ("RUNS",), INFERENCE_SOURCES),
    Section("tiles", "Tiling", "tiles", ("RUN",), INFERENCE_SOURCES),
    Section("onnx", "ONNX", "onnx_file", ("RUN",), ("stages/heads", "wsod/export/onnx", "wsod/nn")),
    Section(
        "review", "The review page", "click_to_box", ("RUN",), ("stages/proposals/segmenter", "wsod/review")
    ),
    Section(
        "report", "The report", "report_page", ("VOC/JPEGImages",), ("workflow/templates", "wsod/report")
    ),
    Section("kernels", "CPU kernels", "kernels", ("VOC",), ("kernels", "benchmarks/kernels")),
    Section("layers", "VGG16's layers", "kernels.layers", sources=("kernels", "wsod/nn")),
    Section("gpu", "GPU kernels", "gpu", sources=("kernels",), needs_gpu=True),
    Section("gpu-models", "Models on a GPU", "gpu_models", sources=("stages", "wsod/nn"), needs_gpu=True),
    Section("kills", "Interrupted runs", "kills", ("OUT/kills 4",)),
)
