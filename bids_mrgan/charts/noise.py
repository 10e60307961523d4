"""How much of a mean of edges is the sampling noise of a finite scan."""

import numpy as np


def sampling_variance(mean_z: np.ndarray, weights: np.ndarray) -> float:
    """The variance of sum(weights * z) between scans of one person, times their effective frames.

    By the delta method for normal signals it is 2 tr((G R)^2), where R is the correlation matrix and G the gradient of
    the sum by the covariance matrix. For one edge it is 1, Fisher's own result.

    Parameters
    ----------
    mean_z : ndarray of shape (parcels, parcels)
        A typical matrix of Fisher z. NaN counts as 0.
    weights : ndarray of shape (parcels, parcels)
        Symmetric, with a zero diagonal.
    """
    used = np.flatnonzero(weights.any(0))
    r = np.tanh(np.nan_to_num(mean_z[np.ix_(used, used)].astype(float)))
    np.fill_diagonal(r, 0)
    slopes = weights[np.ix_(used, used)] / (1 - r**2)
    product = (slopes - np.diag((slopes * r).sum(1))) @ (r + np.eye(len(r)))
    return float(2 * (product * product.T).sum())
