"""Fitting a scanner's distortion to the gap between its site's mean matrix and the reference's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Self

import torch
from torch import Tensor

from .correlation import identity, mixed, off_diagonal, to_correlation, unit_diagonal
from .scanner import AVERAGE, MIN_VARIANCE, Scanner
from .shrinkage import NoiseModel
from .summaries import Gap

NEIGHBOURS = 45
CLOSE_NEIGHBOURS = 8
USUAL_LEAK = 0.05  # prior mean of the blur between parcels that lie side by side
NOISE_SPREAD = 0.3  # prior SD over parcels of log(1 + noise)
ARTEFACT_SPREAD = 0.7  # prior SD over parcels of the artefact's uptake
# Allowing for none of the target's own noise overstates blur and noise; allowing for all of it understated them.
TARGET_NOISE_SHARE = 0.6
# Units in which each kind of parameter changes the loss about equally: levels, leaks, and the two patterns.
STEPS = (0.03, 0.05, 0.1, 0.3)
TRIAL_ITERATIONS, ITERATIONS = 20, 70
CLEAR_ARTEFACT = 0.02
CLOSE_CALL = 1.03  # a trial within this factor of the best one's loss may still win

Parameters = list[Tensor]


def closeness(mean: Tensor) -> Tensor:
    """Which parcels lie side by side, judged by partial correlation: about 1 if they do, 0 if they are far apart."""
    values, vectors = torch.linalg.eigh(to_correlation(mean))
    partial_r = -off_diagonal(unit_diagonal((vectors / (values.clamp(min=0) + 1)) @ vectors.T))
    ranks = (partial_r - identity(mean)).argsort(dim=1, descending=True, stable=True).argsort(1)
    ranks = torch.minimum(ranks, ranks.T)
    unit = partial_r[ranks < min(CLOSE_NEIGHBOURS, len(mean) / 10)].mean().clamp(min=1e-3)
    return off_diagonal((partial_r / unit).clamp(min=0.05) * (ranks < min(NEIGHBOURS, len(mean) / 4)))


@dataclass(frozen=True)
class _Problem:
    mean: Tensor  # correlations, since that is where the mechanisms are linear
    target: Tensor
    basis: Tensor
    own_variance: Tensor
    target_variance: Tensor
    pairs: tuple[Tensor, ...]
    usual_leaks: Tensor
    doubts_artefact: bool = True

    @classmethod
    def of(cls, gap: Gap, basis: Tensor, close: Tensor) -> Self:
        mean, target = gap.correlations()
        own = NoiseModel.of(gap.own_noise * (1 - mean**2), basis).variance
        shared = NoiseModel.of(gap.reference_noise * (1 - target**2), basis).variance * TARGET_NOISE_SHARE
        pairs = close.triu(1).nonzero(as_tuple=True)
        return cls(mean, target, basis, own, shared, pairs, USUAL_LEAK * close[pairs])

    def start(self, artefact_sign: int) -> Parameters:
        flat = torch.zeros(len(self.mean))
        return [torch.tensor([0.0, 0.1 * artefact_sign]), (0.2 * self.usual_leaks).sqrt(), flat, flat]

    def parameters(self, scanner: Scanner) -> tuple[int, Parameters]:
        """The inverse of `scanner`, except that a leak of zero, which could never grow, is made a small one."""
        noise, leaks = scanner.noise.log1p(), (scanner.blur[self.pairs].abs() + 0.02 * self.usual_leaks).sqrt()
        levels = torch.stack([noise.mean(), scanner.artefact_variance])
        return 1 if scanner.blur.sum() >= 0 else -1, [levels, leaks, noise - noise.mean(), scanner.artefact - 1]

    def scanner(self, blur_sign: int, values: Parameters) -> Scanner:
        # All leaks share a sign. Otherwise blur along the mean's own neighbour structure trades off against noise.
        (noise, artefact), leaks, noise_pattern, artefact_pattern = values
        upper = torch.zeros_like(self.mean).index_put(self.pairs, blur_sign * leaks.square())
        return Scanner(upper + upper.T, (noise + noise_pattern).expm1(), 1 + artefact_pattern, artefact)

    def loss(self, blur_sign: int, values: Parameters) -> Tensor:
        """Negative log posterior. Distortion damps the target's noise, which must not count as a better fit."""
        scanner = self.scanner(blur_sign, values)
        predicted, filtering = scanner.response(self.target, AVERAGE)
        passed = mixed(filtering, self.basis.T).square()
        variance = self.own_variance + mixed(self.target_variance, passed)
        misfit = (mixed(predicted - self.mean, self.basis.T).square() / variance).sum() / 4
        patterns = (values[2] / NOISE_SPREAD).square().sum() + (values[3] / ARTEFACT_SPREAD).square().sum()
        freedom = self._artefact_freedom(scanner, variance.detach()) if self.doubts_artefact else 0
        return misfit + (values[1].square() / self.usual_leaks).sum() + (patterns + freedom) / 2

    def _artefact_freedom(self, scanner: Scanner, variance: Tensor) -> Tensor:
        """Occam's factor. Without it an artefact appears from nothing, so that its pattern can fit noise."""
        weakening = 1 / (1 + scanner.noise.detach()).clamp(min=MIN_VARIANCE)
        along = (self.basis.T @ (scanner.artefact * weakening.sqrt())).square()
        precision = self.basis.square() @ (variance.reciprocal() @ along) * weakening
        return ((scanner.artefact_variance * ARTEFACT_SPREAD).square() * precision).log1p().sum()


def _minimize(loss: Callable[[Parameters], Tensor], start: Parameters, iterations: int) -> Parameters:
    free = [(value / step).requires_grad_() for value, step in zip(start, STEPS, strict=True)]
    optimizer = torch.optim.LBFGS(free, max_iter=iterations, history_size=20, line_search_fn="strong_wolfe")

    def values() -> Parameters:
        return [value * step for value, step in zip(free, STEPS, strict=True)]

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        (value := loss(values())).backward()
        return value.detach()

    optimizer.step(evaluate)
    return [value.detach() for value in values()]


def fit_scanner(gap: Gap, basis: Tensor, close: Tensor, draft: Scanner | None = None) -> Scanner:
    """The most probable scanner that takes the reference's mean matrix to the site's.

    Either site may have more blur, and either more artefact. The fit cannot cross over, so without a `draft` to go on
    from it tries all four.
    """
    problem = _Problem.of(gap, basis, close)
    if draft is not None and draft.artefact_variance.abs() > CLEAR_ARTEFACT:
        # Doubt decides whether there is an artefact. Kept on, it would understate one that is there.
        problem = replace(problem, doubts_artefact=False)

    def improve(sign: int, values: Parameters, iterations: int) -> tuple[float, int, Parameters]:
        values = _minimize(partial(problem.loss, sign), values, iterations)
        return float(problem.loss(sign, values).nan_to_num(torch.inf)), sign, values

    if draft is not None:
        return problem.scanner(*improve(*problem.parameters(draft), ITERATIONS)[1:])
    trials = [
        min((improve(sign, problem.start(artefact), TRIAL_ITERATIONS) for artefact in (1, -1)), key=itemgetter(0))
        for sign in (1, -1)
    ]
    best = min(loss for loss, *_ in trials)
    rivals = (improve(sign, values, ITERATIONS) for loss, sign, values in trials if loss <= CLOSE_CALL * best)
    return problem.scanner(*min(rivals, key=itemgetter(0))[1:])
