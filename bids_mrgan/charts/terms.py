"""What a chart depends on, how that becomes columns of numbers, and which scans it has nothing to say about."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..stats.design import GESTATION, MIN_SITE_PARTICIPANTS, log_age, natural_spline
from ..wording import listed
from .shash import CENTRE, SKEW, SPREAD, TAIL

FRAMES = "effective_frames"
_MOST_KNOTS, _PARTICIPANTS_A_KNOT = 9, 6  # the penalty sets the smoothness, so the knots need only be enough
_AGE_STEP = 0.01  # in `log_age`. Limits and knots are rounded to it, so that none is a participant's own age
FREE = 100.0  # a prior SD that leaves a coefficient to the data alone


class Layout(NamedTuple):
    """For each coefficient: its `parameter` of the distribution, its `column`, and the `block` that it shares a prior
    variance with. `guess` is that prior's SD before the data are seen. The centre is in residual SDs."""

    parameter: np.ndarray
    column: np.ndarray
    block: np.ndarray
    guess: np.ndarray


@dataclass(frozen=True)
class Terms:
    """The terms of a chart.

    Attributes
    ----------
    ages : list of float
        The youngest and oldest corrected age that it covers, in years.
    knots : list of float
        Of `log_age`.
    shares : dict
        For each categorical covariate, each level's share of the scans.
    numbers : dict
        For each numeric covariate, its median and SD.
    frames : list of float
        The least, the median and the most effective frames; empty if they are unknown.
    """

    ages: list[float]
    knots: list[float]
    shares: dict[str, dict[str, float]]
    numbers: dict[str, list[float]]
    frames: list[float]

    @classmethod
    def of(cls, scans: pd.DataFrame, covariates: Sequence[str]) -> Self:
        """The terms that these scans support. A level that too few participants have is left out."""
        steps = np.unique(log_age(scans["age"])) / _AGE_STEP
        low, high = np.floor(steps[0] - 1e-6), np.ceil(steps[-1] + 1e-6)
        count = min(_MOST_KNOTS, len(steps), scans["cluster"].nunique() // _PARTICIPANTS_A_KNOT)
        knots = np.unique([low, *np.quantile(steps, np.linspace(0, 1, count)[1:-1]).round(), high])
        shares, numbers = {}, {}
        for name in covariates:
            values = scans[name].dropna()
            if not pd.api.types.is_float_dtype(values):
                common = values[scans["cluster"].groupby(values).transform("nunique") >= MIN_SITE_PARTICIPANTS]
                shares[name] = {str(k): v for k, v in common.value_counts(normalize=True).sort_index().items()}
            elif values.nunique() > 1:
                numbers[name] = [float(values.median()), float(values.std())]
        frames = scans[FRAMES].dropna()
        return cls(
            (np.exp(np.array([low, high]) * _AGE_STEP) - GESTATION).tolist(),
            (knots * _AGE_STEP).tolist(),
            {name: levels for name, levels in shares.items() if levels},
            numbers,
            frames.quantile([0.05, 0.5, 0.95]).round().tolist() if len(frames) else [],
        )

    def reasons(self, scans: pd.DataFrame) -> pd.Series:
        """Why each scan cannot be placed, or "" if it can."""
        (low, high), found = self.ages, np.full(len(scans), "", object)
        for name in self.numbers:
            found[scans[name].isna()] = f"It has no {name}, which the chart depends on."
        for name, levels in self.shares.items():
            odd = scans[name].notna() & ~scans[name].isin(list(levels))
            found[odd] = [
                f"Its {name} is {own!r}, and the chart has only {listed(levels)}." for own in scans[name][odd]
            ]
        outside = ~scans["age"].between(low, high)
        found[outside] = [
            f"Its corrected age, {age:.3g} years, is outside the chart's ages of {low:.3g} to {high:.3g} years."
            for age in scans["age"][outside]
        ]
        found[scans["age"].isna()] = "It has no age."
        return pd.Series(found, scans.index, dtype=object)

    def columns(self, scans: pd.DataFrame) -> np.ndarray:
        """(scans, columns): a constant, a line and bends in age, the covariates and their products with that line,
        and the log of the scan's length. A missing level or length counts as the average."""
        ages = log_age(scans["age"])
        line, blocks = self._line(ages), [np.ones(len(scans))]
        blocks += [line, np.column_stack([blocks[0], natural_spline(ages, self.knots)]) @ self._bends]
        for name, levels in self.shares.items():
            own = scans[name].to_numpy(object)[:, None] == np.array(list(levels), object)
            centred = np.where(own.any(1, keepdims=True), own - np.array(list(levels.values())), 0)
            blocks += [centred[:, 1:], centred[:, 1:] * line[:, None]]
        for name, (median, sd) in self.numbers.items():
            standard = (scans[name].to_numpy(float) - median) / sd
            blocks += [standard, standard * line]
        least, usual, most = self.frames or (1, 1, 1)
        # The fitted term is not carried beyond the lengths that were seen. There, only theory applies.
        return np.column_stack(
            [*blocks, np.nan_to_num(np.log(usual / scans[FRAMES].to_numpy(float).clip(least, most)))]
        )

    def shortness(self, scans: pd.DataFrame) -> np.ndarray:
        """(scans,): each scan's sampling variance over that of a scan of the usual length."""
        return np.nan_to_num((self.frames[1] if self.frames else np.nan) / scans[FRAMES].to_numpy(float), nan=1)

    @cached_property
    def layout(self) -> Layout:
        """Each line below is one group of `columns`: its width, and the guess for each parameter that it bears on."""
        groups = [
            (1, {CENTRE: FREE, SPREAD: FREE, SKEW: 0.2, TAIL: 0.1}),
            (1, {CENTRE: 0.5, SPREAD: 0.1, SKEW: 0.05}),
            (self._bends.shape[1], {CENTRE: 0.2, SPREAD: 0.05}),
        ]
        for width in (*(len(levels) - 1 for levels in self.shares.values()), *[1] * len(self.numbers)):
            groups += [(width, {CENTRE: 0.3, SPREAD: 0.1}), (width, {CENTRE: 0.1})]
        groups.append((1, {SPREAD: 0.1}))
        starts = np.cumsum([0, *(width for width, _ in groups)])
        rows = [
            (parameter, column, 4 * place + parameter, guess)
            for place, (_, guesses) in enumerate(groups)
            for parameter, guess in guesses.items()
            for column in range(starts[place], starts[place + 1])
        ]
        return Layout(*map(np.array, zip(*rows, strict=True)))

    def _line(self, log_ages: np.ndarray) -> np.ndarray:
        """With a mean of 0 and an SD of 1 over the chart's ages."""
        return 12**0.5 * ((log_ages - self.knots[0]) / (self.knots[-1] - self.knots[0]) - 0.5)

    @cached_property
    def _bends(self) -> np.ndarray:
        """Takes a constant and the spline's basis to curves that hold no straight line, and whose summed squared
        coefficients are in proportion to the integral of the squared second derivative, as in a smoothing spline."""
        grid = np.linspace(self.knots[0], self.knots[-1], 201)
        basis = np.column_stack([np.ones(len(grid)), natural_spline(grid, self.knots)])
        if len(self.knots) == 2:
            return np.empty((2, 0))
        bends = np.vstack([-np.linalg.lstsq(basis[:, :2], basis[:, 2:])[0], np.eye(len(self.knots) - 2)])
        rough = np.linalg.qr(np.diff(basis @ bends, 2, axis=0), "r")
        bends = bends @ np.linalg.inv(rough * np.sign(rough.diagonal())[:, None])
        return bends / np.sqrt(np.square(basis @ bends).sum(1).mean())
