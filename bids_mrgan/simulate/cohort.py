"""Simulated children, whose networks mature with age, seen through four unlike scanners."""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .phantom import NETWORKS, PARCELS_PER_NETWORK, phantom

FRAMES, REPETITION_TIME = 200, 1.5


@dataclass(frozen=True)
class Site:
    """Its share of the children, the ages in months at which they come, and what its scanner does to the signal."""

    name: str
    share: float
    months: tuple[float, float]
    visits: int
    blur: float = 0.0
    noise: float = 0.0
    artefact: float = 0.0


SITES = (
    Site("Alder", 0.37, (0.5, 60), 3),
    Site("Birch", 0.25, (0.5, 30), 3, blur=0.45, artefact=0.25),
    Site("Cedar", 0.20, (12, 60), 2, noise=0.9, artefact=0.3),
    Site("Dogwood", 0.18, (24, 66), 2, blur=0.2, artefact=0.6),
)
# Coupling at birth, its gain with age, and the years that the gain takes: the senses first, association last.
_GROWTH = np.array(
    [(0.5, 0.6, 0.4), (0.3, 0.65, 1.0), (0.7, 0.35, 0.3), (0.4, 0.45, 1.5), (0.25, 0.6, 2.5), (0.25, 0.75, 1.2)]
)


def simulate_cohort(children: int, seed: int = 0) -> pd.DataFrame:
    """A row for each visit: participant_id, session_id, site, age_months, sex and state."""
    rng, rows = np.random.default_rng(seed), []
    homes = np.searchsorted(np.cumsum([site.share for site in SITES]), (np.arange(children) + 0.5) / children)
    for child, home in enumerate(homes, 1):
        site, sex = SITES[home], "FM"[child % 2]
        # More visits early on, and at least one in each of a few spans of age.
        spans = np.sort(rng.choice(site.visits + 1, rng.integers(site.visits - 1, site.visits + 1), replace=False))
        low, high = np.sqrt(site.months)
        ages = (low + (high - low) * (spans + rng.random(len(spans))) / (site.visits + 1)) ** 2
        for visit, months in enumerate(ages.round(1), 1):
            state = "awake" if months > rng.uniform(30, 54) else "asleep"
            rows.append((f"sub-{child:03d}", f"ses-{visit}", site.name, months, sex, state))
    return pd.DataFrame(rows, columns=["participant_id", "session_id", "site", "age_months", "sex", "state"])


def generator(*names: str) -> np.random.Generator:
    """Random numbers that depend on these names alone."""
    return np.random.default_rng([zlib.crc32(name.encode()) for name in names])


def simulate_series(participant: str, session: str, site: str, months: float) -> np.ndarray:
    """One visit's (frames, parcels), as its site's scanner measures it, free of motion."""
    child, visit = generator(participant), generator(participant, session)
    start, gain, years = _GROWTH.T
    coupling = (start + gain * (1 - np.exp(-months / 12 / years))) * child.normal(1, 0.07, len(NETWORKS))
    loadings = np.repeat(np.diag(coupling), PARCELS_PER_NETWORK, axis=1)
    loadings += child.normal(0, 0.13, loadings.shape)  # the child's own pattern, the same at every visit
    signal = visit.normal(size=(FRAMES, len(NETWORKS))) @ loadings + visit.normal(size=(FRAMES, loadings.shape[1]))
    return _measure(signal, next(known for known in SITES if known.name == site), visit)


def _measure(signal: np.ndarray, site: Site, rng: np.random.Generator) -> np.ndarray:
    places = phantom().table[list("xyz")].to_numpy()
    nearby = np.exp(-np.square(places[:, None] - places).sum(-1) / (2 * 20.0**2))
    blur, noise, artefact = np.array([site.blur, site.noise, site.artefact]) * rng.uniform(0.75, 1.25, 3)
    pattern = np.sin(places @ generator(site.name).normal(0, 0.03, 3))
    measured = (1 - blur) * signal + blur * signal @ (nearby / nearby.sum(0))
    return measured + noise * rng.normal(size=signal.shape) + artefact * rng.normal(size=(FRAMES, 1)) * pattern


def simulate_motion(participant: str, session: str, state: str) -> np.ndarray:
    """(frames, 6): translations in mm, then rotations in radians. A few visits are too restless to use."""
    rng = generator(participant, session, "motion")
    restless = 0.8 if rng.random() < 0.04 else rng.uniform(0, 0.12 if state == "awake" else 0.05)
    jerks = (rng.random((FRAMES, 1)) < restless) * rng.normal(0, 0.15, (FRAMES, 6))
    return np.cumsum(rng.normal(0, rng.uniform(0.008, 0.02), (FRAMES, 6)) + jerks, axis=0) / [1, 1, 1, 50, 50, 50]
