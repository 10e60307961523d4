"""Simulated multi-site studies whose right answer is known, for benchmarks/accuracy.py and the tests.

A site effect takes one scan's standardized series, (frames, parcels), and gives what the site would have measured.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

NETWORKS = 7
AGES = {"A": (0.0, 6.0), "B": (0.0, 4.0), "C": (2.0, 6.0)}


class Brain:
    """Parcels on a sphere, in networks that grow stronger with age."""

    def __init__(self, parcels, rng):
        height = np.linspace(1, -1, parcels)
        turn, radius = np.pi * (3 - 5**0.5) * np.arange(parcels), np.sqrt(1 - height**2)
        self.places = np.column_stack([radius * np.cos(turn), radius * np.sin(turn), height])
        self.steps = cdist(self.places, self.places) / (4 * np.pi / parcels) ** 0.5  # in parcel widths
        self.local = np.exp(-(self.steps**2))
        self.local /= np.linalg.norm(self.local, axis=1, keepdims=True)
        hubs = rng.choice(parcels, 2 * NETWORKS, replace=False)
        self.members = np.eye(NETWORKS)[self.steps[:, hubs].argmin(1) % NETWORKS]
        self.growth = self.members * rng.uniform(0.1, 0.7, NETWORKS)

    def person(self, rng):
        return self.members * rng.normal(0.55, 0.12, NETWORKS) + 0.15 * self.local @ rng.normal(size=self.members.shape)

    def series(self, loadings, age, frames, rng):
        loadings = loadings + self.growth * age / (age + 0.8)
        x = rng.normal(size=(frames, NETWORKS)) @ loadings.T + rng.uniform(0.25, 0.6) * rng.normal(size=(frames, 1))
        x += rng.normal(size=x.shape) @ (0.7 * self.local + 0.3 * np.eye(len(loadings))).T
        return (x - x.mean(0)) / x.std(0)

    def gradient(self, rng):
        """From 0 at one pole to 1 at the other."""
        return (1 + self.places @ self.places[rng.integers(len(self.places))]) / 2


def none(brain, rng):
    return lambda x, age, strength, noise: x


def dropout(brain, rng):
    """One region loses most of its signal, to a depth that differs between scans, and thermal noise takes over."""
    region = np.exp(-(((1 - brain.gradient(rng)) / 0.2) ** 2))
    return lambda x, age, strength, noise: x * np.exp(-1.3 * strength * region) + 0.3 * noise.normal(size=x.shape)


def short(brain, rng):
    """A quarter of the frames, through a coil that is noisier on one side."""
    level = 0.3 + 0.7 * brain.gradient(rng)

    def measure(x, age, strength, noise):
        frames = x[noise.choice(len(x), len(x) // 4, replace=False)]
        return frames + strength**0.5 * level * noise.normal(size=frames.shape)

    return measure


def ageing(brain, rng):
    """A point spread of fixed size, and a shared artefact, that both count for more in a smaller head."""
    leak = np.exp(-2.2 * brain.steps) * (brain.steps > 0) * rng.uniform(0.8, 1.2)
    uptake = 0.2 + 0.5 * brain.gradient(rng)

    def measure(x, age, strength, noise):
        size = 0.4 + 1.5 / (1 + age)
        return x + size * x @ leak + size * uptake * noise.normal(size=(len(x), 1))

    return measure


def global_regression(brain, rng):
    """The site regressed out the global signal, which the reference site kept."""

    def measure(x, age, strength, noise):
        mean = x.mean(1, keepdims=True)
        return x - mean @ np.linalg.lstsq(mean, x)[0]

    return measure


EFFECTS = {effect.__name__: effect for effect in (none, dropout, short, ageing, global_regression)}


def fisher_z(series):
    return np.arctanh(np.corrcoef(series.T) * (1 - np.eye(series.shape[1]))).astype(np.float32)


@dataclass(frozen=True)
class Study:
    table: pd.DataFrame  # subject, site, age, sex, patient, train
    truth: np.ndarray  # as site A, the reference, would have measured the scans
    fc: np.ndarray
    again: np.ndarray  # measured once more, with the same strengths and fresh noise

    def fit(self, model, covariates=("age", "sex"), rows=None):
        rows = self.table.train.to_numpy() if rows is None else rows
        table = self.table[rows]
        return model.fit(self.fc[rows], table.site, table[list(covariates)], table.subject)

    def error(self, model, site=None):
        """Distance from the right answer that repeats between two measurements, in held-out people, over the raw's.

        With no site effect, it is over the spread between scans.
        """
        rows = (~self.table.train & (self.table.site != "A" if site is None else self.table.site == site)).to_numpy()
        table, truth, raw = self.table[rows], self.truth[rows], (self.fc[rows], self.again[rows])
        out = [model.transform(fc, table.site, table) for fc in raw]
        left, damage = (max(np.mean((a - truth) * (b - truth), dtype=float), 0) ** 0.5 for a, b in (out, raw))
        return left / (damage or (truth - truth.mean(0)).std())


def simulate(effect, seed=0, people=(100, 60, 40), parcels=100, frames=300, visits=1, patients=(0, 0, 0), illness=0.0):
    """Three sites with unequal ages. `patients` is each site's share of them; `illness` weakens their first network."""
    rng = np.random.default_rng(seed)
    brain, rows, scans = Brain(parcels, rng), [], []
    for (site, ages), count, share in zip(AGES.items(), people, patients, strict=True):
        measure = (none if site == "A" else EFFECTS[effect])(brain, rng)
        for person in range(count):
            patient, sex, loadings = rng.random() < share, rng.choice(["F", "M"]), brain.person(rng)
            loadings[:, 0] -= illness * patient * brain.members[:, 0]
            for age in rng.uniform(*ages, visits):
                x, strength = brain.series(loadings, age, frames, rng), rng.uniform(0.55, 1.45)
                scans.append([fisher_z(y) for y in (x, measure(x, age, strength, rng), measure(x, age, strength, rng))])
                rows.append((f"{site}{person}", site, age, sex, patient, person % 10 < 7))
    table = pd.DataFrame(rows, columns=["subject", "site", "age", "sex", "patient", "train"])
    return Study(table, *(np.stack(part) for part in zip(*scans, strict=True)))
