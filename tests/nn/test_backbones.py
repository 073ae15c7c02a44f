import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from wsod.errors import WsodError
from wsod.nn.backbones import create_backbone, restore_backbone
from wsod.stages.features.backbone.download import fetch_weights
from wsod.stages.features.backbone.storage import save_pretrained_backbone


@pytest.mark.parametrize(
    ("name", "stride", "block_count"),
    [
        ("vgg11", 8, 5),
        ("test_resnet", 16, 4),
        ("test_convnext", 16, 3),
        ("test_vit", 16, 0),
        ("vit_pe_core_tiny_patch16_384", 16, 0),  # has rotary embeddings, which no checkpoint holds
    ],
)
def test_backbone_maps_any_size_and_is_restored_from_its_weights(name, stride, block_count):
    backbone, _ = create_backbone(name, pretrained=False)
    pixels = torch.randint(256, (48, 80, 3), dtype=torch.uint8)
    (earlier_map, last_map), block_outputs = backbone.eval()(pixels, [0.5])
    assert backbone.stride == stride
    assert earlier_map.shape[:2] == last_map.shape[:2] == (48 // stride, 80 // stride)
    assert len(block_outputs) == block_count
    layer_counts = [len(backbone.get_first_layers(count)) for count in range(3)]
    assert 0 == layer_counts[0] < layer_counts[1] < layer_counts[2]
    restored_maps, _ = restore_backbone(name, backbone.state_dict(), "cpu")(pixels)
    torch.testing.assert_close(restored_maps, [last_map])


@pytest.mark.parametrize(("name", "stride"), [("test_mambaout", 16), ("vit_tiny_r_s16_p8_224", 32)])
def test_channels_last_and_hybrid_backbones_report_their_true_stride(name, stride):
    backbone, _ = create_backbone(name, pretrained=False)
    [feature_map], _ = backbone(torch.zeros(96, 160, 3, dtype=torch.uint8))
    assert backbone.stride == stride
    assert feature_map.shape[:2] == (96 // stride, 160 // stride)


def test_create_backbone_rejects_a_model_with_a_fixed_input_size():
    with pytest.raises(WsodError, match="cait_xxs24_224 cannot be a backbone"):
        create_backbone("cait_xxs24_224", pretrained=False)


def test_fetch_weights_names_the_url_of_weights_outside_the_hub(monkeypatch):
    config = timm.models.PretrainedCfg(url="the-authors-page")
    monkeypatch.setattr(timm, "get_pretrained_cfg", lambda _name: config)
    with pytest.raises(WsodError, match="the-authors-page.*nodes.backbone.weights"):
        fetch_weights("nodes.backbone", "test_resnet")


@pytest.mark.parametrize("corruption", ["truncated", "nan"])
def test_save_pretrained_backbone_names_a_corrupt_weights_file(tiny_weights, tmp_path, corruption):
    path = tmp_path / "corrupt.safetensors"
    if corruption == "truncated":
        path.write_bytes(tiny_weights.read_bytes()[:50_000])
    else:
        save_file({name: tensor * torch.nan for name, tensor in load_file(tiny_weights).items()}, path)
    with pytest.raises(WsodError, match="corrupt.safetensors cannot be loaded"):
        save_pretrained_backbone("test_resnet", path, tmp_path)
