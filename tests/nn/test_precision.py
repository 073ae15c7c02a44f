import pytest
import torch
from torch.torch_version import TorchVersion

from wsod.nn.precision import has_bfloat16


@pytest.mark.parametrize(
    ("device_type", "version", "expected"),
    [("cpu", "2.13.0+cpu", True), ("cpu", "2.7.0+cu126", False), ("mps", "2.13.0", False)],
)
def test_has_bfloat16_needs_a_cpu_and_a_verified_torch(monkeypatch, device_type, version, expected):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    assert has_bfloat16.__wrapped__(device_type) == expected
