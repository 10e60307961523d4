"""The last step of a site's map: the mixing of signals that closes whatever gap is left beyond chance."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .correlation import bures_map, to_correlation
from .leftovers import outstanding_edges, overall_change
from .shrinkage import NoiseModel, usual_variance
from .summaries import Gap, Population, SiteSummary

MANY_SITES = 6


@dataclass(frozen=True)
class SitePrior:
    """What a study of many sites says about any one of them."""

    centre: Tensor  # the average gap of the other sites
    trusted_centre: Tensor  # the part of it that is not sampling noise
    variance: Tensor  # of the sites around the centre, between spatial patterns


def learn_prior(sites: Sequence[SiteSummary], population: Population) -> SitePrior | None:
    """From every site but the reference. With only a few, each is judged against no effect at all."""
    if 1 + len(sites) < MANY_SITES:
        return None
    differences, noises = [], []
    for site in sites:
        gap = population.gap(site)
        differences.append(gap.difference)
        noises.append(NoiseModel.of(gap.own_noise, population.basis))
    subjects = torch.tensor([float(site.subjects) for site in sites])
    centre = torch.tensordot(subjects / subjects.sum(), torch.stack(differences), 1)
    variance = usual_variance([difference - centre for difference in differences], noises)
    noise = NoiseModel.of(gap.reference_noise * (1 + population.subjects / subjects.sum()).sqrt(), population.basis)
    return SitePrior(centre, noise.confidence(centre) * noise.denoise(centre), variance)


def fit_mixing(gap: Gap, population: Population, prior: SitePrior | None) -> Tensor | None:
    """W such that W @ r @ W, rescaled, has the mean that the evidence supports; None if that is the mean it has."""
    basis, difference, noise = population.basis, gap.difference, gap.noise
    if prior is None:
        shift = NoiseModel.of(noise, basis).shrink(difference)
    else:
        own = NoiseModel.of(gap.own_noise, basis).shrink(difference - prior.centre, prior.variance)
        shift = prior.trusted_centre + own
    shift = torch.lerp(shift, difference, outstanding_edges(difference, noise, basis))
    shift += overall_change(difference - shift, difference, noise, population.pooled)
    return bures_map(to_correlation(gap.mean), to_correlation(gap.mean + shift)) if shift.any() else None
