"""Time VGG16's convolutions and hidden layers against torch's in float32, and check that the outputs agree.

python -m benchmarks.kernels.layers
"""

from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.kernels.comparison import Comparison, exit_on_disagreement
from benchmarks.tables import print_header, print_row
from wsod.nn.backbones import create_backbone
from wsod.nn.sparse_linear import SparseLinear
from wsod.runtime.memory import keep_freed_memory

# Box count, input features and output features of the detector's fc6 and fc7, and of the refiner's fc6.
HIDDEN_LAYERS = [(500, 7 * 7 * 512, 4096), (500, 4096, 4096), (2000, 3 * 3 * 512, 256)]
# Fractions of nonzero values, as in WSDDN's first steps on VOC 2007.
INPUT_DENSITY = 0.2
GRADIENT_DENSITY = 0.12
TOLERANCE = 1e-4  # relative to the largest value


def _make_sparse_tensor(density: float, *shape: int) -> Tensor:
    return torch.randn(shape) * (torch.rand(shape) < density)


def _compute_weight_gradient(
    layer_class: type[nn.Linear], layer: nn.Linear, inputs: Tensor, output_gradient: Tensor
) -> Tensor:
    [weight_gradient] = torch.autograd.grad(layer_class.forward(layer, inputs), layer.weight, output_gradient)
    return weight_gradient


def main() -> None:
    keep_freed_memory()
    torch.manual_seed(0)
    backbone = create_backbone("vgg16", pretrained=False)[0].requires_grad_(False)
    images = torch.randn(1, 3, 384, 512).contiguous(memory_format=torch.channels_last)
    cases = {
        "Convolutions of 512×384 pixels": (
            partial(nn.Sequential(*backbone.blocks), images),
            torch.no_grad()(lambda: backbone.compute_block_outputs(images)[-1]),
        )
    }
    for box_count, in_features, out_features in HIDDEN_LAYERS:
        inputs = _make_sparse_tensor(INPUT_DENSITY, box_count, in_features)
        output_gradient = _make_sparse_tensor(GRADIENT_DENSITY, box_count, out_features)
        layer = SparseLinear(in_features, out_features)
        cases[f"{in_features:,} → {out_features:,} units, {box_count:,} boxes, with the weight gradient"] = (
            partial(_compute_weight_gradient, nn.Linear, layer, inputs, output_gradient),
            partial(_compute_weight_gradient, SparseLinear, layer, inputs, output_gradient),
        )
    comparison = Comparison(1)
    print_header("One thread", "Layers", *comparison.time_columns, "Agrees")
    for name, (run_baseline, run_wsod) in cases.items():
        expected, actual, cells = comparison.compare_timings(run_baseline, run_wsod)
        agrees = bool((actual - expected).abs().max() <= TOLERANCE * expected.abs().max())
        print_row(name, *cells, comparison.record_agreement(agrees, name))
    exit_on_disagreement(comparison)


if __name__ == "__main__":
    main()
