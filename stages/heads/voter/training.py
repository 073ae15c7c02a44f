"""Self-training of the voter: each round splits the class masks by the last voter, and trains a new one."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wsod.artifacts.checkpoints import Checkpoint
from wsod.artifacts.resume import PhaseState
from wsod.nn.linalg import compute_std_mean
from wsod.nn.trainer import StateStore, train_model
from wsod.stages.heads.voter import Voter
from wsod.stages.heads.voter.model import BoxVoter, VotingHead
from wsod.stages.heads.voter.targets import PatchTargets, TargetGenerator
from wsod.stages.localization.class_maps.model import PatchClassifier
from wsod.stages.training_set import TrainingSet

STATISTICS_PATCH_COUNT = 8192  # patches from which the input normalization is estimated


def train_voting_head(settings: Voter, data: TrainingSet) -> Checkpoint:
    """Train a voting head with `settings` on the class maps of `data`.

    Round 0 trains on connected components, without copy-paste images. A `teacher` input replaces it.
    """
    target_generator = TargetGenerator(settings, data)

    def train_round(round_number: int, teacher: BoxVoter | None) -> PhaseState:
        instances = target_generator.find_instances(teacher, round_number)
        targets = [instance.targets for instance in instances]
        if teacher is None:
            overshoot = settings.first_overshoot
        else:
            overshoot = settings.overshoot
            targets += target_generator.get_copy_paste_targets(instances)
        resume = data.resume.with_prefix(f"round {round_number}")
        student, history = train_voter(targets, settings, overshoot, data.seed, data.device, resume)
        return {"weights": student.state_dict(), "losses": history}

    voter = data.model("teacher", VotingHead).voter if "teacher" in settings.inputs else None
    first_round = 0 if voter is None else 1
    for round_number in range(first_round, settings.rounds + 1):
        state = data.resume.load_or_compute(
            f"round {round_number}", partial(train_round, round_number, voter)
        )
        channels = len(state["weights"]["mean"])
        voter = BoxVoter(channels, settings.width).to(data.device).eval()
        voter.load_state_dict(state["weights"])
    assert voter is not None

    head = VotingHead(settings, data.model("class_maps", PatchClassifier), voter, data.classes)
    metadata = {
        "classes": data.classes,
        "classifier": head.classifier.init_arguments,
        "channels": channels,
        "losses": state["losses"],
    }
    return Checkpoint(head.state_dict(), metadata)


def train_voter(
    targets: Sequence[PatchTargets],
    settings: Voter,
    overshoot: float,
    seed: int,
    device: str,
    resume: StateStore | None,
) -> tuple[BoxVoter, list[dict[str, float]]]:
    """Train a new box regressor.

    Args:
        targets: The training patches, which are sampled in proportion to their weights.
        settings: Supplies the hidden width and the schedule.
        overshoot: As in `BoxVoter.compute_loss`.
        seed: Seeds the initialization and the sampling.
        device: The torch device.
        resume: Stores intermediate state, so that interrupted training can continue.

    Returns:
        The voter and its loss history.
    """
    # A list of row views, because concatenating the features would double their memory.
    feature_rows = [row for target in targets for row in target.features]
    distances = torch.from_numpy(np.concatenate([target.distances for target in targets]))
    cumulative_weights = np.concatenate([target.weights for target in targets]).cumsum()

    def sample_batch(batch_size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        indices = np.searchsorted(cumulative_weights, rng.random(batch_size) * cumulative_weights[-1])
        features = np.array([feature_rows[index] for index in indices])
        return torch.from_numpy(features), distances[indices]

    torch.manual_seed(seed)
    voter = BoxVoter(len(feature_rows[0]), settings.width)
    statistics_features, _ = sample_batch(STATISTICS_PATCH_COUNT, np.random.default_rng(seed))
    voter.spread, voter.mean = compute_std_mean(statistics_features.float())
    del statistics_features
    voter.to(device)

    def compute_losses(batch: np.ndarray, rng: np.random.Generator) -> Iterator[dict[str, Tensor]]:
        features, target_distances = sample_batch(len(batch), rng)
        yield {"boxes": voter.compute_loss(features, target_distances, overshoot)}

    history = train_model(voter, compute_losses, len(feature_rows), settings.train, seed, resume)
    return voter, history
