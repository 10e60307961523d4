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


def centred(values: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Less the training mean, and zero where missing."""
    difference = np.subtract(values, mean, dtype=np.float32)
    difference[np.isnan(difference)] = 0
    return difference
