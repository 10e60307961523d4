"""The Triton kernels as a PyTorch operation. The small matrix products between them are left to cuBLAS."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..reference import STATES, TAPS, Weights
from . import kernels

CHUNK = 8  # tokens between stored states
# Chosen on an H100, at width 384 and batch 16. A chunk of 4 is faster backwards, but stores twice the states.
TILE = {"TOKENS": 32, "CHANNELS": 64, "num_warps": 4}
SUMMING_TILE = {"TOKENS": 16, "CHANNELS": 64, "num_warps": 1}  # one warp sums its tokens without shared memory
SCAN = {"CHANNELS": 8, "num_warps": 1}
SCAN_BACKWARD = {"CHANNELS": 8, "num_warps": 1}  # with more, a chunk no longer fits in registers


def mix(vz: Tensor, weights: Weights) -> Tensor:
    """`reference.mix` on a GPU, or on a CPU under Triton's interpreter."""
    training = torch.is_grad_enabled() and any(x.requires_grad for x in (vz, *weights))
    with torch.cuda.device_of(vz):
        return _Mix.apply(training, vz.contiguous(), *(w.contiguous() for w in weights))


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, training: bool, vz: Tensor, *parameters: Tensor) -> Tensor:
        w = Weights(*parameters)
        (batch, L, _), (_, R, E) = vz.shape, w.step.shape
        w = w._replace(select=w.select.to(vz.dtype), step=w.step.to(vz.dtype))
        u, y, out = vz.new_empty(2, batch * L, E), vz.new_empty(2, batch * L, E), vz.new_empty(batch, L, E)
        checkpoints = vz.new_empty(2, batch, _blocks(L, CHUNK), E, STATES) if training else None
        _tiled(kernels.convolve, TILE, vz, w.conv, w.conv_bias, u, None)
        selected = torch.bmm(u, w.select.mT)
        delta = torch.bmm(selected[..., :R], w.step)
        kernels.scan[_blocks(E, SCAN["CHANNELS"]), batch, 2](
            u, delta, selected, w.step_bias, w.A_log, w.D, y, checkpoints, L, E, R, CHUNK, **SCAN
        )
        _tiled(kernels.gate, TILE, vz, y, out)
        ctx.save_for_backward(vz, selected, y, checkpoints, *w)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        vz, selected, y, checkpoints, *parameters = ctx.saved_tensors
        w = Weights(*parameters)
        (batch, L, _), (_, R, E) = vz.shape, w.step.shape
        u, slope, d_u, d_delta = vz.new_empty(4, 2, batch * L, E)
        d_y, d_vz = vz.new_empty(batch, L, E), torch.empty_like(vz)
        blocks = _blocks(E, SCAN_BACKWARD["CHANNELS"])
        d_BC, d_own = vz.new_empty(blocks, 2, batch * L, 2 * STATES), w.D.new_empty(batch, 2 * E * (STATES + 2))
        d_conv = w.D.new_empty(batch * _blocks(L, SUMMING_TILE["TOKENS"]), 2 * TAPS + 2, E)

        _tiled(kernels.convolve, TILE, vz, w.conv, w.conv_bias, u, slope)
        _tiled(kernels.gate_backward, TILE, vz, y, d_out.contiguous(), d_y, d_vz)
        low_rank = selected[..., :R]
        inputs = u, torch.bmm(low_rank, w.step), selected, w.step_bias, w.A_log, w.D, checkpoints, d_y
        kernels.scan_backward[blocks, batch, 2](*inputs, d_u, d_delta, d_BC, d_own, L, E, R, CHUNK, **SCAN_BACKWARD)
        d_selected = torch.cat([torch.bmm(d_delta, w.step.mT), d_BC.sum(0)], -1)
        d_u.baddbmm_(d_selected, w.select)
        _tiled(kernels.convolve_backward, SUMMING_TILE, vz, w.conv, slope, d_u, d_vz, d_conv)

        d_taps, d_conv_bias = d_conv.sum(0).split([2 * TAPS, 2])
        d_A, d_bias, d_D = d_own.sum(0).split([2 * E * STATES, 2 * E, 2 * E])
        d_select, d_step = torch.bmm(d_selected.mT, u), torch.bmm(low_rank.mT, d_delta)
        gradients = d_taps, d_conv_bias, d_select, d_step, d_bias, d_A, d_D
        return None, d_vz, *(gradient.view_as(weight) for gradient, weight in zip(gradients, w, strict=True))


def _tiled(kernel: Any, tile: dict[str, int], vz: Tensor, *tensors: Tensor | None) -> None:
    batch, L, E = *vz.shape[:2], vz.shape[2] // 2
    kernel[batch, _blocks(L, tile["TOKENS"]), _blocks(E, tile["CHANNELS"])](vz, *tensors, L, E, **tile)


def _blocks(length: int, size: int) -> int:
    return -(-length // size)
