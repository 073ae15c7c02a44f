import numpy as np
import pytest
import torch

from tests.stages.stubs import build_inputs
from tests.stages.training_sets import build_training_set
from wsod.errors import WsodError
from wsod.graph.presets import load_config
from wsod.stages.proposals.counter import Counter
from wsod.stages.proposals.counter.extremes import decode_extreme_points
from wsod.stages.proposals.counter.local import LocalCounter, compute_label_count_loss
from wsod.stages.proposals.counter.model import compute_count_loss
from wsod.stages.proposals.points import Points
from wsod.values import FeatureMap

GRID_SIDE = 12


def build_view(*objects):
    """Build a feature map with a 3 × 3 object for each (class ID, left, top) in `objects`."""
    features = np.zeros((GRID_SIDE, GRID_SIDE, 3), np.float16)
    features[..., 2] = 1
    for class_id, left, top in objects:
        features[top : top + 3, left : left + 3] = np.eye(3)[class_id]
    return FeatureMap(features, (), (), False)


def predict_emissions_on_square(counter):
    """Return the (4, G, G) emissions, in scan order, for strong evidence in rows and columns 4 to 7."""
    cells = torch.zeros(GRID_SIDE, GRID_SIDE, 2)
    cells[..., 1] = -20
    cells[4:8, 4:8, 1] = 20
    return counter(cells.view(1, -1, 2)).view(4, GRID_SIDE, GRID_SIDE)


@pytest.mark.parametrize("rate_bias", [-100, 100])
def test_local_counter_emits_where_it_enters_an_object_whatever_the_lstm_outputs(rate_bias):
    counter = LocalCounter(channels=1, grid=GRID_SIDE, scans=4, width=2, labels=1)
    torch.nn.init.constant_(counter.rate.bias, rate_bias)
    for emissions in predict_emissions_on_square(counter):
        assert emissions[4, 4].item() == pytest.approx(1, abs=1e-3)
        assert emissions[7, 7] < 0.05
        assert emissions.sum().item() == pytest.approx(emissions[4:8, 4:8].sum().item(), abs=1e-3)


def test_label_count_loss_is_the_sum_of_each_labels_ctc_loss():
    emissions = torch.rand(2, 4, 3, 9, generator=torch.Generator().manual_seed(0)) / 2
    counts = torch.tensor([[0, 2, 1], [0, 0, 0]])
    log_probabilities = torch.stack([1 - emissions, emissions], dim=-1).log()
    expected = sum(compute_count_loss(log_probabilities[:, :, label], counts[:, label]) for label in range(3))
    assert compute_label_count_loss(emissions, counts).item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("count", [0, 500])
def test_label_count_loss_has_finite_gradients_for_saturated_emissions(count):
    emissions = torch.tensor([[[[0.0, 1, 1, 0]]]], requires_grad=True)
    loss = compute_label_count_loss(emissions, torch.tensor([[count]]))
    loss.backward()
    assert loss.isfinite()
    assert emissions.grad.isfinite().all()


def test_decode_extreme_points_merges_four_onsets_into_the_box_center():
    onsets = np.zeros((4, 1, 10, 10), np.float32)
    for scan_index, (row, column) in enumerate([(1, 2), (3, 2), (4, 3), (4, 7)]):
        onsets[scan_index, 0, row, column] = 1
    points = decode_extreme_points(onsets, (200, 100))
    assert points.xy[0] == pytest.approx([100, 30])
    assert points.count == pytest.approx(1)


@pytest.mark.parametrize("scan_count", [1, 2, 4])
def test_decode_extreme_points_returns_a_finite_point_without_emissions(scan_count):
    points = decode_extreme_points(np.zeros((scan_count, 3, 4, 4), np.float32), (8, 8))
    assert points.xy.tolist() == [[4, 4]]
    assert points.scores[0] > 0


@pytest.mark.parametrize("per_class", [True, False])
def test_local_counter_learns_from_counts_to_put_a_point_on_each_object(per_class):
    scenes = [[(0, 1, 1)], [(1, 7, 4)], [(0, 1, 8), (0, 8, 1)], [(1, 1, 1), (0, 8, 8)], []]
    counts = np.array(
        [[sum(label == class_id for label, *_ in scene) for class_id in (0, 1)] for scene in scenes]
    )
    data = build_training_set([build_inputs(features=[build_view(*scene)]) for scene in scenes], counts)
    schedule = {"steps": 40, "batch": 5, "learning_rate": 0.1}
    settings = Counter(kind="counter", emission="local", per_class=per_class, width=4, train=schedule)
    checkpoint = settings.fit(data)
    counter = LocalCounter(**checkpoint.facts["counter"])
    counter.load_state_dict(checkpoint.tensors)
    pixels = np.zeros((GRID_SIDE, GRID_SIDE, 3), np.uint8)
    image = build_inputs(pixels, features=[build_view((0, 1, 2), (0, 8, 7))], counter=counter)
    points = Points(kind="points").compute(image)
    assert round(points.count) == 2
    assert np.sort(points.xy[:2], axis=0) == pytest.approx(np.array([[2.5, 3.5], [9.5, 8.5]]), abs=1)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"counter": {"centres": True}}, "Set emission=lstm, or centres=false"),
        (
            {"detector": {"inputs": {"counter": "counter"}}},
            "joint training requires a counter with emission=lstm",
        ),
    ],
)
def test_local_emission_rejects_the_settings_of_lstm_emission(nodes, message):
    with pytest.raises(WsodError, match=message):
        load_config({"preset": "lstm-cctc-cpu", "nodes": nodes})
