"""Mixed precision: matrix products in bfloat16 where the hardware has it, or in float16 on older GPUs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

# Training in bfloat16 on a CPU diverges under torch 2.6, and has been verified from this version on.
MIN_CPU_BFLOAT16_TORCH = "2.13"
ATTENTION_CHUNK_SIZE = 1 << 20  # attention scores per matrix product, so that they fit in the CPU's cache


@cache
def has_bfloat16(device_type: str) -> bool:
    """Return whether the hardware of `device_type` has native bfloat16 that wsod uses. MPS uses float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_verified = device_type == "cpu" and torch.__version__ >= MIN_CPU_BFLOAT16_TORCH
    return is_verified and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Return an autocast context with the best 16-bit type of `device`. It has no effect unless `enabled`."""
    enabled = enabled and not torch.compiler.is_exporting()  # an exported model must run on any hardware
    if device.type == "cuda" and not has_bfloat16("cuda"):
        # Gradients would underflow in float16, so an older GPU trains in float32.
        return torch.autocast("cuda", torch.float16, enabled=enabled and not torch.is_grad_enabled())
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and has_bfloat16(device.type))


def is_cpu_float32(values: Tensor) -> bool:
    """Return whether products of `values` run in float32 on a CPU, where custom kernels are faster.

    It is false during an export, which needs torch's standard operators.
    """
    is_float32 = values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return values.is_cpu and is_float32 and not torch.compiler.is_exporting()


@contextmanager
def backbone_autocast(device: torch.device, enabled: bool) -> Iterator[None]:
    """Enter `mixed_precision(device, enabled)`, with chunked attention for bfloat16 inference on a CPU."""
    use_chunks = enabled and device.type == "cpu" and has_bfloat16("cpu") and not torch.is_grad_enabled()
    attention_mode = _ChunkedAttentionMode() if use_chunks else nullcontext()
    with mixed_precision(device, enabled), attention_mode:
        yield


class _ChunkedAttentionMode(TorchFunctionMode):
    """Replaces fused attention by matrix products. On a CPU without AMX, only those gain from bfloat16."""

    def __torch_function__(self, func: Callable, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        has_options = len(args) != 3 or any(torch.is_tensor(value) or value for value in kwargs.values())
        if func is F.scaled_dot_product_attention and not has_options and args[0].shape == args[2].shape:
            return _compute_chunked_attention(*args)
        return func(*args, **kwargs)


def _compute_chunked_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    *_, token_count, head_channels = queries.shape
    chunk_rows = max(1, ATTENTION_CHUNK_SIZE // token_count)
    scaled_queries = queries * head_channels**-0.5
    inputs_by_head = [tensor.flatten(0, -3).contiguous() for tensor in (scaled_queries, keys, values)]
    outputs = []
    for head_queries, head_keys, head_values in zip(*inputs_by_head, strict=True):
        for query_chunk in head_queries.split(chunk_rows):
            outputs.append((query_chunk @ head_keys.T).softmax(dim=1) @ head_values)
    return torch.cat(outputs).view(queries.shape)
