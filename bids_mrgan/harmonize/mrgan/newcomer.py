"""Checking the frozen network on a site that joins later, when the reference site's scans are no longer at hand."""

from dataclasses import replace

import torch
from torch import Tensor

from ..base import Study
from ..transport.correlation import nearest_correlation, to_correlation
from ..transport.sitemap import SiteMap
from .material import ScannerSite, pair_tokens, read_site
from .model import Model
from .pairs import simulate

PAIRS = 192


def read_newcomer(study: Study, draft: SiteMap, model: Model, seed: int) -> ScannerSite:
    """Its pairs are made from imaginary people: the stored mean, plus or minus the stored draws of noise."""
    population = model.closed_form.population
    site = read_site(study, 0, draft, population, float(model.frames), seed)
    draws = torch.cat([population.reference_noise, -population.reference_noise])

    def person(i: int) -> Tensor:
        return nearest_correlation(to_correlation(population.mean + draws[i]))

    pairs = simulate(person, len(draws), [site.route], PAIRS, seed)
    return replace(site, held_tokens=pair_tokens(pairs, 0, site.route), held_strengths=pairs.strengths)
