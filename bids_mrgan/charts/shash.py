"""The sinh-arcsinh distribution of Jones and Pewsey (2009), which is SHASHo in R's gamlss.

A residual r = (y - centre) / spread has the standard normal score z = sinh(tail * asinh(r) - skew). With skew 0 and
tail 1 it is the normal distribution. A positive skew lengthens the upper tail, and a tail under 1 lengthens both.
"""

import numpy as np

CENTRE, SPREAD, SKEW, TAIL = range(4)  # the order of the parameters; spread and tail are modelled as logarithms
_NODES = np.linspace(-6, 6, 121)  # of z, for expectations: the trapezoid rule is all but exact for a normal weight


def to_z(r: np.ndarray, skew: np.ndarray, tail: np.ndarray) -> np.ndarray:
    return np.sinh(tail * np.arcsinh(r) - skew)


def from_z(z: np.ndarray, skew: np.ndarray, tail: np.ndarray) -> np.ndarray:
    return np.sinh((np.arcsinh(z) + skew) / tail)


def z_slopes(r: np.ndarray, spread: np.ndarray, skew: np.ndarray, tail: np.ndarray) -> np.ndarray:
    """(4, ...): the derivatives of z by the centre, the log spread, the skew and the log tail."""
    angle = tail * np.arcsinh(r)
    bend = np.cosh(angle - skew)
    by_r = bend * tail / np.hypot(1, r)
    return np.stack([-by_r / spread, -by_r * r, -bend, bend * angle])


def log_density(r: np.ndarray, skew: np.ndarray, tail: np.ndarray) -> np.ndarray:
    """Of the residual. That of the value itself is less by the log of the spread."""
    z = to_z(r, skew, tail)
    return np.log(tail * np.hypot(1, z) / np.hypot(1, r)) - (z**2 + np.log(2 * np.pi)) / 2


def scores(r: np.ndarray, skew: np.ndarray, tail: np.ndarray) -> np.ndarray:
    """(4, ...): the derivatives of the value's log density, as for `z_slopes` with a spread of 1."""
    angle, square = tail * np.arcsinh(r), 1 + r * r
    z = np.sinh(angle - skew)
    by_angle = -z * z * z / np.sqrt(1 + z * z)
    by_r = by_angle * tail / np.sqrt(square) - r / square
    return np.stack([-by_r, -by_r * r - 1, -by_angle, 1 + by_angle * angle])


def information(skew: np.ndarray, tail: np.ndarray) -> np.ndarray:
    """(measures, 4, 4): the Fisher information in one value, for a skew and a tail of shape (measures,)."""
    weights = np.exp(-(_NODES**2) / 2)
    own = scores(from_z(_NODES[:, None], skew, tail), skew, tail).transpose(2, 0, 1)
    return (own * (weights / weights.sum())) @ own.mT
