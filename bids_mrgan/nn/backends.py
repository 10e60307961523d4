"""Picking the implementation of the block's mixer."""

import logging
import timeit
from collections.abc import Callable
from functools import cache
from importlib import import_module

import torch
from torch import Tensor

from . import reference
from .device import has_bfloat16
from .reference import STATES, TAPS, Weights

log = logging.getLogger(__name__)

Mixer = Callable[[Tensor, Weights], Tensor]

BACKENDS = {"reference": ".reference", "numba": ".cpu.mixer", "triton": ".gpu.mixer", "mamba-ssm": ".gpu.mamba_ssm"}


@cache
def load_backend(name: str) -> Mixer:
    return import_module(BACKENDS[name], __package__).mix


def scan_backend(device: torch.device) -> str:
    """Name the back end that blocks use on this device. On a GPU it is the fastest that passes a trial."""
    if device.type == "cuda":
        return _fastest(torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index))
    return "numba" if device.type == "cpu" else "reference"


def mix(vz: Tensor, weights: Weights) -> Tensor:
    """`reference.mix`, by the back end for this tensor."""
    fused = weights.D.dtype == torch.float32 and vz.numel() and not (vz.is_cpu and vz.dtype == torch.float16)
    return load_backend(scan_backend(vz.device) if fused else "reference")(vz, weights)


@cache
def _fastest(device: torch.device) -> str:
    seconds, problems = {}, []
    for name in ("triton", "mamba-ssm"):
        try:
            seconds[name] = _trial(load_backend(name), device)
        except Exception as error:  # a build for another PyTorch, CUDA or GPU can fail in any way
            problems.append(f"{name} is not usable ({type(error).__name__}: {error}).")
    if not seconds:
        log.warning(
            "%s The plain scan that is used instead is many times slower and needs far more GPU memory. Triton comes "
            "with PyTorch for Linux, and needs a C compiler and Python's headers.",
            " ".join(problems),
        )
        return "reference"
    for problem in problems:
        log.info(problem)
    return min(seconds, key=seconds.__getitem__)


@torch.inference_mode(False)
@torch.enable_grad()
def _trial(mixer: Mixer, device: torch.device, batch: int = 16, tokens: int = 400, E: int = 768, R: int = 24) -> float:
    """Seconds for a forward and backward pass of a typical size. Raises if the values are wrong."""
    generator = torch.Generator().manual_seed(0)  # the caller's random numbers must not depend on this trial
    shapes = (TAPS, E), (E,), (R + 2 * STATES, E), (R, E), (E,), (E, STATES), (E,)
    weights = Weights(*((torch.randn(2, *s, generator=generator) / 10).to(device).requires_grad_() for s in shapes))
    vz = torch.randn(batch, tokens, 2 * E, generator=generator).to(device)
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        expected = reference.mix(vz[:1], weights)
    half = has_bfloat16(device)
    vz = (vz.bfloat16() if half else vz).requires_grad_()

    def both_passes() -> tuple[Tensor, bool]:
        with torch.autocast(device.type, torch.bfloat16 if half else None, enabled=half):
            out = mixer(vz, weights)
        d_vz = torch.autograd.grad(out, [vz, *weights], out)[0]
        return out, bool(d_vz.isfinite().all())  # reading the answer waits for the GPU

    out, finite = both_passes()
    if not (finite and (out[:1] - expected).norm() < 0.05 * expected.norm()):
        raise ArithmeticError("its results are wrong")
    return min(timeit.repeat(both_passes, repeat=10, number=1))
