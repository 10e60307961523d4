"""`Transport`: the order in which each site's steps are fitted, and the harmonizer that applies them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...nn.memory import reusing_memory
from ...stats.edges import release, to_edges, to_matrices, working_array
from ..base import Harmonizer, Scans
from ..storage import Arrays, from_arrays, stored, to_arrays
from ..training import TrainingData
from .components import ComponentMap
from .correlation import (
    Imputation,
    as_matrices,
    bures_map,
    each,
    nearest_correlation,
    negative_mass,
    off_diagonal,
    to_fisher,
    with_diagonal,
)
from .dispersion import Dispersion, PowerModel
from .gaps import Gap, Population, SitePrior, measure, outstanding_edges, supported_shift
from .scanner import AVERAGE, MIN_PARCELS, Neighbourhood, ScannerFit
from .sitemap import STEPS, EdgeShift, SiteMap, global_share

INSPECTED_SCANS = 5  # at each site, to see whether its matrices are valid correlations
INVALID = 0.005  # negative eigenvalues, as a share of the trace, beyond what rounding or an imputed edge gives
RELEASED_EVERY = 64  # scans, so that a large study is not in memory twice
MIXING_RIDGE = 0.02  # short scans leave a site's mean nearly singular in its finest patterns

Strengths = Callable[[Tensor], Tensor]  # a scan's correlation matrix -> the strength of each mechanism in it
Gains = Callable[[Tensor], Tensor]  # a scan's log power in each cell -> further log gains


@dataclass(frozen=True)
class StudyMaps:
    """Every site's map, and the summaries that a site which joins later is fitted against."""

    sites: list[SiteMap] = stored("sites")  # the reference site's first
    population: Population = stored("population")
    invalid_reference: Tensor = stored("invalid_reference")  # whether its matrices are not valid correlations
    mixing_prior: SitePrior | None = stored("mixing_prior", optional=True)
    shift_prior: SitePrior | None = stored("shift_prior", optional=True)
    power: PowerModel | None = stored("power", optional=True)

    def harmonize(
        self, site: int, z: np.ndarray, dof: float, strengths: Strengths | None = None, gains: Gains | None = None
    ) -> Tensor:
        """One scan's Fisher z as the reference site would have measured it, with its missing edges still imputed."""
        steps = self.sites[site]
        r = steps.imputation.complete(z)
        r = steps.up_to_dispersion(r, strengths(r) if strengths else AVERAGE)
        if steps.dispersion is None:
            return to_fisher(r)
        departure = off_diagonal(r) - steps.dispersion.centre
        if self.power is not None and (steps.dispersion.scales or gains):
            rotated, log_gains = self.power.basis.rotate(departure), self.power.log_gains(steps.dispersion, dof)
            if gains:
                log_gains += gains((self.power.basis.cell_means(rotated.square()) + 1e-12).log() + 2 * log_gains)
            departure = self.power.scale(departure, rotated, log_gains)
        result = off_diagonal(steps.dispersion.centre + steps.dispersion.shift + departure)
        return to_fisher(nearest_correlation(with_diagonal(result)))


