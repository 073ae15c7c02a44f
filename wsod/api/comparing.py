"""Compare finished runs, or train several presets and compare them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from wsod.api.display import Metrics, build_change_table
from wsod.api.settings import PathLike, collect_settings
from wsod.api.training import train
from wsod.artifacts.run_record import get_enclosing_run
from wsod.data.annotations.dataframes import write_dataframe
from wsod.errors import WsodError
from wsod.evaluation.comparison import compare_models
from wsod.evaluation.descriptions import describe_change
from wsod.evaluation.ground_truth import select_ground_truth
from wsod.evaluation.model_outputs import ModelOutputs
from wsod.graph.finished_run import Run
from wsod.graph.presets import load_config
from wsod.report.comparison import build_summary_table, render_comparison
from wsod.runtime.progress import ensure_logging, log


def compare(before: PathLike, after: PathLike) -> Metrics:
    """Score two models on the test images that they share, with a paired interval for each difference.

    Args:
        before: The baseline: a `Run`, a run directory, or an archive in `Run.history`.
        after: The other model, in the same forms.

    Returns:
        `map`, `precision` and `recall`, each with `before`, `after` and `difference`, and the counts of
        `images` and `objects`.

    Raises:
        WsodError: The models share no class, or no test image with boxes.
    """
    old_model = ModelOutputs(Path(before))
    new_model = ModelOutputs(Path(after))
    if old_model.directory.resolve() == new_model.directory.resolve():
        raise WsodError(
            f"both runs are {new_model.directory}. Its earlier models are in its history/ directory."
        )
    runs = [Run(get_enclosing_run(model.directory)) for model in (new_model, old_model)]
    for model in (old_model, new_model):
        if not model.has_detections("test"):
            raise WsodError(
                f"{model.directory} has no stored detections. Score its model with `wsod evaluate`."
            )
    ground_truths = [(run, select_ground_truth(run)) for run in runs]
    changes = [compare_models(old_model, new_model, run, truth) for run, truth in ground_truths if truth]
    if not changes:
        raise WsodError(
            "neither run has a test image with boxes. Annotate some with `wsod review RUN --test`."
        )
    change = max(filter(None, changes), key=lambda candidate: candidate["objects"], default=None)
    if change is None:
        raise WsodError(
            f"{old_model.directory} and {new_model.directory} share no class, or no test image with boxes."
        )
    lines = [f"{new_model.directory}:", *describe_change(change, str(old_model.directory))]
    return Metrics(change, lines, build_change_table(change))


def compare_presets(
    data: PathLike,
    presets: Sequence[PathLike],
    *,
    cores: int | None = None,
    snakemake_args: Sequence[str] = (),
    **settings: Any,
) -> pd.DataFrame:
    """Train each preset, sharing what they have in common, and write OUT/comparison.csv and .html.

    Args:
        data: The dataset, as for `train`.
        presets: Preset names or files, one for each variant.
        cores: The maximum number of cores. By default, all.
        snakemake_args: Further arguments for Snakemake.
        **settings: Settings for every variant, such as `out` and `boxes`.

    Returns:
        The table of comparison.csv, with one row for each variant.
    """
    ensure_logging()
    if not presets:
        raise WsodError("name the presets to compare.")
    variants = [collect_settings(**settings | {"data": data, "preset": preset}) for preset in presets]
    configs = [load_config(variant)[0] for variant in variants]
    names = [str(config.name) for config in configs]
    out = configs[0].out
    if repeated := [name for name in names if names.count(name) > 1]:
        raise WsodError(f"two variants are named {repeated[0]}. Each takes the name of its preset's file.")
    runs = {}
    for name, variant in zip(names, variants, strict=True):
        log.info(f"variant {name}")
        runs[name] = train(**variant, cores=cores, snakemake_args=snakemake_args)
        log.info(str(runs[name]))
    table = build_summary_table(runs)
    write_dataframe(table, out / "comparison.csv")
    (out / "comparison.html").write_text(render_comparison(runs, configs[0].data), "utf-8")
    log.info(f"wrote {out / 'comparison.csv'} and {out / 'comparison.html'}")
    return table
