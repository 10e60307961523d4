"""What the networks learn from, for each kind of preset."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ..base import Study
from ..chunks import read
from ..folds import subject_folds
from ..parallel import each
from ..transport.correlation import to_fisher
from ..transport.fitting import ClosedForm
from ..transport.scanner import MECHANISMS
from ..transport.sitemap import SiteMap
from ..transport.summaries import Population
from .batches import PairBank, Scans
from .evidence import Baseline, Probe, effects, row_basis
from .pairs import SPREADS, Pairs, Route, count_frames, simulate
from .presets import Preset
from .units import Units

FOLDS = 5  # one is held out
CACHED_SCANS = 256  # carried by the closed form and kept for the adversarial stage
SITE_SCANS = 200  # enough to know a site's usual readings
SOURCE_SCANS = 1000
PAIRS_PER_SOURCE = 30
PAIRS_PER_EPOCH = 500
COUNTED_SCANS = 36  # enough to know their usual length


def sample(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))


def _complete(study: Study, steps: SiteMap, row: int) -> Tensor:
    return steps.filling.complete(read(study.fc, np.array([row]))[0])


def _readings(study: Study, steps: SiteMap, probe: Probe, rows: np.ndarray) -> Tensor:
    return torch.stack(each(lambda row: probe.read(_complete(study, steps, row)), rows))


def usual_frames(study: Study, site: int, steps: SiteMap) -> float:
    rows = sample(np.flatnonzero(study.sites == site), COUNTED_SCANS, np.random.default_rng(0))
    return float(np.median(each(lambda row: count_frames(torch.linalg.eigvalsh(_complete(study, steps, row))), rows)))


@dataclass(frozen=True)
class ScannerSite:
    """A site with a fitted scanner: its real scans as the network sees them, and pairs to check the network on."""

    route: Route
    baseline: Baseline
    tokens: Tensor  # float16
    people: int
    held_tokens: Tensor = field(default_factory=lambda: torch.empty(0))
    held_strengths: Tensor = field(default_factory=lambda: torch.empty(0, len(MECHANISMS)))


def read_site(study: Study, site: int, steps: SiteMap, population: Population, frames: float, seed: int) -> ScannerSite:
    """`frames` is the usual length of the reference site's scans."""
    assert steps.scanner is not None
    probe = Probe.of(steps.scanner, population)
    rows = sample(np.flatnonzero(study.sites == site), SITE_SCANS, np.random.default_rng([seed, site]))
    readings = _readings(study, steps, probe, rows)
    baseline = Baseline.of(probe, readings)
    route = Route(steps.scanner, probe, usual_frames(study, site, steps) / frames)
    return ScannerSite(route, baseline, baseline.tokens(readings).half(), len(np.unique(study.subjects[rows])))


def pair_tokens(pairs: Pairs, number: int, route: Route) -> Tensor:
    """One route's pairs, as departures from their own usual readings."""
    readings = pairs.readings[pairs.routes == number].float()
    return Baseline.of(route.probe, readings).tokens(readings).half()


@dataclass(frozen=True)
class Material:
    units: Units
    scans: Scans
    held_rows: np.ndarray  # scans of people whom the networks never see
    pairs: PairBank | None = None
    sites: dict[int, ScannerSite] = field(default_factory=dict)


def _rms(matrices: Tensor) -> Tensor:
    return matrices.square().mean().sqrt().clamp(min=1e-6)


def raw_material(study: Study, closed_form: ClosedForm) -> Material:
    """As published: every scan as it was measured, with no regard to age or to who was scanned."""

    def scans(rows: np.ndarray) -> Tensor:
        return torch.stack([to_fisher(_complete(study, closed_form.maps[study.sites[row]], row)) for row in rows])

    mean = closed_form.population.pooled
    units = Units(mean, _rms(scans(sample(np.arange(len(study.sites)), SITE_SCANS, np.random.default_rng(0))) - mean))

    def load(rows: np.ndarray) -> tuple[Tensor, Tensor]:
        matrices = units.standardize(scans(rows))
        return matrices, matrices

    none = torch.empty(len(closed_form.maps), 0, *units.mean.shape)
    return Material(units, Scans(load, study.sites, np.ones(len(study.sites)), None, none), np.empty(0, int))


