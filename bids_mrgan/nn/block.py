"""The bidirectional Mamba block."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from .backends import mix
from .linear import Linear, linear
from .reference import STATES, TAPS, Weights


class MambaBlock(nn.Module):
    """Vim's bidirectional block, with its RMSNorm and skip connection, on (batch, tokens, width).

    Parameters
    ----------
    width : int
        Values per token.
    depth : int
        Blocks in the stack that this one belongs to. Its contribution starts at 1 / sqrt(depth).
    spectral : bool
        Normalise both projections by their largest singular value, as a discriminator needs.
    """

    def __init__(self, width: int, depth: int = 1, spectral: bool = False) -> None:
        super().__init__()
        inner, rank = 2 * width, math.ceil(width / 16)
        self.norm = nn.RMSNorm(width, eps=1e-5)
        self.in_proj = Linear(width, 2 * inner, bias=False)
        self.out_proj = Linear(inner, width, bias=False)
        self.conv = _uniform(TAPS, 2, TAPS, inner)
        self.conv_bias = _uniform(TAPS, 2, inner)
        self.select = _uniform(inner, 2, rank + 2 * STATES, inner)
        self.step = _uniform(rank, 2, rank, inner)
        first_steps = torch.empty(2, inner).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.step_bias = nn.Parameter(first_steps.expm1().log())
        self.A_log = nn.Parameter(torch.arange(1.0, STATES + 1).log().repeat(2, inner, 1))
        self.D = nn.Parameter(torch.ones(2, inner))
        # Spectral normalisation would undo a scaled initialisation, so there the factor stays outside the weight.
        self.scale = depth**-0.5 if spectral else 1.0
        if spectral:
            spectral_norm(self.in_proj)
            spectral_norm(self.out_proj)
        else:
            self.out_proj.weight.data.mul_(depth**-0.5)

    @property
    def weights(self) -> Weights:
        return Weights(*(getattr(self, name) for name in Weights._fields))

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.D.dtype)  # the residual stream keeps full precision under autocast
        # The norm's gain goes into the weight, which saves a pass over the tokens and a copy of them.
        vz = linear(F.rms_norm(x, x.shape[-1:], eps=self.norm.eps), self.in_proj.weight * self.norm.weight)
        return torch.add(x, self.out_proj(mix(vz, self.weights)), alpha=self.scale)


def takes_weight_decay(name: str, parameter: Tensor) -> bool:
    """Whether an entry of `named_parameters()` is a weight matrix, and not a bias, a gain or a scan's A or D."""
    return parameter.ndim >= 2 and name.rpartition(".")[2] not in {"conv_bias", "step_bias", "A_log", "D"}


def _uniform(fan_in: int, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))
