"""What a scan says, parcel by parcel, about how strongly its scanner acted on it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ...nn.linear import product
from ..transport.correlation import to_correlation, to_fisher
from ..transport.scanner import AVERAGE, MECHANISMS, Scanner
from ..transport.scanner_fit import closeness
from ..transport.shrinkage import NoiseModel
from ..transport.summaries import Population

ROW_PATTERNS = 8
RIDGES = (0.05, 0.3, 1.5, 8.0)
FILTERS = len(RIDGES) + 2
READINGS = ROW_PATTERNS + 5 * FILTERS + len(MECHANISMS)
CONTEXT = 2 * len(MECHANISMS) + FILTERS
FEATURES = READINGS + CONTEXT


def row_basis(population: Population) -> Tensor:
    basis = population.basis[:, :ROW_PATTERNS]
    return torch.nn.functional.pad(basis, (0, ROW_PATTERNS - basis.shape[1])).contiguous()


def effects(scanner: Scanner, population: Population) -> Tensor:
    """(mechanisms, parcels, parcels) the change in a measured Fisher z for each unit of log strength."""
    mean, steps = to_correlation(population.mean), 0.1 * torch.eye(len(MECHANISMS))
    more, less = ([to_fisher(scanner.distort(mean, AVERAGE + sign * step)) for step in steps] for sign in (1, -1))
    return (torch.stack(more) - torch.stack(less)) / 0.2


def _standardized(columns: Tensor) -> Tensor:
    return (columns - columns.mean(0)) / (columns.std(0) + 1e-6)


@dataclass(frozen=True)
class Probe:
    """The patterns that one site's scans are read against."""

    basis: Tensor  # (parcels, ROW_PATTERNS)
    neighbours: Tensor  # (2, parcels, parcels) those of the scanner's blur, and the natural ones
    spreads: Tensor  # (2, parcels) the scanner's artefact, and the global signal
    templates: Tensor  # (mechanisms, parcels, parcels) each effect, weighted against how people differ
    levels: Tensor  # (parcels, mechanisms)

    @classmethod
    def of(cls, scanner: Scanner, population: Population) -> Self:
        neighbours = torch.stack([scanner.blur.abs(), closeness(population.pooled)])
        totals = neighbours.sum(2, keepdim=True)
        noise = NoiseModel.of(population.noise, population.basis)
        white = noise.whiten(effects(scanner, population)) * noise.variance.rsqrt()
        amplitude = scanner.artefact_variance.clamp(min=0).sqrt() * scanner.artefact
        return cls(
            basis=row_basis(population),
            neighbours=neighbours / (totals + 0.2 * totals.mean(1, keepdim=True) + 1e-12),
            spreads=torch.stack([scanner.artefact, torch.ones_like(scanner.artefact)]),
            templates=noise.basis @ (white / (white.norm(dim=(1, 2), keepdim=True) + 1e-20)) @ noise.basis.T,
            levels=torch.stack([scanner.blur.sum(1), scanner.noise.log1p(), amplitude], 1),
        )

    def read(self, r: Tensor) -> Tensor:
        """(parcels, READINGS) for one correlation matrix.

        The matrix is filtered from near its inverse, which shows each parcel's own noise and its neighbours' leak,
        to itself, which shows what all parcels share.
        """
        values, vectors = torch.linalg.eigh(r)
        values = values.clamp(min=0)
        filters = torch.stack([*(1 / (values + ridge) for ridge in RIDGES), values.sqrt(), values**2], 1)
        diagonals = (vectors.square() @ filters).clamp(min=1e-6)
        views = [*product(self.neighbours, vectors), *(self.spreads @ vectors)]
        along = [(vectors * view) @ filters / diagonals for view in views]
        return torch.cat([r @ self.basis, diagonals.log(), *along, (self.templates * r).sum(2).T], 1)


@dataclass(frozen=True)
class Baseline:
    """A site's usual readings, from which the network sees each scan's departure."""

    centre: Tensor  # (parcels, READINGS)
    scale: Tensor  # (READINGS,)
    context: Tensor  # (parcels, CONTEXT) the same for all of the site's scans

    @classmethod
    def of(cls, probe: Probe, readings: Tensor) -> Self:
        variance, centre = torch.var_mean(readings, 0, correction=0)
        usual = centre[:, ROW_PATTERNS : ROW_PATTERNS + FILTERS]
        context = torch.cat([2 * probe.levels, _standardized(probe.levels), _standardized(usual)], 1)
        return cls(centre, variance.mean(0).sqrt() + 1e-6, context)

    def tokens(self, readings: Tensor) -> Tensor:
        departures = ((readings - self.centre) / self.scale).clamp(-8, 8)
        return torch.cat([departures, self.context.expand(len(readings), -1, -1)], -1)
