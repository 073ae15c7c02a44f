import pytest
import torch
from torch import nn

from wsod.nn.backbones import create_backbone
from wsod.nn.winograd import supports_winograd, winograd_conv2d

pytestmark = pytest.mark.skipif(not torch.backends.nnpack.is_available(), reason="torch has no NNPACK here")


@pytest.mark.parametrize("dilation", [1, 2, 3])
@pytest.mark.parametrize("size", [(1, 1), (2, 7), (13, 19), (24, 16)])
def test_winograd_conv2d_matches_direct_convolution(dilation, size):
    torch.manual_seed(0)
    layer = nn.Conv2d(5, 7, 3, padding=dilation, dilation=dilation)
    images = torch.randn(2, 5, *size)
    with torch.no_grad():
        torch.testing.assert_close(winograd_conv2d(layer, images), layer(images), atol=1e-4, rtol=0)


def test_vgg_backbone_gives_the_same_features_with_and_without_winograd():
    torch.manual_seed(0)
    backbone, _ = create_backbone("vgg11", pretrained=False)
    pixels = torch.randint(256, (40, 56, 3), dtype=torch.uint8)
    assert not supports_winograd(pixels.float())
    [expected], _ = backbone(pixels)
    with torch.no_grad():
        assert supports_winograd(pixels.float())
        [actual], _ = backbone(pixels)
    torch.testing.assert_close(actual, expected, atol=1e-4 * expected.max().item(), rtol=0)
