"""What is kept of each method's matrices after one pass over them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .networks import Networks, edges

Chunks = Iterable[tuple[np.ndarray, np.ndarray]]
"""Row numbers, and those scans' matrices."""


@dataclass(frozen=True)
class Summary:
    network_means: np.ndarray
    """(scans, pairs)."""
    site_means: np.ndarray
    """(sites in sorted order, edges); NaN where no scan of the site has the edge."""


def summarize(chunks: Chunks, sites: np.ndarray, networks: Networks) -> Summary:
    names, codes = np.unique(sites, return_inverse=True)
    parcels = len(networks.codes)
    totals, counts = np.zeros((2, len(names), parcels * (parcels - 1) // 2))
    means = np.full((len(sites), len(networks.pairs)), np.nan, dtype=np.float32)
    for rows, matrices in chunks:
        means[rows] = networks.means(matrices)
        values = edges(matrices)
        present = np.isfinite(values)
        here, place = np.unique(codes[rows], return_inverse=True)
        members = sparse.csr_array((np.ones(len(rows), np.float32), (place, np.arange(len(rows)))))
        totals[here] += members @ np.where(present, values, np.float32(0))
        counts[here] += members @ present
    return Summary(means, (totals / np.where(counts > 0, counts, np.nan)).astype(np.float32))


def mean_of_present(values: np.ndarray) -> np.ndarray:
    """The mean over the first axis, leaving out NaN; NaN, with no warning, where nothing is left."""
    counts = np.isfinite(values).sum(0)
    return np.nansum(values, 0) / np.where(counts > 0, counts, np.nan).astype(values.dtype)
