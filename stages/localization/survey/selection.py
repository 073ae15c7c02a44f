"""Select the seed method and the feature resolution from the survey's statistics."""

import numpy as np

from wsod.artifacts.checkpoints import Checkpoint
from wsod.runtime.progress import log
from wsod.stages.localization.discovery.seed_methods import SEED_METHODS
from wsod.stages.localization.survey import Survey
from wsod.stages.localization.survey.statistics import SurveyStatistics, compute_statistics
from wsod.stages.localization.survey_result import Cue
from wsod.stages.training_set import TrainingSet

ZOOM_NOTE = " Features use a higher resolution, for small objects."


def run_survey(settings: Survey, data: TrainingSet) -> Checkpoint:
    """Select the seed method and the resolution for `data`, except where `settings` fixes them."""
    cue: Cue
    statistics = None
    if data.image(0).features()[0].attention is None:
        cue = "tags"
        reason = "the backbone has no class token to read attention from"
    elif settings.cue != "auto":
        cue = settings.cue
        reason = f"set by cue={settings.cue}"
    else:
        statistics = compute_statistics(data, settings.max_images, settings.get_discovery_settings())
        cue, reason = select_cue(statistics, settings)
    method = SEED_METHODS[cue]

    zooms = settings.zooms
    if zooms is None:
        zooms = method.has_small_objects and _has_unused_resolution(settings, data)

    summary = f"Seed method: {method.description} ({reason})."
    if zooms:
        summary += ZOOM_NOTE
    log.info(summary)
    stored_statistics = statistics._asdict() if statistics else None
    return Checkpoint({}, {"cue": cue, "zooms": zooms, "choice": summary, "measures": stored_statistics})


def select_cue(statistics: SurveyStatistics, settings: Survey) -> tuple[Cue, str]:
    """Return the cue for `statistics` under the thresholds in `settings`, and the deciding comparisons."""
    leakage = _format_comparison("affinity leakage", statistics.leak, settings.scene_leak)
    surround = _format_comparison("surround attention ratio", statistics.halo, settings.halo)
    contrast = _format_comparison("peak contrast", statistics.contrast, settings.contrast)
    clutter = _format_comparison("clutter", statistics.clutter, settings.clutter)
    similarity = _format_comparison("inter-class similarity", statistics.kinship, settings.kinship)
    mixing = _format_comparison("tags per image", statistics.tags, settings.mixing)
    if statistics.leak >= settings.scene_leak:
        if statistics.halo >= settings.halo:
            return "subject", f"{leakage}, {surround}"
        if statistics.contrast < settings.contrast:
            return "subject", f"{leakage}, {contrast}"
        return "peaks", f"{leakage}, {surround}, {contrast}"
    if statistics.tags >= settings.crowding and statistics.side <= settings.small_side:
        crowding = _format_comparison("tags per image", statistics.tags, settings.crowding)
        return "peaks", f"{crowding}, peak size {statistics.side:g} ≤ {settings.small_side:g} patches"
    if statistics.kinship < settings.kinship and statistics.tags >= settings.mixing:
        return "tags", f"{similarity}, {mixing}"
    if statistics.clutter >= settings.clutter and statistics.halo < settings.halo:
        return "peaks", f"{clutter}, {surround}"
    if statistics.kinship >= settings.kinship:
        return "subject", f"{leakage}, {similarity}"
    return "subject", f"{leakage}, {mixing}"


def _format_comparison(name: str, value: float, threshold: float) -> str:
    return f"{name} {value:g} {'≥' if value >= threshold else '<'} {threshold:g}"


def _has_unused_resolution(settings: Survey, data: TrainingSet) -> bool:
    long_sides = [max(data.image(index).picture.size) for index in data.sample(settings.max_images)]
    grid_long_side = max(data.image(0).features()[0].values.shape[:2])
    return bool(np.median(long_sides) >= settings.least_side and grid_long_side < settings.most_cells)
