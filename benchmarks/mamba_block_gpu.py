"""MambaBlock on a GPU, forward and backward in mixed precision, beside a bidirectional block built on mamba-ssm.

The peer is mamba-ssm's fastest path, as Vim uses it: its fused norm, one input projection, and `mamba_inner_fn` in
each direction. It needs mamba-ssm and causal-conv1d. "Eager" is what a training loop sees. "Graph" replays a CUDA
graph, which leaves out the time that Python takes to launch the kernels.
"""

import statistics
import time

import torch
from mamba_ssm.ops.selective_scan_interface import mamba_inner_fn
from mamba_ssm.ops.triton.layer_norm import rms_norm_fn

from bids_mrgan.nn import MambaBlock
from bids_mrgan.nn.backends import scan_backend


class Peer(torch.nn.Module):
    """The same function as `block`, from a copy of its weights in mamba-ssm's layout."""

    def __init__(self, block):
        super().__init__()
        self.norm, self.in_proj, self.out_proj = block.norm, block.in_proj, block.out_proj
        self.ways = torch.nn.ModuleList(
            torch.nn.ParameterList(
                w.detach().contiguous().clone() for w in (conv.T[:, None], bias, select, step.T, *rest)
            )
            for conv, bias, select, step, *rest in zip(*block.weights, strict=True)
        )

    def one_way(self, vz, weights):
        *first, step_bias, A_log, D = weights
        return mamba_inner_fn(vz, *first, self.out_proj.weight, None, -A_log.exp(), D=D, delta_bias=step_bias)

    def forward(self, x):
        normed = rms_norm_fn(x, self.norm.weight, None, eps=1e-5)
        vz = (self.in_proj.weight @ normed.flatten(0, 1).T).unflatten(1, x.shape[:2]).transpose(0, 1)
        both = self.one_way(vz, self.ways[0]) + self.one_way(vz.flip(-1), self.ways[1]).flip(1)
        return torch.add(x, both, alpha=0.5)


def median_milliseconds(step, calls=20, repeats=7):
    times = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start) / calls)
    return statistics.median(times)


def measure(module, x, depth=8):
    """Eager and graph times per block, in a stack."""
    d_out = torch.randn_like(x)

    def step():
        out = x
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            for _ in range(depth):
                out = module(out)
        return torch.autograd.grad(out, [x, *module.parameters()], d_out)

    eager = median_milliseconds(step, calls=5)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return eager / depth, median_milliseconds(graph.replay, calls=5) / depth


def main():
    print(f"{torch.cuda.get_device_name()}, back end {scan_backend(torch.device('cuda'))}; 400 tokens; ms a batch")
    print("width batch | eager: ours mamba-ssm ratio | graph: ours mamba-ssm ratio")
    for width, batch in [(384, 16), (384, 64), (256, 16), (64, 32)]:
        block = MambaBlock(width, depth=8).cuda()
        peer, x = Peer(block), torch.randn(batch, 400, width, device="cuda", requires_grad=True)
        with torch.no_grad():
            torch.testing.assert_close(block(x), peer(x), rtol=0, atol=1e-4)
        pairs = zip(measure(block, x), measure(peer, x), strict=True)
        print(f"{width:5} {batch:5} | " + " | ".join(f"{a:11.2f} {b:9.2f} {b / a:4.1f}x" for a, b in pairs))


if __name__ == "__main__":
    main()
