"""Mean connectivity within and between networks, and by site."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from scipy import sparse

from ..atlas.parcels import UNASSIGNED, Parcels
from ..charts.noise import sampling_variance
from ..cohort.matrices import Chunks
from ..stats.edges import to_edges

WHOLE_BRAIN = "WholeBrain"
STRENGTH, SEGREGATION = "strength", "segregation"
_LEAST_COVERAGE = 0.5  # of a measure's edges: a mean over fewer is no longer the measure that a chart describes
_FEATURED = ("VisCent", "SomMotA", "DorsAttnA")


@dataclass(frozen=True)
class Networks:
    """The networks of an atlas. Pairs run along the upper triangle."""

    names: tuple[str, ...]
    codes: np.ndarray
    """Each parcel's place in `names`."""

    @classmethod
    def of(cls, labels: Sequence[str]) -> Networks:
        """From each parcel's network. The atlas's order is kept if it lists them together, in each hemisphere."""
        names = tuple(dict.fromkeys(labels))
        if len(list(groupby(labels))) > 2 * len(names):
            names = tuple(sorted(names, key=lambda name: (name == UNASSIGNED, name)))
        return cls(names, np.array([names.index(label) for label in labels]))

    @property
    def pairs(self) -> list[str]:
        if self.names == (WHOLE_BRAIN,):
            return [WHOLE_BRAIN]
        return [f"{self.names[a]}-{self.names[b]}" for a, b in zip(*np.triu_indices(len(self.names)), strict=True)]

    @property
    def pair_grid(self) -> np.ndarray:
        """(networks, networks): the place in `pairs` of each pair, in either order."""
        grid = np.zeros((len(self.names),) * 2, dtype=int)
        upper = np.triu_indices(len(self.names))
        grid[upper] = grid.T[upper] = np.arange(len(upper[0]))
        return grid

    @property
    def featured(self) -> list[int]:
        """The pairs shown first: within the paper's three networks, or else within the largest ones."""
        largest = np.argsort(-np.bincount(self.codes), kind="stable")[:3].tolist()
        chosen = [self.names.index(name) for name in _FEATURED if name in self.names] or largest
        return [int(self.pair_grid[network, network]) for network in chosen]

    @property
    def measures(self) -> list[str]:
        """What a growth chart has: the pairs, the mean of all edges, and the mean within networks less that between."""
        return [*self.pairs, STRENGTH, *[SEGREGATION] * (len(self.names) > 1)]

    @property
    def shown_on_charts(self) -> list[int]:
        """The measures that are drawn: strength, segregation and two featured pairs, or else the whole brain."""
        overall = range(len(self.pairs), len(self.measures))
        return [*overall, *self.featured[:2]] if len(self.names) > 1 else [overall[0]]

    def label(self, measure: int) -> str:
        """One of `measures`, in words."""
        if measure >= len(self.pairs):
            return ("Overall strength", "Segregation")[measure - len(self.pairs)]
        first, second = (self.names[place] for place in np.argwhere(self.pair_grid == measure)[0])
        return "Whole brain" if len(self.names) == 1 else first if first == second else f"{first} to {second}"

    @cached_property
    def edge_counts(self) -> np.ndarray:
        """(pairs,). A network of one parcel has no edge within it."""
        return self.sums(np.ones((1, len(self.codes), len(self.codes)), np.float32))[1][0]

    def sums(self, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(scans, parcels, parcels) to (scans, pairs) twice: the sum of the edges that are present, and their count."""
        members = np.eye(len(self.names), dtype=np.float32)[self.codes]
        present = np.isfinite(matrices) & ~np.eye(len(self.codes), dtype=bool)
        totals = members.T @ np.where(present, matrices, np.float32(0)) @ members
        counts = members.T @ present.astype(np.float32) @ members
        rows, columns = np.triu_indices(len(self.names))
        times = np.float32(1) + (rows == columns)
        return totals[:, rows, columns] / times, counts[:, rows, columns] / times

    def means(self, matrices: np.ndarray) -> np.ndarray:
        """(scans, parcels, parcels) to (scans, pairs), without the diagonal and missing edges; NaN if none is left."""
        return _mean(*self.sums(matrices))

    def charted(self, totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """(scans, measures), from `sums`. A measure that lacks over half of its edges is NaN."""
        inside = np.isin(range(len(self.pairs)), self.pair_grid.diagonal())
        sets = np.vstack([np.eye(len(inside)), np.ones(len(inside)), inside, ~inside]).T
        means = _mean(totals @ sets, (counts @ sets) * (counts @ sets >= _LEAST_COVERAGE * self.edge_counts @ sets))
        found = np.column_stack([means[:, :-2], means[:, -2] - means[:, -1]])
        return found[:, : len(self.measures)].astype(np.float32)

    def sampling_variances(self, typical: np.ndarray) -> np.ndarray:
        """(measures,): each one's noise in one frame, where every edge has its pair's value in `typical`."""
        places = self.pair_grid[self.codes][:, self.codes]
        counts, off_diagonal = np.tile(self.edge_counts, (len(self.pairs), 1)), 1 - np.eye(len(places))
        one_edge = np.nan_to_num(self.charted(np.eye(len(self.pairs)), counts))  # the measures are linear
        return np.array([sampling_variance(typical[places], own[places] * off_diagonal / 2) for own in one_edge.T])

    def edge_means(self, values: np.ndarray) -> np.ndarray:
        """(edges,) to (pairs,), leaving out NaN."""
        rows, columns = np.triu_indices(len(self.codes), 1)
        known = np.isfinite(values)
        pair = self.pair_grid[self.codes[rows], self.codes[columns]][known]
        counts = np.bincount(pair, minlength=len(self.pairs))
        return np.bincount(pair, values[known], len(self.pairs)) / np.where(counts > 0, counts, np.nan)


def networks_of(parcels: Parcels) -> Networks:
    """An atlas without networks has one, the whole brain."""
    return Networks.of(parcels.networks or [WHOLE_BRAIN] * len(parcels))


@dataclass(frozen=True)
class Summary:
    """What is kept of one method's matrices after a pass over them."""

    network_means: np.ndarray
    """(scans, pairs)."""
    site_means: np.ndarray
    """(sites in sorted order, edges); NaN where no scan of the site has the edge."""
    charted: np.ndarray
    """(scans, measures)."""


def summarize(chunks: Chunks, sites: np.ndarray, networks: Networks) -> Summary:
    """Average each scan by network pair, and each site by edge. `sites` has a label for every row of `chunks`."""
    names, codes = np.unique(sites, return_inverse=True)
    parcels = len(networks.codes)
    totals, counts = np.zeros((2, len(names), parcels * (parcels - 1) // 2))
    sums = np.zeros((2, len(sites), len(networks.pairs)), np.float32)
    for rows, matrices in chunks:
        sums[:, rows] = networks.sums(matrices)
        values = to_edges(matrices)
        present = np.isfinite(values)
        here, place = np.unique(codes[rows], return_inverse=True)
        members = sparse.csr_array((np.ones(len(rows), np.float32), (place, np.arange(len(rows)))))
        totals[here] += members @ np.where(present, values, np.float32(0))
        counts[here] += members @ present
    return Summary(_mean(*sums), _mean(totals, counts).astype(np.float32), networks.charted(*sums))


def _mean(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return totals / np.where(counts > 0, counts, np.nan)


def mean_of_present(values: np.ndarray) -> np.ndarray:
    """The mean over the first axis, leaving out NaN; NaN, with no warning, where nothing is left."""
    counts = np.isfinite(values).sum(0)
    return np.nansum(values, 0) / np.where(counts > 0, counts, np.nan).astype(values.dtype)
