"""How a scanner distorts parcel signals, relative to the reference site's, and the way back.

Three mechanisms: blur between neighbouring parcels, noise of each parcel's own, and an artefact that all parcels
share. Each is negative where the reference site has more of it. Each has a strength, 1 for the site's average scan.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...nn.linear import product
from .correlation import identity, mixed, nearest_correlation, scaled, unit_diagonal

MECHANISMS = ("blur", "noise", "artefact")
AVERAGE = torch.ones(len(MECHANISMS))
MAX_SHARPENING = 2.0
MIN_VARIANCE = 0.2


@dataclass(frozen=True)
class Scanner:
    blur: Tensor  # (parcels, parcels) how much of each neighbour leaks in; symmetric
    noise: Tensor  # (parcels,) variance added, as a share of the signal's
    artefact: Tensor  # (parcels,) how much of the shared artefact each parcel takes up
    artefact_variance: Tensor  # scalar

    def added(self, strengths: Tensor) -> Tensor:
        """The covariance of the noise and the artefact."""
        shared = self.artefact_variance * torch.outer(self.artefact, self.artefact)
        return strengths[1] * self.noise.diag() + strengths[2] * shared

    def distort(self, r: Tensor, strengths: Tensor = AVERAGE) -> Tensor:
        """The correlations that this scanner would measure on average."""
        return self.response(r, strengths)[0]

    def response(self, r: Tensor, strengths: Tensor) -> tuple[Tensor, Tensor]:
        """Those correlations, and the matrix that the signals are multiplied by on their way into them."""
        mixing, added = identity(r) + strengths[0] * self.blur, self.added(strengths)
        blurred = mixed(r, mixing)
        weakening = (1 + added.diagonal()).clamp(min=MIN_VARIANCE).rsqrt()
        factors = weakening * blurred.diagonal().clamp(min=1e-6).rsqrt()
        return scaled(blurred, factors) + scaled(added, weakening), factors[:, None] * mixing

    def undo(self, r: Tensor, strengths: Tensor = AVERAGE) -> Tensor:
        """A valid correlation matrix that `distort` takes to about `r`."""
        added = self.added(strengths)
        r = scaled(r, (1 + added.diagonal()).clamp(min=MIN_VARIANCE).sqrt()) - added
        r = nearest_correlation(r.fill_diagonal_(1))
        # Blur raised each parcel's variance by what it shares with its neighbours; correlation hid that.
        r = scaled(r, (1 + strengths[0] * (self.blur * r).sum(1)).clamp(min=MIN_VARIANCE))
        values, vectors = self._blur_modes
        unmixing = product(vectors / (1 + strengths[0] * values).clamp(min=1 / MAX_SHARPENING), vectors.T)
        return unit_diagonal(mixed(r, unmixing))

    @cached_property
    def _blur_modes(self) -> tuple[Tensor, Tensor]:
        return tuple(torch.linalg.eigh(self.blur))

    def weakened(self, share: float) -> "Scanner":
        return Scanner(self.blur * share, self.noise * share, self.artefact, self.artefact_variance * share)
