"""Drawing the batches of each kind of training step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .losses import Masked, Paired, Translation

HIDDEN_PARCELS = 0.5  # hides three quarters of the entries
MATCHED_SCANS = 5  # a partner is one of this many nearest in covariates


@dataclass(frozen=True)
class Scans:
    """What the adversarial stage and the pretraining draw from."""

    load: Callable[[np.ndarray], tuple[Tensor, Tensor]]  # places in `sites` -> standardized matrices, and tokens
    sites: np.ndarray
    weights: np.ndarray  # of being drawn, within a site
    covariates: np.ndarray | None  # to match sites on
    corrections: Tensor  # (sites, mechanisms or 0, parcels, parcels)

    def masked(self, rng: np.random.Generator, size: int, share: slice) -> Masked:
        parcels = self.corrections.shape[-1]
        scans = rng.choice(len(self.sites), size, p=self.weights / self.weights.sum())
        visible = rng.random((size, parcels)).argsort(1)[:, : parcels - int(HIDDEN_PARCELS * parcels)]
        # A scan, unlike attention, depends on the order of its tokens.
        return Masked(self.load(scans[share])[0], torch.from_numpy(np.sort(visible[share], 1)))

    def translation(self, rng: np.random.Generator, size: int, share: slice) -> Translation:
        """Sites are drawn evenly, so that chance is the same for all of them."""
        count = len(self.corrections)
        source = rng.integers(count, size=size)
        target = (source + rng.integers(1, count, size)) % count
        scans = np.array([self._draw(rng, site) for site in source])
        if self.covariates is not None:
            # Each scan's target site is then seen at the same age, and development cannot pass for site.
            half = size // 2
            source[half : 2 * half], target[half : 2 * half] = target[:half], source[:half]
            scans[half : 2 * half] = [self._match(rng, *pair) for pair in zip(scans[:half], target, strict=False)]
        codes = torch.from_numpy(source[share])
        return Translation(*self.load(scans[share]), self.corrections[codes], codes, torch.from_numpy(target[share]))

    def _draw(self, rng: np.random.Generator, site: int) -> int:
        weights = self.weights * (self.sites == site)
        return int(rng.choice(len(weights), p=weights / weights.sum()))

    def _match(self, rng: np.random.Generator, scan: int, site: int) -> int:
        assert self.covariates is not None
        there = np.flatnonzero(self.sites == site)
        distances = np.square(self.covariates[there] - self.covariates[scan]).sum(1) + 1e-6 * rng.random(len(there))
        return int(rng.choice(there[distances.argsort()[:MATCHED_SCANS]]))


@dataclass(frozen=True)
class PairBank:
    tokens: Tensor  # (pairs, parcels, features) float16
    strengths: Tensor
    weights: Tensor

    def draw(self, rng: np.random.Generator, size: int, share: slice) -> Paired:
        pairs = torch.from_numpy(rng.integers(len(self.tokens), size=size)[share])
        return Paired(self.tokens[pairs].float(), self.strengths[pairs], self.weights[pairs])
