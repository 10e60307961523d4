"""How far each site's mean matrix lies from the reference site's, at equal age and covariates."""

import numpy as np

from .regression import residuals, span

_SHUFFLES = 200
_SURE = 0.99  # every site is looked at


def site_gaps(people: np.ndarray, biology: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each site's RMS gap over the edges, less what sampling adds, and the gap that chance exceeds once in a hundred.

    `people` is (people, edges), and `sites` has a column of zeros and ones for each site but the reference.
    """
    design, apart = span(biology, sites), residuals(sites, span(biology))
    contrasts = np.linalg.pinv(apart)
    # Each person's own residual stands for their noise, since some sites are noisier than others.
    weights = contrasts**2 / np.maximum(1 - np.square(design).sum(1), 1e-6)

    def squares(products: np.ndarray) -> np.ndarray:
        through = products @ design
        noise = products.diagonal() + ((design @ (design.T @ through) - 2 * through) * design).sum(1)
        return (((contrasts @ products) * contrasts).sum(1) - weights @ noise) / people.shape[1]

    products = (people @ people.T).astype(float)
    left = residuals(residuals(products, design).T, design) * len(people) / (len(people) - design.shape[1])
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(len(people)), (_SHUFFLES, 1)), axis=1)
    chance = np.quantile([squares(left[np.ix_(order, order)]) for order in orders], _SURE, axis=0)
    return np.sqrt(squares(products).clip(0)), np.sqrt(chance.clip(0))
