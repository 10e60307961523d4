"""MambaBlock on a CPU, forward and backward, beside mambapy's VMambaBlock and the block's own two projections."""

import time

import torch
from mambapy.vim import MambaConfig, VMambaBlock
from torch import nn

from bids_mrgan.nn import Linear, MambaBlock
from bids_mrgan.nn.device import autocast, has_bfloat16
from bids_mrgan.nn.memory import reusing_memory

CPU = torch.device("cpu")


def milliseconds(pieces, batch, tokens, repeats=5, bfloat16=False):
    """Best time per sample for a list of (module, input width)."""
    inputs = [torch.randn(batch, tokens, width, requires_grad=True) for _, width in pieces]
    times, gradients = [], None
    for _ in range(repeats + 1):
        start = time.perf_counter()
        with autocast(CPU, on_cpu=bfloat16):
            outputs = [module(x) for (module, _), x in zip(pieces, inputs, strict=True)]
        gradients = gradients or [torch.randn_like(out) for out in outputs]
        torch.autograd.backward(outputs, gradients)
        times.append(time.perf_counter() - start)
    return 1000 * min(times[1:]) / batch


@reusing_memory()  # as in training, and for the peers too
def main():
    print(f"{torch.get_num_threads()} threads; ms a sample; mambapy at the better of batches 1 and 4")
    print("width tokens batch | ours  mambapy ratio | projections ratio | bfloat16 gain")
    for width, tokens, batch in [(384, 400, 8), (256, 400, 8), (64, 400, 16), (32, 200, 16)]:
        block = [(MambaBlock(width), width)]
        peer = [(nn.Sequential(nn.RMSNorm(width), VMambaBlock(MambaConfig(d_model=width, n_layers=1))), width)]
        projections = [(Linear(width, 4 * width, bias=False), width), (Linear(2 * width, width, bias=False), 2 * width)]
        ours, floor = milliseconds(block, batch, tokens), milliseconds(projections, batch, tokens)
        theirs = min(milliseconds(peer, size, tokens, repeats=2) for size in (1, 4))
        gain = f"{ours / milliseconds(block, batch, tokens, bfloat16=True):.2f}x" if has_bfloat16(CPU) else "n/a"
        print(
            f"{width:5} {tokens:6} {batch:5} | {ours:5.2f} {theirs:7.1f} {theirs / ours:4.0f}x | "
            f"{floor:11.2f} {ours / floor:4.1f}x | {gain}"
        )


if __name__ == "__main__":
    main()
