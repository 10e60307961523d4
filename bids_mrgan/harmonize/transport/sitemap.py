"""One site's way to the reference site."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..parallel import each
from .correlation import identity, mixed, nearest_correlation, to_correlation, to_fisher, unit_diagonal
from .filling import Filling
from .scanner import AVERAGE, Scanner

Strengths = Callable[[list[Tensor]], Tensor]  # correlation matrices -> (scans, mechanisms)


def regress_global(r: Tensor, share: Tensor) -> Tensor:
    """The correlations left after that share of the global signal's variance is regressed out."""
    sums = r.sum(1)
    return unit_diagonal(r - share * torch.outer(sums, sums) / sums.sum().clamp(min=1e-3) + 1e-6 * identity(r))


@dataclass(frozen=True)
class EdgeShift:
    """Fisher z -> offset + scale * z."""

    offset: Tensor
    scale: Tensor


@dataclass(frozen=True)
class SiteMap:
    """The steps that the evidence supports, in the order that they are applied."""

    filling: Filling
    shift: EdgeShift | None = None
    scanner: Scanner | None = None
    global_share: Tensor | None = None
    mixing: Tensor | None = None

    @property
    def acts(self) -> bool:
        return any(step is not None for step in (self.shift, self.scanner, self.global_share, self.mixing))

    def carry(self, r: Tensor, strengths: Tensor = AVERAGE) -> Tensor:
        """Harmonize one complete correlation matrix. The result is a valid one."""
        if self.shift is not None:
            r = to_correlation(self.shift.offset + self.shift.scale * to_fisher(r))
        r = nearest_correlation(r) if self.scanner is None else self.scanner.undo(r, strengths)
        if self.global_share is not None:
            r = regress_global(r, self.global_share)
        return r if self.mixing is None else unit_diagonal(mixed(r, self.mixing))

    def measure(self, fc: np.ndarray, strengths: Strengths | None = None) -> Tensor:
        """Harmonize some scans' Fisher z, with their gaps filled."""
        scans = each(self.filling.complete, fc)
        own = strengths(scans) if strengths else AVERAGE.expand(len(scans), -1)
        return torch.stack(each(lambda i: to_fisher(self.carry(scans[i], own[i])), range(len(scans))))
