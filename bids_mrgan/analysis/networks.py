"""Mean connectivity within and between networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ..atlas.parcels import UNASSIGNED

WHOLE_BRAIN = "WholeBrain"
_FEATURED = ("VisCent", "SomMotA", "DorsAttnA")


@dataclass(frozen=True)
class Networks:
    """The networks of an atlas. Pairs run along the upper triangle."""

    names: tuple[str, ...]
    codes: np.ndarray
    """Each parcel's place in `names`."""

    @classmethod
    def of(cls, labels: Sequence[str]) -> "Networks":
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

    def means(self, matrices: np.ndarray) -> np.ndarray:
        """(scans, parcels, parcels) to (scans, pairs), without the diagonal and missing edges; NaN if none is left."""
        members = np.eye(len(self.names), dtype=np.float32)[self.codes]
        present = np.isfinite(matrices) & ~np.eye(len(self.codes), dtype=bool)
        totals = members.T @ np.where(present, matrices, np.float32(0)) @ members
        counts = members.T @ present.astype(np.float32) @ members
        rows, columns = np.triu_indices(len(self.names))
        return (totals / np.where(counts > 0, counts, np.nan))[:, rows, columns]

    def edge_means(self, values: np.ndarray) -> np.ndarray:
        """(edges,) to (pairs,), leaving out NaN."""
        rows, columns = np.triu_indices(len(self.codes), 1)
        known = np.isfinite(values)
        pair = self.pair_grid[self.codes[rows], self.codes[columns]][known]
        counts = np.bincount(pair, minlength=len(self.pairs))
        return np.bincount(pair, values[known], len(self.pairs)) / np.where(counts > 0, counts, np.nan)


def edges(matrices: np.ndarray) -> np.ndarray:
    """(..., parcels, parcels) to (..., edges), the upper triangle."""
    size = matrices.shape[-1]
    rows, columns = np.triu_indices(size, 1)
    return np.take(matrices.reshape(*matrices.shape[:-2], -1), rows * size + columns, axis=-1)
