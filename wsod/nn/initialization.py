"""Create networks whose weights are about to be loaded, without first drawing random ones."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.overrides import TorchFunctionMode

RANDOM_INITIALIZERS = {"uniform_", "normal_", "kaiming_uniform_", "trunc_normal_", "erfinv_"}


class SkipRandomInit(TorchFunctionMode):
    """A context in which random initializers leave their tensors uninitialized.

    Unlike on the meta device, buffers that no checkpoint holds, such as rotary embeddings, are computed.
    """

    def __torch_function__(
        self, func: Callable, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", None) in RANDOM_INITIALIZERS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)
