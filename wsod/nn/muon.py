"""Muon (Jordan et al., 2024), which orthogonalizes the momentum of each weight matrix.

torch's version computes in bfloat16, which most CPUs emulate slowly, and optimizes no other parameters.
"""

import math
from typing import Any

import torch
from torch import Tensor

MIN_MATRIX_SIDE = 32
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
# The root mean square of an update, which matches AdamW's so that both take one learning rate.
UPDATE_RMS = 0.2


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with each singular value moved close to 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    result = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = result @ result.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.addmm(result, polynomial, result, beta=linear)
    return result


class Muon(torch.optim.AdamW):
    """Muon for the weights of linear layers, and AdamW for narrow ones and for all other parameters."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                is_matrix = parameter.ndim == 2 and min(parameter.shape) >= MIN_MATRIX_SIDE
                if is_matrix and parameter.grad is not None:
                    self._update_matrix(parameter, group)
                    parameter.grad = None  # so that AdamW skips it
        return super().step(closure)

    def _update_matrix(self, parameter: Any, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            # AdamW loads no state without a step.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
        beta, _ = group["betas"]
        state["momentum"].lerp_(parameter.grad, 1 - beta)
        update = orthogonalize_matrix(parameter.grad.lerp(state["momentum"], beta))
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.sub_(update, alpha=group["lr"] * UPDATE_RMS * math.sqrt(max(parameter.shape)))
