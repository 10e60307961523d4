"""Compile every launch of a training step and of inference to machine code, with no GPU, and print their names."""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from bids_mrgan.nn import MambaBlock
from bids_mrgan.nn.gpu.mixer import mix


def compile_only(kernel, grid):
    def launch(*arguments, **options):
        if kernel.run(*arguments, grid=grid, warmup=True, **options).asm["cubin"]:
            print(kernel.__name__)

    return launch


if __name__ == "__main__":
    capability, width, dtype = int(sys.argv[1]), int(sys.argv[2]), getattr(torch, sys.argv[3])
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda _: 0)
    )
    triton.JITFunction.__getitem__ = compile_only
    vz, weights = torch.zeros(1, 5, 4 * width, dtype=dtype), MambaBlock(width).weights
    mix(vz, weights).sum().backward()
    with torch.no_grad():
        mix(vz, weights)
