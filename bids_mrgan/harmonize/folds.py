"""Splits that keep each person's visits together."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def subject_folds(sites: ArrayLike, subjects: ArrayLike, k: int, rng: np.random.Generator) -> np.ndarray:
    """Give each scan a fold in 0..k-1, dealing each site's subjects evenly.

    Someone scanned at several sites is dealt with the first of them, so no one is in two folds.
    """
    people = pd.factorize(np.asarray(subjects))[0]
    home = pd.factorize(np.asarray(sites))[0][np.unique(people, return_index=True)[1]]
    folds = np.empty(len(home), int)
    folds[np.lexsort((rng.random(len(home)), home))] = np.arange(len(home)) % k
    return folds[people]
