"""The order in which a study's maps are fitted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from ...progress import progress
from ..base import Study
from ..parallel import each
from .filling import survey
from .first_steps import first_steps, has_invalid_scans
from .mixing import SitePrior, fit_mixing, learn_prior
from .sitemap import SiteMap, Strengths
from .summaries import Population, SiteSummary, pool, summarize


def _summary(study: Study, site: int, steps: SiteMap, seed: int, strengths: Strengths | None = None) -> SiteSummary:
    """Of a site's scans once they have been through its first steps."""
    return summarize(study, site, partial(replace(steps, mixing=None).measure, strengths=strengths), seed)


@dataclass(frozen=True)
class ClosedForm:
    """Every site's map, and the summaries that a later site is fitted against."""

    population: Population
    maps: list[SiteMap]  # the reference site's first
    invalid_reference: Tensor  # whether its matrices are not valid correlations
    prior: SitePrior | None = None

    @classmethod
    def fit(cls, study: Study, seed: int, *, idle: bool = False) -> Self:
        """Everything but the mixings, which `with_mixings` adds. With `idle`, the maps only fill gaps."""
        seen = survey(study)
        sites = range(len(seen.sums))
        fillings = [seen.filling(site, seen.pooled, seen.constant) for site in sites]
        invalid = [has_invalid_scans(study, site, fillings[site]) for site in sites]
        raw = [summarize(study, site, fillings[site].measure, seed) for site in progress(sites, "Reading", unit="site")]

        def maps(population: Population, drafts: dict[int, SiteMap]) -> dict[int, SiteMap]:
            def fit(site: int) -> SiteMap:
                return first_steps(
                    fillings[site], raw[site], population, invalid[0] or invalid[site], drafts[site].scanner
                )

            return dict(zip(drafts, each(fit, drafts, "Fitting site effects", "site"), strict=True))

        plain = {site: SiteMap(fillings[site]) for site in sites}
        first = maps(pool(raw), {} if idle else {site: plain[site] for site in sites[1:]})
        # A site effect also distorts the age effect, so that is estimated again from scans that have been mapped.
        drafts = {site: steps for site, steps in first.items() if steps.acts}
        mapped = {
            site: _summary(study, site, drafts[site], seed)
            for site in progress(drafts, "Separating site from age", unit="site")
        }
        population = pool([mapped.get(site, raw[site]) for site in sites])
        return cls(population, list((plain | maps(population, drafts)).values()), torch.tensor(invalid[0]))

    def with_mixings(self, study: Study, seed: int, strengths: Mapping[int, Strengths]) -> Self:
        others = progress(range(1, len(self.maps)), "Closing the gaps", unit="site")
        sites = [_summary(study, site, self.maps[site], seed, strengths.get(site)) for site in others]
        whole = replace(self, prior=learn_prior(sites, self.population))
        return replace(whole, maps=[self.maps[0], *map(whole._mixed, self.maps[1:], sites)])

    def draft_site(self, study: Study, seed: int) -> SiteMap:
        """The first steps of a site that joins later."""
        filling = survey(study).filling(0, self.population.pooled.numpy(), self.maps[0].filling.constant)
        invalid = bool(self.invalid_reference) or has_invalid_scans(study, 0, filling)
        fit = partial(first_steps, filling, summarize(study, 0, filling.measure, seed), self.population, invalid)
        draft = fit()
        return draft if draft.scanner is None else fit(draft.scanner)

    def with_site(self, study: Study, draft: SiteMap, seed: int, strengths: Strengths | None = None) -> Self:
        return replace(self, maps=[*self.maps, self._mixed(draft, _summary(study, 0, draft, seed, strengths))])

    def check(self, sites: int, parcels: int) -> None:
        if (len(self.maps), len(self.population.mean)) != (sites, parcels):
            raise ValueError("the numbers of sites or parcels differ")

    def _mixed(self, steps: SiteMap, site: SiteSummary) -> SiteMap:
        return replace(steps, mixing=fit_mixing(self.population.gap(site), self.population, self.prior))