class Fitting:
    """A fit in progress. Each step is fitted to the scans as the steps before it have left them.

    Parameters
    ----------
    data : TrainingData
    known : StudyMaps, optional
        If given, `data` is one further site, and is compared with these stored summaries.
    template : StudyMaps, optional
        If given, a scanner is tried only at the sites that have one there.
    """

    def __init__(self, data: TrainingData, known: StudyMaps | None = None, template: StudyMaps | None = None) -> None:
        self.data, self.known = data, known
        self.tries_scanner = [
            data.parcels >= MIN_PARCELS and (template is None or template.sites[site].scanner is not None)
            for site in range(data.site_count)
        ]
        self.maps = [SiteMap(own) for own in Imputation.of_sites(data, known.sites[0].imputation if known else None)]
        self.others = range(0 if known else 1, data.site_count)
        self.invalid = each(self._has_invalid_scans, range(data.site_count))
        self.invalid_reference = bool(known.invalid_reference) if known else self.invalid[0]
        release(data.edges)
        self.edges = working_array(data.edges.shape)
        self._update(range(data.site_count), self.complete)

    def complete(self, row: int) -> Tensor:
        """A training scan's correlation matrix as it was measured, with its missing edges imputed."""
        return self.maps[self.data.sites[row]].imputation.complete(to_matrices(self.data.edges[row]))

    def _has_invalid_scans(self, site: int) -> bool:
        rows = np.flatnonzero(self.data.sites == site)[:INSPECTED_SCANS]
        return float(np.median([negative_mass(self.complete(row)) for row in rows])) > INVALID

    def _update(self, sites: Iterable[int], correlations: Callable[[int], Tensor], what: str = "Reading scans") -> None:
        """Replace the scans of `sites`, and measure the study again."""

        def replace_scan(row: int) -> None:
            self.edges[row] = to_edges(correlations(row).numpy())
            if not row % RELEASED_EVERY:
                release(self.data.edges)

        if rows := np.flatnonzero(np.isin(self.data.sites, list(sites))).tolist():
            each(replace_scan, rows, what)
            self.moments = measure(self.edges, self.data, self.known.population if self.known else None)
            release(self.edges)

    def _current(self, row: int) -> Tensor:
        return with_diagonal(as_matrices(self.edges[row]))

    def unchanged(self) -> StudyMaps:
        """Maps that do nothing, with the summaries that a later site needs."""
        return StudyMaps(self.maps, self.moments.population, torch.tensor(self.invalid_reference))

    def fit_mechanisms(self) -> None:
        """Give each site with a clear gap the known mechanism that explains it, if one does."""
        raw, neighbourhood = self.moments.gaps, Neighbourhood.of(self.moments.population)
        scanners: dict[int, ScannerFit] = {}

        def fit(site: int, gap: Gap) -> None:
            if self.invalid_reference or self.invalid[site]:
                self.maps[site] = replace(self.maps[site], edge_shift=EdgeShift.fit(gap))
            elif site in scanners:
                scanners[site].refit(gap)
            elif (share := global_share(gap)) is not None:
                self.maps[site] = replace(self.maps[site], global_share=share)
            elif self.tries_scanner[site] and (trial := ScannerFit(gap, neighbourhood)).explains_gap():
                scanners[site] = trial
            if site in scanners:
                self.maps[site] = replace(self.maps[site], scanner=scanners[site].scanner)

        clear = [site for site in self.others if raw[site].confidence]
        each(lambda site: fit(site, raw[site]), clear, "Fitting sites", "site")
        if not self.known and self.data.terms:
            # A site effect also distorts the age effect, so the targets are estimated again from mapped scans.
            self.undo_mechanisms({})
            found = [site for site in clear if self.maps[site].has_mechanism]
            each(lambda site: fit(site, replace(raw[site], target=self.moments.gaps[site].target)), found)

    def undo_mechanisms(self, strengths: Mapping[int, Strengths]) -> None:
        """Apply the mechanisms, at each scan's own strengths for the sites that have an estimator of them."""

        def undo(row: int) -> Tensor:
            site, r = self.data.sites[row], self.complete(row)
            return self.maps[site].undo_mechanism(r, strengths[site](r) if site in strengths else AVERAGE)

        self._update([site for site in self.others if self.maps[site].has_mechanism], undo, "Undoing mechanisms")

    def fit_remainder(self) -> StudyMaps:
        """Close what the mechanisms have left: the coarse patterns' covariance, the mean, and the variance."""
        data, known, maps = self.data, self.known, self.maps
        unexplained = [site for site in self.others if not maps[site].has_mechanism]
        components = {} if known else ComponentMap.fit(self.edges, data, self.moments, unexplained)
        for site, step in components.items():
            maps[site] = replace(maps[site], components=step)
        self._update(components, lambda row: components[data.sites[row]].apply(self._current(row)), "Matching patterns")

        gaps = self.moments.gaps
        mixing_prior = known.mixing_prior if known else SitePrior.of(gaps)
        for site, mixing in zip(
            self.others, each(lambda site: _mixing(gaps[site], mixing_prior), self.others), strict=True
        ):
            maps[site] = replace(maps[site], mixing=mixing)
        mixed = [site for site in self.others if maps[site].mixing is not None]
        self._update(mixed, lambda row: maps[data.sites[row]].mix(self._current(row)), "Matching means")

        shift_prior = known.shift_prior if known else SitePrior.of(self.moments.gaps)
        shifts = [
            torch.lerp(supported_shift(gap, shift_prior), gap.difference, outstanding_edges(gap))
            for gap in self.moments.gaps
        ]
        if known is None:
            power, last = PowerModel.fit(self.moments, data, shifts)
        elif known.power:
            last = [known.power.fit_site(self.moments, data, shifts[0])]
        else:
            last = [Dispersion(self.moments.gaps[0].mean, shifts[0], torch.zeros(1))]
        for site in self.others:
            if maps[site].scanner:
                # Its scans vary more by the noise that the scanner added. Scaling that down would cost as much signal.
                last[site] = replace(last[site], log_power=torch.zeros_like(last[site].log_power))
            if last[site].scales or last[site].shift.any():
                maps[site] = replace(maps[site], dispersion=last[site])
        self.dispersions = last
        if known:
            return replace(known, sites=[*known.sites, *maps])
        return StudyMaps(
            maps, self.moments.population, torch.tensor(self.invalid_reference), mixing_prior, shift_prior, power
        )


