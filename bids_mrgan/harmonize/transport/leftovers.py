"""Parts of a gap that are clear, but that shrinkage between spatial patterns would leave half closed.

An effect on a few edges, or a slight one on all, is spread over many patterns, in each of which it looks like noise.
"""

import torch
from torch import Tensor

from .correlation import off_diagonal

COARSE_SHARE = 20  # people differ mostly along the coarsest twentieth of the patterns
SIZES = torch.tensor([2, 2.5, 3, 3.5, 4, 5, 6]) / 0.6745  # normal SDs, in units of the median size
SURE = 3  # standard errors


def outstanding_edges(difference: Tensor, noise: Tensor, basis: Tensor) -> Tensor:
    """The probability that each edge's difference is real, judged by how many of its size the `noise` draws have."""
    coarse = basis[:, : max(1, len(basis) // COARSE_SHARE)]
    fine = torch.cat([difference[None], noise])
    fine -= coarse @ (coarse.T @ fine)
    fine = off_diagonal(fine - fine @ coarse @ coarse.T)
    level = fine[1:].square().mean((0, 1)).clamp(min=1e-20) ** 0.25
    sizes = fine.abs() / torch.outer(level, level)
    classes = torch.bucketize(sizes / sizes.flatten(1).median(1).values[:, None, None].clamp(min=1e-12), SIZES)
    seen, drawn = (torch.bincount(part.ravel(), minlength=len(SIZES) + 1) for part in (classes[0], classes[1:]))
    by_chance = drawn / len(noise)
    # Half as many again, and four SDs of a count in which every edge stands twice.
    real = (1 - (1.5 * by_chance + 4 * (2 * by_chance + 2).sqrt()) / seen.clamp(min=1)).clamp(min=0)
    real[0] = 0
    shares = real[classes[0]]
    return (shares + shares.T) / 2


def overall_change(left: Tensor, difference: Tensor, noise: Tensor, pooled: Tensor) -> Tensor:
    """What is `left` of a change in the level and the contrast of all edges, as far as the `difference` shows one."""
    shapes = off_diagonal(torch.stack([torch.ones_like(pooled), pooled]))
    axes = torch.linalg.qr(shapes.flatten(1).T)[0]
    chance = (noise.flatten(1) @ axes).square().mean(0)
    kept = (1 - SURE**2 * chance / (difference.ravel() @ axes).square().clamp(min=1e-20)).clamp(min=0)
    return off_diagonal((axes @ (kept * (left.ravel() @ axes))).reshape(left.shape))
