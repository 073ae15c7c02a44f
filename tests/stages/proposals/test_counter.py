from itertools import groupby, product

import numpy as np
import pytest
import torch

from tests.stages.stubs import build_inputs
from tests.stages.training_sets import build_training_set
from wsod.stages.proposals.counter import Counter
from wsod.stages.proposals.counter.centers import ForegroundDiscriminant
from wsod.stages.proposals.counter.model import LstmCounter, compute_count_loss
from wsod.values import FeatureMap


def to_log_probabilities(object_probabilities):
    return torch.stack([1 - object_probabilities, object_probabilities], dim=-1).log()


def build_two_object_features():
    """Build a 20 × 20 feature map with objects centered at (5, 7) and (14, 11)."""
    features = 0.02 * torch.randn(20, 20, 8, generator=torch.Generator().manual_seed(0))
    features[..., 0] += 1
    features[3:11, 2:8, 1] += 2
    features[7:15, 11:17, 2] += 2
    return features


def fit_discriminant(discriminant, features):
    discriminant.fit_mean([features])
    discriminant.fit_direction([features])
    return discriminant


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_count_loss_sums_the_likelihoods_of_all_alignments(count):
    logits = torch.randn(1, 2, 6, 2, generator=torch.Generator().manual_seed(count))
    log_probabilities = logits.log_softmax(dim=-1)
    paths = [path for path in product((0, 1), repeat=6) if sum(label for label, _ in groupby(path)) == count]
    likelihoods = sum(log_probabilities[0, :, range(6), path].sum(dim=1).exp() for path in paths)
    expected = -likelihoods.log().mean().item()
    assert compute_count_loss(log_probabilities, torch.tensor([count])) == pytest.approx(expected, rel=1e-4)


def test_count_loss_has_finite_gradients_for_zero_objects_and_for_more_objects_than_steps():
    torch.manual_seed(0)
    counter = LstmCounter(channels=3, grid=3, scans=4, width=4)
    loss = compute_count_loss(counter(torch.randn(2, 9, 3)), torch.tensor([0, 500]))
    loss.backward()
    assert loss.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in counter.parameters())


def test_decode_points_maps_all_four_scan_orders_to_the_same_location():
    counter = LstmCounter(channels=1, grid=3, scans=4, width=1)
    assert counter.orders[:, :4].tolist() == [[0, 1, 2, 3], [0, 3, 6, 1], [8, 7, 6, 5], [8, 5, 2, 7]]
    object_probabilities = torch.where(counter.orders == 5, 0.9, 0.01)
    points = counter.decode_points(to_log_probabilities(object_probabilities), (300, 60))
    assert points.xy.tolist() == [[250, 30]] * 4
    assert round(points.count) == 1


def test_decode_points_returns_the_expected_count_when_the_best_path_is_blank():
    counter = LstmCounter(channels=1, grid=3, scans=1, width=1)
    object_probabilities = torch.tensor([[0.45, 0, 0.4, 0, 0.35, 0, 0.3, 0, 0.3]])
    points = counter.decode_points(to_log_probabilities(object_probabilities), (3, 3))
    assert points.xy.round(2).tolist() == [[0.5, 0.5], [2.5, 0.5]]


def test_counter_learns_the_counts_of_images_with_equal_tags():
    feature_maps = np.zeros((2, 3, 3, 4), np.float16)
    feature_maps[0, ..., 0] = 1
    feature_maps[1, ..., 1] = 1
    images = [build_inputs(features=[FeatureMap(features, (), (), False)]) for features in feature_maps]
    data = build_training_set(images, np.array([[1], [4]]))
    schedule = {"steps": 80, "batch": 2, "learning_rate": 0.05}
    checkpoint = Counter(kind="counter", grid=3, scans=1, width=8, train=schedule).fit(data)
    counter = LstmCounter(**checkpoint.facts["counter"])
    counter.load_state_dict(checkpoint.tensors)
    sequences = torch.stack([counter.pool_features(torch.from_numpy(features)) for features in feature_maps])
    counts = [round(counter.decode_points(outputs, (3, 3)).count) for outputs in counter(sequences)]
    assert counts == [1, 4]


def test_find_centers_ranks_the_object_centers_first():
    features = build_two_object_features()
    points = fit_discriminant(ForegroundDiscriminant(8), features).find_centers(features, 3, 2, (20, 20))
    assert np.sort(points.xy[:2], axis=0) == pytest.approx(np.array([[5, 7], [14, 11]]), abs=0.6)


@pytest.mark.parametrize(("object_count", "point_count"), [(0, 5), (2, 11)])
def test_locate_points_returns_more_centers_for_a_higher_count(object_count, point_count):
    counter = LstmCounter(8, 4, 1, 1, centres=True)
    features = build_two_object_features()
    fit_discriminant(counter.foreground, features)
    object_probabilities = torch.full((1, 16), 0.01)
    object_probabilities[0, : 2 * object_count : 2] = 0.99
    points = counter.locate_points(features, to_log_probabilities(object_probabilities), (20, 20))
    assert len(points.xy) == point_count


@pytest.mark.parametrize("side", [1, 6])
def test_find_centers_returns_the_image_center_for_constant_features(side):
    features = torch.zeros(side, side, 8)
    points = fit_discriminant(ForegroundDiscriminant(8), features).find_centers(features, 4, 0, (10, 10))
    assert points.xy[0].tolist() == [5, 5]
    assert np.isfinite(points.scores).all()
