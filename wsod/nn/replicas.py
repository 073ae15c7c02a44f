"""Data-parallel training in several processes, through torch's DistributedDataParallel (DDP)."""

from collections import Counter

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


class _ZeroLoss(nn.Module):
    """A loss of 0 that depends on every parameter, so that its backward pass makes DDP average them all."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self) -> Tensor:
        sums = [parameter.sum() for parameter in self.parameters() if parameter.requires_grad]
        return 0 * torch.stack(sums).sum()


class Replicas:
    """Averages gradients once per step, since each process's images can reach different layers."""

    def __init__(self, model: nn.Module) -> None:
        is_distributed = dist.is_initialized()
        self.rank = dist.get_rank() if is_distributed else 0
        self.world_size = dist.get_world_size() if is_distributed else 1
        self._zero_loss = DistributedDataParallel(_ZeroLoss(model)) if self.world_size > 1 else None

    def average_gradients(self, losses: dict[str, float]) -> dict[str, float]:
        """Average the accumulated gradients in place, and return the mean of all processes' `losses`."""
        if self._zero_loss is None:
            return losses
        self._zero_loss().backward()
        losses_by_rank: list = [None] * self.world_size
        dist.all_gather_object(losses_by_rank, losses)
        totals: Counter[str] = Counter()
        for rank_losses in losses_by_rank:
            totals.update(rank_losses)
        return {name: total / self.world_size for name, total in totals.items()}
