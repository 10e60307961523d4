"""What both age models need from a stack of matrices."""

import numpy as np

from ..harmonize.chunks import Matrices, spans


def mean_matrix(fc: Matrices) -> np.ndarray:
    """The mean of each edge over the scans that have it, and zero if none does."""
    total, count = np.zeros((2, *fc.shape[1:]))
    for rows in spans(fc):
        chunk = fc[rows]
        present = ~np.isnan(chunk)
        total += chunk.sum(0, where=present)
        count += present.sum(0)
    return (total / count.clip(1)).astype(np.float32)


def filled(fc: Matrices, rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Those scans, with the training mean for what is missing."""
    chunk = fc[rows]
    return np.where(np.isnan(chunk), mean, chunk).astype(np.float32, copy=False)
