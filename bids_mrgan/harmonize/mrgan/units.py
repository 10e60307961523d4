"""The units in which the networks see a matrix."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .evidence import FEATURES, ROW_PATTERNS


@dataclass(frozen=True)
class Units:
    """One mean matrix and one scale for the whole study: never a scan's or a site's own."""

    mean: Tensor
    scale: Tensor
    basis: Tensor | None = None  # (parcels, ROW_PATTERNS); a narrow encoder reads rows along these patterns

    @property
    def features(self) -> int:
        return len(self.mean) if self.basis is None else FEATURES

    def standardize(self, z: Tensor) -> Tensor:
        return (z - self.mean) / self.scale

    def tokens(self, standardized: Tensor) -> Tensor:
        """The encoder's input for scans that come with no evidence of a scanner."""
        if self.basis is None:
            return standardized
        rows = standardized @ self.basis.to(standardized.device) * (ROW_PATTERNS / len(self.mean)) ** 0.5
        return torch.nn.functional.pad(rows, (0, FEATURES - ROW_PATTERNS))
