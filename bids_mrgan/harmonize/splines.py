"""Smooth curves of age."""

import numpy as np


def natural_spline(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Columns of a natural cubic spline, without the intercept: shape (len(x), len(knots) - 1).

    `knots` are distinct and ascending. Beyond the outer two, every column is a straight line.
    """
    knots = np.asarray(knots, float)
    x, knots = ((np.asarray(values, float) - knots[0]) / (knots[-1] - knots[0]) for values in (x, knots))
    cubes = (x[:, None] - knots).clip(0) ** 3
    ramps = (cubes[:, :-1] - cubes[:, -1:]) / (1 - knots[:-1])
    return np.column_stack([x, ramps[:, :-1] - ramps[:, -1:]])