def _mixing(gap: Gap, prior: SitePrior | None) -> Tensor | None:
    """W such that W R W has the mean that the evidence supports; None if that is the mean it has."""
    shift = supported_shift(gap, prior)
    return bures_map(with_diagonal(gap.mean), with_diagonal(gap.mean + shift), MIXING_RIDGE) if shift.any() else None


class Transport(Harmonizer):
    """Carry each site's distribution of matrices to the reference site's, as far as the evidence goes.

    A known mechanism is undone first, if one explains a site's gap. Then the mean is matched by mixing the parcels'
    signals, and the variance by scaling each scan's departure from it. Every output is a valid correlation matrix, the
    reference site's scans pass unchanged, and covariates are used only in fitting.

    Parameters
    ----------
    reference_site : str, optional
        By default the largest site that is not much noisier than the others.
    random_state : int
        Unused: the fit has no randomness.

    Attributes
    ----------
    site_maps_ : dict of SiteMap
        What was learnt about each site, such as `site_maps_["B"].scanner.noise`.
    """

    method, label = "transport", "Transport"
    bytes_per_site_entry = 128

    @property
    def corrections_(self) -> dict[str, list[str]]:
        return {site: steps.steps for site, steps in self.site_maps_.items()}

    @property
    def site_maps_(self) -> dict[str, SiteMap]:
        return dict(zip(self.sites_, self.maps_.sites, strict=True))

    def describe(self) -> str:
        used = [words for step, words in STEPS.items() if any(step in own.steps for own in self.maps_.sites)]
        if not used:
            return "No site differed from the reference site by more than chance, so no correction was made."
        return (
            f"Each site's correlation matrices were transported (mapped) to the reference site's by {'; '.join(used)}. "
            "Every correction was shrunk by empirical Bayes, and every result is a valid correlation matrix."
        )

    @reusing_memory()
    def _fit(self, data: TrainingData) -> None:
        self.maps_ = _fit_maps(self._fitting(data))

    def _fitting(self, data: TrainingData) -> Fitting:
        return Fitting(data, template=self._template.maps_ if self._template else None)

    def _add_site(self, data: TrainingData) -> None:
        self.maps_ = _fit_maps(Fitting(data, self.maps_))

    @reusing_memory()
    def _transform(self, scans: Scans, out: np.ndarray) -> None:
        def write(row: int) -> None:
            site, z = int(scans.sites[row]), scans.fc[row]
            result = self._harmonize(site, z, scans.dof[row])
            out[row] = z if result is None else self.maps_.sites[site].imputation.restore(result, z)

        each(write, range(len(out)))

    def _harmonize(self, site: int, z: np.ndarray, dof: float) -> Tensor | None:
        """None for a scan that passes unchanged."""
        return self.maps_.harmonize(site, z, dof) if site else None

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        return {}, to_arrays(self.maps_)

    def _restore(self, details: dict[str, Any], arrays: Arrays) -> None:
        self.maps_ = from_arrays(StudyMaps, arrays, torch.tensor)
        if (len(self.maps_.sites), len(self.maps_.population.mean)) != (len(self.sites_), self.parcels_):
            raise ValueError("the numbers of sites or parcels differ")


def _fit_maps(fitting: Fitting) -> StudyMaps:
    fitting.fit_mechanisms()
    fitting.undo_mechanisms({})
    return fitting.fit_remainder()
