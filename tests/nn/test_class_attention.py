"""The class token's attention map, against timm's own attention weights."""

import timm
import torch
from torch.nn import functional as F

from wsod.nn.backbones import VitBackbone


def test_vit_backbone_returns_the_last_blocks_class_token_attention():
    torch.manual_seed(0)
    network = timm.create_model("test_vit", dynamic_img_size=True, num_classes=0)
    backbone = VitBackbone("test_vit", network).eval()
    pixels = torch.randint(256, (64, 96, 3), dtype=torch.uint8)
    attention_layer = network.blocks[-1].attn
    attention_layer.fused_attn = False
    outputs = []
    with attention_layer.attn_drop.register_forward_hook(lambda _, __, output: outputs.append(output)):
        backbone(pixels)
    class_attention = outputs[0][0, :, 0, 1:]
    expected = F.normalize(class_attention, p=1, dim=1).mean(dim=0).view(4, 6) * 24
    torch.testing.assert_close(backbone.forward_batch(pixels[None]).attention[0], expected)
