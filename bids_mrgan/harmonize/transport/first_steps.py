"""Choosing the mechanism behind a site's gap, and fitting it."""

import numpy as np
from torch import Tensor

from ..base import Study
from ..chunks import read
from .correlation import negative_mass, off_diagonal
from .filling import Filling
from .scanner import Scanner
from .scanner_fit import closeness, fit_scanner
from .shrinkage import NoiseModel
from .sitemap import EdgeShift, SiteMap
from .summaries import Gap, Population, SiteSummary

INSPECTED_SCANS = 7
INVALID = 0.005  # negative mass beyond what rounding or a filled edge gives
NO_GLOBAL_SIGNAL = 0.03  # the mean correlation that is left where the global signal has been regressed out
COARSE_PATTERNS = 5
MIN_SCANNER_PARCELS = (
    20  # with fewer, a network passes for blur between neighbours, and undoing that costs its age effect
)
# Mean squares in units of the sampling noise's. The fit takes up some noise, so a gap near it must be fully explained.
CLEAR_GAP, EXPLAINED = 3, 1.2
LARGE_GAP, LARGE_WHITENED_GAP = 15, 4


def has_invalid_scans(study: Study, site: int, filling: Filling) -> bool:
    rows = np.flatnonzero(study.sites == site)[:INSPECTED_SCANS]
    return float(np.median([negative_mass(filling.complete(z)) for z in read(study.fc, rows)])) > INVALID


def _fine_spread(draws: Tensor, basis: Tensor) -> Tensor:
    """Log size of people's differences, leaving out the few coarse patterns whose share a sample misjudges."""
    fine = basis[:, min(COARSE_PATTERNS, len(basis) // 4) :]
    return (fine.T @ draws @ fine).square().mean().add(1e-12).log() / 2


def _edge_shift(site: SiteSummary, population: Population, shift: Tensor) -> EdgeShift:
    if site.subjects < 3:
        return EdgeShift(shift, shift.new_ones(shift.shape))
    chance = 1 / (site.subjects - 1) + 1 / max(float(population.subjects) - 1, 1)
    pattern = off_diagonal((population.variance / site.variance(population.slopes)).log() / 2)
    pattern -= pattern.mean()
    pattern *= (1 - chance / 2 / pattern.var()).clamp(min=0)
    level = _fine_spread(population.reference_noise, population.basis)
    level -= _fine_spread(site.noise(population.slopes), population.basis)
    scale = (level / (1 + chance) + pattern).exp()
    return EdgeShift(off_diagonal(shift + site.mean * (1 - scale)), scale)


def _global_share(gap: Gap) -> Tensor | None:
    """How much to regress out where the reference site has lost its global signal and this site has not."""
    level, target = (off_diagonal(r).mean().clamp(min=0) for r in gap.correlations())
    if target > NO_GLOBAL_SIGNAL or level < 3 * target + NO_GLOBAL_SIGNAL:
        return None
    return (1 - target / level) / (1 - target)


def _scanner(gap: Gap, noise: NoiseModel, population: Population, draft: Scanner | None) -> Scanner | None:
    if len(gap.mean) < MIN_SCANNER_PARCELS:
        return None
    mean, target = gap.correlations()
    chance = (gap.noise * (1 - mean**2)).square().mean()
    size = (target - mean).square().mean() / chance
    whitened = noise.whiten(gap.difference).square().mean()
    if max(size, whitened) < CLEAR_GAP:
        return None
    scanner = fit_scanner(gap, population.basis, closeness(population.pooled), draft)
    left = (scanner.distort(target) - mean).square().mean() / chance
    large = size > LARGE_GAP or whitened > LARGE_WHITENED_GAP
    return scanner if left < EXPLAINED or (large and left < size / 2) else None


def first_steps(
    filling: Filling, raw: SiteSummary, population: Population, invalid: bool, draft: Scanner | None = None
) -> SiteMap:
    """A site's map, short of its mixing. `invalid`: its matrices, or the reference's, are not valid correlations."""
    gap = population.gap(raw)
    noise = NoiseModel.of(gap.noise, population.basis)
    if not (confidence := noise.confidence(gap.difference)):
        return SiteMap(filling)
    if invalid:
        # Nothing done to signals can give such matrices, so the effect is on the edges themselves.
        return SiteMap(filling, shift=_edge_shift(raw, population, noise.shrink(gap.difference)))
    if (share := _global_share(gap)) is not None:
        return SiteMap(filling, global_share=share)
    scanner = _scanner(gap, noise, population, draft)
    return SiteMap(filling, scanner=scanner and scanner.weakened(confidence))