def _paired(
    study: Study, closed_form: ClosedForm, sites: dict[int, ScannerSite], held: np.ndarray, preset: Preset, seed: int
) -> tuple[PairBank, dict[int, ScannerSite]]:
    rows = np.flatnonzero(study.sites == 0)
    count = min(preset.pairs, PAIRS_PER_EPOCH * preset.epochs, PAIRS_PER_SOURCE * len(rows))
    count = max(count, 30 * len(sites))
    rows = sample(rows, min(SOURCE_SCANS, count // 3), np.random.default_rng(seed))
    routes = [site.route for site in sites.values()]
    pairs = simulate(lambda i: _complete(study, closed_form.maps[0], rows[i]), len(rows), routes, count, seed)
    taught, checked = [], {}
    for number, (code, site) in enumerate(sites.items()):
        tokens, mine = pair_tokens(pairs, number, site.route), pairs.routes == number
        strengths, unseen = pairs.strengths[mine], torch.tensor(held[rows])[pairs.sources[mine]]
        changes = effects(site.route.scanner, closed_form.population).norm(dim=(1, 2))
        sizes = (changes * SPREADS * site.route.varying).square()
        weights = (sizes / sizes.sum().clamp(min=1e-12)).expand(len(tokens), -1)
        taught.append((tokens[~unseen], strengths[~unseen], weights[~unseen]))
        checked[code] = replace(site, held_tokens=tokens[unseen], held_strengths=strengths[unseen])
    return PairBank(*map(torch.cat, zip(*taught, strict=True))), checked


def _held_out(study: Study, rng: np.random.Generator) -> np.ndarray:
    held = subject_folds(study.sites, study.subjects, FOLDS, rng) == 0
    # A site of one or two people cannot spare any.
    stranded = np.bincount(study.sites, ~held)[study.sites] == 0
    return held & ~np.isin(study.subjects, study.subjects[stranded])


def carried_material(study: Study, closed_form: ClosedForm, frames: float, preset: Preset, seed: int) -> Material:
    """A sample of scans after the closed form, and pairs for the sites that have a fitted scanner."""
    population, maps, rng = closed_form.population, closed_form.maps, np.random.default_rng(seed)
    units, held = Units(population.pooled, _rms(population.noise), row_basis(population)), _held_out(study, rng)
    scanned = [site for site, steps in enumerate(maps) if steps.scanner is not None and preset.pairs]
    sites = {site: read_site(study, site, maps[site], population, frames, seed) for site in scanned}
    bank = None
    if sites:
        bank, sites = _paired(study, closed_form, sites, held, preset, seed)

    rows, matrices, tokens = [], [], []
    corrections = torch.zeros(len(maps), len(MECHANISMS) * bool(sites), *units.mean.shape)
    for site, steps in enumerate(maps):
        most = max(8, min(CACHED_SCANS, preset.epochs * (preset.epoch_scans or CACHED_SCANS)) // len(maps))
        rows.append(sample(np.flatnonzero((study.sites == site) & ~held), most, rng))
        matrices.append(units.standardize(steps.measure(read(study.fc, rows[-1]))))
        if scanner := sites.get(site):
            tokens.append(scanner.baseline.tokens(_readings(study, steps, scanner.route.probe, rows[-1])))
            corrections[site] = -effects(scanner.route.scanner, population) * SPREADS[:, None, None] / units.scale
        else:
            tokens.append(units.tokens(matrices[-1]))
    cached, cache = np.concatenate(rows), (torch.cat(matrices), torch.cat(tokens))
    weights = 1 / np.bincount(study.subjects[cached])[study.subjects[cached]]
    covariates = study.covariates[cached] / study.covariates.std(0)
    scans = Scans(lambda i: (cache[0][i], cache[1][i]), study.sites[cached], weights, covariates, corrections)
    return Material(units, scans, np.flatnonzero(held), bank, sites)
