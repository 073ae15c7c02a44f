import numpy as np
import pytest
import torch

from wsod.geometry import iou
from wsod.nn.backbones import create_backbone
from wsod.stages.heads.region import RegionHead
from wsod.stages.heads.region.context import compute_box_sums, pool_with_context
from wsod.stages.heads.region.model import RegionClassifier
from wsod.stages.heads.region.streams import ImageTargets
from wsod.values import Boxes, FeatureMap


def build_head(channels, **settings):
    torch.manual_seed(0)
    return RegionClassifier(RegionHead(kind="region_head", **settings), channels, ["a", "b"], None, None)


def test_box_sums_are_exact_for_fractional_and_out_of_bounds_boxes():
    features = torch.randn(4, 6, 3, generator=torch.Generator().manual_seed(0))
    upsampled = features.repeat_interleave(2, dim=0).repeat_interleave(2, dim=1) / 4
    sums = compute_box_sums(features, np.array([[0.5, 1, 4, 3.5], [3, -2, 9, 4], [7, 0, 9, 4]], np.float32))
    expected = [upsampled[2:7, 1:8].sum(dim=(0, 1)), features[:, 3:].sum(dim=(0, 1)), torch.zeros(3)]
    assert torch.allclose(sums, torch.stack(expected), atol=1e-5)


def test_pool_with_context_pairs_each_bin_with_its_adjacent_ring_segment():
    one_hot_locations = torch.eye(16).reshape(4, 4, 16)
    box = np.array([[0.25, 0.25, 0.75, 0.75]], np.float32)
    [[inside, ring]] = pool_with_context(one_hot_locations, box, 2, 0.25)
    assert [vector.nonzero().flatten().tolist() for vector in inside] == [[5], [6], [9], [10]]
    ring_locations = [vector.nonzero().flatten().tolist() for vector in ring]
    assert ring_locations == [[0, 1, 4], [2, 3, 7], [8, 12, 13], [11, 14, 15]]


def test_pool_with_context_returns_a_constant_norm_except_for_an_empty_ring():
    features = torch.randn(9, 9, 50, generator=torch.Generator().manual_seed(0))
    pooled = pool_with_context(features, np.array([[0.4, 0.4, 0.5, 0.5], [0, 0, 1, 1]], np.float32), 1, 0.25)
    assert pooled.norm(dim=-1).flatten().tolist() == pytest.approx([8, 8, 8, 0], abs=0.01)


def train_and_measure_top_box_iou(**settings):
    """Train a head with `settings` on a square object with a discriminative corner."""
    rng = np.random.default_rng(0)
    head = build_head(3, pool=1, width=0, ignore_iou=0, **settings)
    feature_maps = np.tile(np.array([0, 0, 1], np.float32), (2, 12, 12, 1))
    for class_id, features in enumerate(feature_maps):
        features[3:9, 3:9, class_id] = 2
        features[3:5, 3:5, class_id] = 4
    object_box = np.array([[3, 3, 9, 9]])
    top_lefts = rng.integers(0, 9, (60, 2))
    random_boxes = np.hstack([top_lefts, top_lefts + rng.integers(2, 5, (60, 2))])
    proposals = Boxes.unscored(np.vstack([[3, 3, 5, 5], random_boxes, [0, 0, 12, 12], object_box]))
    optimizer = torch.optim.Adam(head.parameters(), 0.1)
    for class_id in np.arange(120) % 2:
        targets = ImageTargets(proposals.xyxy / 12, proposals.scores, np.arange(2) == class_id)
        optimizer.zero_grad()
        sum(head.compute_losses(torch.from_numpy(feature_maps[class_id]), targets).values()).backward()
        optimizer.step()
    boxes, scores = head.predict([FeatureMap(feature_maps[0], (), (), False)], proposals, (12, 12))
    return iou(boxes[[scores[:, 0].argmax()]], object_box).item()


@pytest.mark.parametrize("method", ["wsddn", "oicr"])
def test_head_localizes_the_whole_object_only_with_context(method):
    assert train_and_measure_top_box_iou(method=method) < 0.5
    assert train_and_measure_top_box_iou(method=method, context=0.25) > 0.5


def test_contrast_makes_an_untrained_head_select_the_box_least_similar_to_its_ring():
    foreground = [8.0, 0]
    background = [0, 8.0]
    empty = [0, 0]
    inside_and_ring = torch.tensor([[foreground, foreground], [foreground, empty], [foreground, background]])
    streams = build_head(2, method="wsddn", pool=1, width=0, context=0.25, contrast=8).streams
    part_score, image_score, object_score = streams(inside_and_ring[:, :, None])[:, 0]
    assert 10 * part_score < image_score < object_score / 10


def test_untrained_refinement_with_context_predicts_the_background_prior():
    streams = build_head(3, pool=1, width=0, context=0.25).streams
    # Background odds of 20, times the MIL stream's image probability of 1/2.
    assert streams(torch.zeros(1, 2, 1, 3)).sum().item() == pytest.approx(1 / 21 / 2)


def test_initialize_hidden_layers_preserves_the_activation_std_when_subsampling():
    generator = torch.Generator().manual_seed(0)
    pretrained = {
        "fc6.weight": torch.randn(1024, 1, 1, 8, generator=generator).expand(-1, 7, 7, -1),
        "fc7.weight": torch.randn(1024, 1024, generator=generator),
        "fc6.bias": torch.zeros(1024),
        "fc7.bias": torch.zeros(1024),
    }
    features = torch.randn(50, 8, generator=generator)

    def measure_std(pool, width):
        head = build_head(8, pool=pool, width=width)
        head.initialize_hidden_layers(pretrained)
        return head.fc7(head.fc6(features.repeat(1, pool**2)).relu()).std().item()

    assert measure_std(3, 64) == pytest.approx(measure_std(7, 1024), rel=0.25)


def test_frozen_blocks_of_a_transformer_leave_no_trainable_parameter_before_them():
    backbone, _ = create_backbone("test_vit")
    for layer in backbone.get_first_layers(5):
        layer.requires_grad_(False)
    trainable_names = [name for name, parameter in backbone.named_parameters() if parameter.requires_grad]
    assert trainable_names
    assert all(name.startswith(("network.blocks.5.", "network.norm.")) for name in trainable_names)
