"""Whether the free residual earns its place on top of the closed form."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..base import Study
from ..chunks import read
from ..transport.summaries import combine
from .material import sample
from .model import Model
from .network import Generator

JUDGED_SCANS = 200
MIN_PEOPLE = 8  # on each side of the comparison
SURE = 3  # standard errors


def _mean_and_variance(values: Tensor, people: np.ndarray) -> tuple[float, float]:
    means = pd.Series(values.numpy()).groupby(people).mean()
    return float(means.mean()), float(means.var() / len(means)) if len(means) >= MIN_PEOPLE else np.inf


def residual_helps(model: Model, generator: Generator, study: Study, held_rows: np.ndarray) -> bool:
    """Whether it clearly lowers the squared error in people whom the networks never saw.

    It gains what it closes of the gap between their site and the held-out people of the reference site, at equal
    covariates, and it is charged for every change that it makes.
    """
    population, rng = model.closed_form.population, np.random.default_rng(0)
    at_reference = study.sites[held_rows] == 0
    reference, others = (sample(held_rows[side], JUDGED_SCANS // 2, rng) for side in (at_reference, ~at_reference))
    if min(len(reference), len(others)) < MIN_PEOPLE:
        return False

    def departures(start: Tensor, rows: np.ndarray) -> Tensor:
        apart = study.covariates[rows] - population.covariates.numpy()
        return start - population.mean - combine(apart, population.slopes)

    costs, people, shift = [], [], torch.zeros_like(population.mean)
    for site in np.unique(study.sites[others]).tolist():
        rows = others[study.sites[others] == site]
        start = model.start(generator, site, fc := read(study.fc, rows))
        residual = model.residual(generator, site, fc, start)
        # Each person is judged on the others' mean residual, so that shrinking them towards the mean gains nothing.
        strangers = study.subjects[rows, None] != study.subjects[rows]
        usual = combine(strangers / strangers.sum(1, keepdims=True).clip(1), residual)
        costs.append((2 * departures(start, rows) * usual + residual.square()).mean((1, 2)))
        people.append(study.subjects[rows])
        shift += residual.sum(0) / len(others)
    there = departures(model.start(generator, 0, read(study.fc, reference)), reference)
    cost, variance = np.add(
        _mean_and_variance(torch.cat(costs), np.concatenate(people)),
        _mean_and_variance((-2 * there * shift).mean((1, 2)), study.subjects[reference]),
    )
    return bool(cost < -SURE * variance**0.5)
