"""The Muon optimiser for any device."""

import torch
from torch import Tensor


class Muon(torch.optim.Muon):  # type: ignore[misc]
    """PyTorch's own works in bfloat16, which most CPUs emulate so slowly that it would take most of a run.

    On a CPU this takes the same step in float32, with the same state, so a checkpoint resumes on either device.
    """

    def __init__(self, matrices: list[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__(matrices, rate, weight_decay, adjust_lr_fn="match_rms_adamw")

    def step(self) -> None:
        (group,) = self.param_groups
        if group["params"][0].is_cuda:
            super().step()
            return
        rate, beta, (a, b, c) = group["lr"], group["momentum"], group["ns_coefficients"]
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum_buffer", torch.zeros_like(matrix))
            update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - beta), beta)
            is_tall = len(matrix) > matrix.shape[1]
            update = (update.T if is_tall else update) / update.norm().clamp(min=group["eps"])
            for _ in range(group["ns_steps"]):  # Newton-Schulz iterations, which orthogonalise it
                gram = update @ update.T
                update = torch.addmm(update, torch.addmm(gram, gram, gram, beta=b, alpha=c), update, beta=a)
            matrix.data.mul_(1 - rate * group["weight_decay"])
            matrix.data.add_(update.T if is_tall else update, alpha=-rate * 0.2 * max(matrix.shape) ** 0.5)
