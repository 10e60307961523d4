"""Mean absolute errors, with intervals that respect repeat visits."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit


def mean_with_interval(values: np.ndarray, subjects: np.ndarray) -> tuple[float, float, float]:
    """The mean over scans, and its 95% interval from a jackknife over subjects."""
    people = pd.factorize(subjects)[0]
    without = (values.sum() - np.bincount(people, values)) / (len(values) - np.bincount(people))
    margin = stdtrit(len(without) - 1, 0.975) * np.sqrt((len(without) - 1) * without.var())
    return values.mean(), values.mean() - margin, values.mean() + margin


def score(predictions: dict[str, np.ndarray], ages: np.ndarray, subjects: np.ndarray) -> pd.DataFrame:
    """A row for each method: its error, and how much lower that is than the error of `raw` on the same scans."""
    errors = {method: np.abs(predicted - ages) for method, predicted in predictions.items()}
    rows = [
        (method, *mean_with_interval(own, subjects), *mean_with_interval(errors["raw"] - own, subjects))
        for method, own in errors.items()
    ]
    table = pd.DataFrame(
        rows, columns=["method", "mae_days", "mae_lower", "mae_upper", "gain_days", "gain_lower", "gain_upper"]
    )
    return table.assign(mae_lower=table["mae_lower"].clip(lower=0))
