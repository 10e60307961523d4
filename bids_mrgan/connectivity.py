"""From parcel time series to a Fisher-z matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_LIMIT = 0.999999  # keeps z finite for two identical series


def standardize(series: NDArray[np.floating]) -> NDArray[np.float64]:
    """Give each column of (frames, parcels) zero mean and unit variance. A constant or incomplete one becomes NaN."""
    values = np.where(np.isfinite(series), series, np.nan).astype(np.float64)
    varies = values.max(axis=0) > values.min(axis=0)
    values -= values.mean(axis=0)
    return values / np.where(varies, values.std(axis=0), np.nan)


def fisher_z_matrix(runs: Sequence[NDArray[np.floating]]) -> NDArray[np.float32]:
    """Pearson correlation over the joined frames of `runs`, each (frames, parcels), as Fisher z.

    Each run is standardized alone. A parcel that is missing from any run is NaN in its row and column,
    since edges taken from different frames would not form a correlation matrix. The diagonal is zero.
    """
    joined = np.concatenate([standardize(run) for run in runs])
    correlations = joined.T @ joined / len(joined)
    matrix = np.arctanh(np.clip(correlations, -_LIMIT, _LIMIT)).astype(np.float32)
    np.fill_diagonal(matrix, 0)
    return matrix


def missing_parcels(matrix: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Which parcels of a (parcels, parcels) matrix have no edge at all."""
    return np.isnan(matrix).sum(axis=1) >= len(matrix) - 1
