"""The block's mixer in plain PyTorch: the definition that every fast back end is tested against.

Sizes: E channels, N states, R the rank of the step, L tokens.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

STATES = 16
TAPS = 4


class Weights(NamedTuple):
    """The mixer's parameters. The first axis is the direction: along the tokens, then against them."""

    conv: Tensor  # (2, TAPS, E); the last tap reads the current token
    conv_bias: Tensor  # (2, E)
    select: Tensor  # (2, R + 2N, E); gives the low-rank step, B and C
    step: Tensor  # (2, R, E)
    step_bias: Tensor  # (2, E)
    A_log: Tensor  # (2, E, N)
    D: Tensor  # (2, E)


def selective_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, bias: Tensor) -> Tensor:
    """Run the state-space recurrence along the tokens.

    `u`, `delta` and the result are (batch, L, E), `B` and `C` (batch, L, N), `A` (E, N), `D` and `bias` (E,).
    """
    step = F.softplus(delta + bias)
    state = torch.zeros_like(A)
    outputs = []
    for step_t, u_t, B_t, C_t in zip(*(x.unbind(1) for x in (step, u, B, C)), strict=True):
        state = torch.exp(step_t[..., None] * A) * state + (step_t * u_t)[..., None] * B_t[:, None]
        outputs.append((state * C_t[:, None]).sum(-1))
    return torch.stack(outputs, 1) + D * u


def mix(vz: Tensor, weights: Weights, scan: Callable[..., Tensor] = selective_scan) -> Tensor:
    """Convolve and scan the values both ways, then gate the mean: (batch, L, 2E) to (batch, L, E)."""
    v, z = vz.chunk(2, -1)
    along, against = (Weights(*(w[direction] for w in weights)) for direction in range(2))
    return (_one_way(v, along, scan) + _one_way(v.flip(1), against, scan).flip(1)) / 2 * F.silu(z)


def _one_way(v: Tensor, w: Weights, scan: Callable[..., Tensor]) -> Tensor:
    u = F.silu(F.conv1d(F.pad(v.mT, (TAPS - 1, 0)), w.conv.T[:, None], w.conv_bias, groups=v.shape[-1])).mT
    low_rank, B, C = F.linear(u, w.select).split([len(w.step), STATES, STATES], -1)
    return scan(u, low_rank @ w.step, -w.A_log.exp(), B, C, w.D, w.step_bias)
