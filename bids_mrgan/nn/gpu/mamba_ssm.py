"""The mixer around mamba-ssm's CUDA scan."""

from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
from torch import Tensor

from .. import reference


def mix(vz: Tensor, weights: reference.Weights) -> Tensor:
    return reference.mix(vz, weights, _scan)


def _scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, bias: Tensor) -> Tensor:
    return selective_scan_fn(u.mT, delta.mT, A, B.mT, C.mT, D, delta_bias=bias, delta_softplus=True).mT
