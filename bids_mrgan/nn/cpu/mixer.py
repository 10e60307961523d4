"""The Numba kernels as a PyTorch operation.

A task is one sample, and weight gradients are added up in sample order, so no result depends on the thread count.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from ..reference import STATES, Weights
from . import kernels
from .simd import LANES
from .threads import share_out


def mix(vz: Tensor, weights: Weights) -> Tensor:
    """`reference.mix` for float32 or bfloat16 on a CPU."""
    w = weights
    singles = torch.stack([w.conv_bias, w.step_bias, w.D], 1)
    tables = torch.cat([w.conv, singles, -w.A_log.exp().mT, w.step, w.select], 1)
    channels = tables.shape[-1]
    if channels % LANES == 0:
        return _Mix.apply(vz.contiguous(), tables)
    padded = _whole_vectors(vz.unflatten(-1, (2, channels))).flatten(-2)
    return _Mix.apply(padded.contiguous(), _whole_vectors(tables))[..., :channels]


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vz: Tensor, tables: Tensor) -> Tensor:
        batch, tokens, channels = *vz.shape[:2], tables.shape[-1]
        select_T = _whole_vectors(tables[:, kernels.STEP + _rank(tables) :].mT).contiguous()
        out = vz.new_empty(batch, tokens, channels)
        selections = tables.new_empty(batch, 2, tokens, select_T.shape[-1])
        inputs, weights, transposed, outputs, selected = map(_array, (vz, tables, select_T, out, selections))

        def work(samples: Iterator[int]) -> None:
            scratch = _scratch(2, tokens, channels + LANES), _scratch(tokens, 2 * LANES)
            for i in samples:
                kernels.forward(inputs[i], weights, transposed, outputs[i], selected[i], *scratch)

        share_out(work, batch)
        ctx.save_for_backward(vz, tables, selections)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor]:
        vz, tables, selections = ctx.saved_tensors
        batch, tokens, channels = d_out.shape
        step_T = _whole_vectors(tables[:, kernels.STEP : kernels.STEP + _rank(tables)].mT).contiguous()
        d_vz, d_tables = torch.empty_like(vz), _scratch(batch, *tables.shape)
        inputs, weights, transposed, selected, d_outputs, d_inputs = map(
            _array, (vz, tables, step_T, selections, d_out.contiguous(), d_vz)
        )

        def work(samples: Iterator[int]) -> None:
            scratch = (
                _scratch(6, tokens, channels + LANES),
                _scratch(tokens, 2 * LANES),
                _scratch(tokens + 1, STATES * LANES),
                _scratch(*selections.shape[2:]),
            )
            for i in samples:
                kernels.backward(
                    inputs[i], weights, transposed, selected[i], d_outputs[i], d_inputs[i], d_tables[i], *scratch
                )

        share_out(work, batch)
        return d_vz, torch.from_numpy(d_tables.sum(0))


def _rank(tables: Tensor) -> int:
    return (tables.shape[1] - kernels.STEP - 2 * STATES) // 2


def _whole_vectors(x: Tensor) -> Tensor:
    return F.pad(x, (0, -x.shape[-1] % LANES))


def _array(x: Tensor) -> np.ndarray:
    return (x.detach().view(torch.int16) if x.dtype == torch.bfloat16 else x.detach()).numpy()


def _scratch(*shape: int) -> np.ndarray:
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()  # aligned to cache lines, unlike NumPy's
