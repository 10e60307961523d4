"""Scans with known strengths: the first half of a cycle from the reference site through a fitted scanner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...nn.linear import product
from ..parallel import each
from ..transport.correlation import unit_diagonal
from ..transport.scanner import MECHANISMS, Scanner
from .evidence import READINGS, Probe

# SD of each mechanism's log strength. The artefact's is a variance, so it varies twice as much as its amplitude.
SPREADS = torch.tensor([0.3, 0.3, 0.6])
NO_SIGNAL = 1e-4  # an eigenvalue below this is rounding


def to_strengths(standardized: Tensor) -> Tensor:
    return (SPREADS * standardized - SPREADS**2 / 2).exp()


def count_frames(eigenvalues: Tensor) -> float:
    """The independent frames behind a correlation matrix. Beyond the number of parcels they leave no sharp trace."""
    rank = int((eigenvalues > NO_SIGNAL).sum())
    return rank if rank < len(eigenvalues) - 2 else 1.25 * rank


def measure(signals: Tensor, frames: int, scanner: Scanner, strengths: Tensor, rng: np.random.Generator) -> Tensor:
    """The correlations that a scanner gives for `signals`, (parcels, k) with unit rows, over that many frames.

    Noise is drawn as time series. Were it added to the diagonal, its strength could be read off the smallest
    eigenvalue, which no real scan allows.
    """

    def draw(*shape: int) -> Tensor:
        return torch.from_numpy(rng.standard_normal(shape, np.float32)) / frames**0.5

    if frames < signals.shape[1]:
        signals = signals @ torch.linalg.qr(draw(signals.shape[1], frames))[0]
    signals = signals + strengths[0] * product(signals.T, scanner.blur).T
    series = torch.nn.functional.pad(torch.nn.functional.normalize(signals), (0, frames - signals.shape[1]))
    # What the site has less of than the reference site cannot be drawn, only taken away.
    more = Scanner(scanner.blur, scanner.noise.clamp(min=0), scanner.artefact, scanner.artefact_variance.clamp(min=0))
    series += (strengths[1] * more.noise).sqrt()[:, None] * draw(*series.shape)
    series += (strengths[2] * more.artefact_variance).sqrt() * torch.outer(more.artefact, draw(frames))
    covariance = product(series, series.T) + scanner.added(strengths) - more.added(strengths)
    covariance.diagonal().clamp_(min=0.2)
    return unit_diagonal(covariance)


@dataclass(frozen=True)
class Route:
    """A site that reference scans are sent to."""

    scanner: Scanner
    probe: Probe
    length: float  # of its scans, relative to the reference site's

    @property
    def varying(self) -> Tensor:
        """Which mechanisms belong to this site's scans, and so can vary among them."""
        return self.probe.levels.mean(0) > 0


@dataclass(frozen=True)
class Pairs:
    readings: Tensor  # (pairs, parcels, READINGS) float16
    strengths: Tensor  # (pairs, mechanisms) standardized logs
    routes: Tensor  # (pairs,)
    sources: Tensor  # (pairs,) which scan each was made from


def simulate(source: Callable[[int], Tensor], sources: int, routes: Sequence[Route], count: int, seed: int) -> Pairs:
    """About `count` pairs, from the correlation matrices `source(0)` to `source(sources - 1)`."""
    repeats, parcels = -(-count // sources), len(routes[0].scanner.noise)
    numbers = torch.arange(sources * repeats)
    drawn = torch.tensor(np.random.default_rng([seed, sources]).standard_normal((len(numbers), len(MECHANISMS))))
    which = numbers % len(routes)
    drawn = drawn.float() * torch.stack([route.varying for route in routes])[which]
    pairs = Pairs(torch.empty(len(numbers), parcels, READINGS, dtype=torch.float16), drawn, which, numbers // repeats)

    def send(scan: int) -> None:
        rng = np.random.default_rng([seed, sources, scan + 1])
        values, vectors = torch.linalg.eigh(source(scan))
        signals = (vectors * values.clamp(min=0).sqrt())[:, values > NO_SIGNAL]
        for i in range(scan * repeats, (scan + 1) * repeats):
            route = routes[i % len(routes)]
            frames = max(2, round(count_frames(values) * route.length * rng.lognormal(0, 0.08)))
            strengths = torch.where(route.varying, to_strengths(drawn[i]), 1)
            pairs.readings[i] = route.probe.read(measure(signals, frames, route.scanner, strengths, rng))

    each(send, range(sources), "Simulating scanners")
    return pairs
