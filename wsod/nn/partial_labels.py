"""Softmax losses on images that were not checked for every class."""

import torch
from torch import Tensor
from torch.nn import functional as F


def merge_into_background(logits: Tensor, unchecked: Tensor) -> Tensor:
    """Return logits in which the probability of the unchecked classes belongs to the background.

    A cross-entropy with a background target then accepts any of them, so it is no negative for them.

    Args:
        logits: (N, K + 1), with the background last.
        unchecked: (N, K) or (K,) mask of the classes that the image was not checked for.
    """
    if not unchecked.any():
        return logits
    min_logit = torch.finfo(logits.dtype).min
    is_background = F.pad(unchecked, (0, 1), value=True)
    background = logits.masked_fill(~is_background, min_logit).logsumexp(dim=1, keepdim=True)
    return torch.cat([logits[:, :-1].masked_fill(unchecked, min_logit), background], dim=1)


def compute_partial_label_losses(logits: Tensor, is_possible: Tensor) -> Tensor:
    """Return the (N,) negative log-probability under (N, K) `logits` of the classes in `is_possible`."""
    return logits.logsumexp(dim=1) - logits.masked_fill(~is_possible, -torch.inf).logsumexp(dim=1)
