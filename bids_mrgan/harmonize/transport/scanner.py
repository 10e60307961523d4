"""How a scanner distorts parcel signals, relative to the reference site's, and the way back.

Three mechanisms: blur between neighbouring parcels, noise of each parcel's own, and an artefact that all parcels
share. Each is negative where the reference site has more of it. Each has a strength, 1 for the site's average scan.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ...nn.linear import product
from ..storage import stored
from .correlation import identity, mixed, nearest_correlation, off_diagonal, scaled, unit_diagonal, with_diagonal
from .gaps import Gap, Population

MECHANISMS = ("blur", "noise", "artefact")
AVERAGE = torch.ones(len(MECHANISMS))
MAX_SHARPENING = 2.0  # undoing blur amplifies noise, so no pattern is amplified more than this
MIN_VARIANCE = 0.2  # the least of a parcel's variance that taking noise away may leave
# With fewer, a brain network passes for blur between neighbours, and undoing that costs its age effect.
MIN_PARCELS = 20
NEIGHBOURS, CLOSE_NEIGHBOURS = 45, 8  # that may leak into a parcel, and that usually touch it
USUAL_LEAK = 0.04  # prior mean of the blur between parcels that lie side by side
NOISE_SPREAD = 0.3  # prior SD over parcels of log(1 + noise)
ARTEFACT_SPREAD = 0.7  # prior SD over parcels of the artefact's uptake
SMOOTHNESS = 3  # of those two maps over neighbours; 0 would make parcels independent
# Units in which each kind of parameter changes the loss about equally: levels, leaks, and the two patterns.
STEPS = (0.03, 0.15, 0.1, 0.3)
# Iterations, and by what factor the fit may still miss its criteria after them.
SCHEDULE = ((8, 1.6), (22, 1.05), (20, 1.0))
REFIT_ITERATIONS = 15
CLEAR_ARTEFACT = 0.02  # a variance; fits to sites with no artefact stay under it
Parameters = list[Tensor]


@dataclass(frozen=True)
class Scanner:
    blur: Tensor = stored("blur")  # (parcels, parcels) how much of each neighbour leaks in; symmetric
    noise: Tensor = stored("noise")  # (parcels,) variance added, as a share of the signal's
    artefact: Tensor = stored("artefact")  # (parcels,) how much of the shared artefact each parcel takes up
    artefact_variance: Tensor = stored("artefact_variance")  # scalar

    def added(self, strengths: Tensor) -> Tensor:
        """The covariance of the noise and the artefact."""
        shared = self.artefact_variance * torch.outer(self.artefact, self.artefact)
        return strengths[1] * self.noise.diag() + strengths[2] * shared

    def distort(self, r: Tensor, strengths: Tensor = AVERAGE) -> Tensor:
        """The correlations that this scanner would measure on average."""
        return self.response(r, strengths)[0]

    def response(self, r: Tensor, strengths: Tensor) -> tuple[Tensor, Tensor]:
        """Those correlations, and the matrix that the signals are multiplied by on their way into them."""
        mixing, added = identity(r) + strengths[0] * self.blur, self.added(strengths)
        blurred = mixed(r, mixing)
        weakening = (1 + added.diagonal()).clamp(min=MIN_VARIANCE).rsqrt()
        factors = weakening * blurred.diagonal().clamp(min=1e-6).rsqrt()
        return scaled(blurred, factors) + scaled(added, weakening), factors[:, None] * mixing

    def undo(self, r: Tensor, strengths: Tensor = AVERAGE) -> Tensor:
        """A valid correlation matrix that `distort` takes to about `r`."""
        added = self.added(strengths)
        r = scaled(r, (1 + added.diagonal()).clamp(min=MIN_VARIANCE).sqrt()) - added
        r = nearest_correlation(r.fill_diagonal_(1))
        # Blur raised each parcel's variance by what it shares with its neighbours; correlation hid that.
        r = scaled(r, (1 + strengths[0] * (self.blur * r).sum(1)).clamp(min=MIN_VARIANCE))
        values, vectors = self._blur_modes
        unmixing = product(vectors / (1 + strengths[0] * values).clamp(min=1 / MAX_SHARPENING), vectors.T)
        return unit_diagonal(mixed(r, unmixing))

    @cached_property
    def _blur_modes(self) -> tuple[Tensor, Tensor]:
        return tuple(torch.linalg.eigh(self.blur))


def closeness(mean: Tensor) -> Tensor:
    """Which parcels lie side by side, judged by partial correlation: about 1 if they do, 0 if they are far apart."""
    values, vectors = torch.linalg.eigh(with_diagonal(mean))
    partial_r = -off_diagonal(unit_diagonal((vectors / (values.clamp(min=0) + 1)) @ vectors.T))
    ranks = (partial_r - identity(mean)).argsort(dim=1, descending=True, stable=True).argsort(1)
    ranks = torch.minimum(ranks, ranks.T)
    unit = partial_r[ranks < min(CLOSE_NEIGHBOURS, len(mean) / 10)].mean().clamp(min=1e-3)
    return off_diagonal((partial_r / unit).clamp(min=0.05) * (ranks < min(NEIGHBOURS, len(mean) / 4)))


@dataclass(frozen=True)
class Neighbourhood:
    """Which parcels lie side by side, as the mean matrix shows it."""

    closeness: Tensor  # (parcels, parcels)
    smoother: Tensor  # (parcels, parcels) makes independent values of unit variance a smooth map of unit variance

    @classmethod
    def of(cls, population: Population) -> Self:
        close = closeness(population.pooled)
        links = close.square()
        values, vectors = torch.linalg.eigh(scaled(links, links.sum(1).clamp(min=1e-6).rsqrt()))
        spectrum = (1 + SMOOTHNESS * (1 - values)) ** -2  # a Matern prior on the graph of neighbours
        return cls(close, vectors * (spectrum / spectrum.mean()).sqrt())


class ScannerFit:
    """The most probable scanner that takes the reference site's mean correlations to one site's.

    Its `values` are the levels of noise and artefact, the roots of the leaks between neighbours, and the maps of noise
    and artefact before smoothing.
    """

    def __init__(self, gap: Gap, neighbourhood: Neighbourhood) -> None:
        self._aim(gap)
        self.smoother, self.pairs = neighbourhood.smoother, neighbourhood.closeness.triu(1).nonzero(as_tuple=True)
        self.usual_leaks = USUAL_LEAK * neighbourhood.closeness[self.pairs]
        # All leaks share a sign. Otherwise blur along the mean's own neighbour structure trades off against noise.
        self.blur_sign, self.mean_uptake, self.doubts_artefact = 1, 1.0, True
        self.values = self._start()

    def _aim(self, gap: Gap) -> None:
        population = gap.population
        self.mean, self.target, self.basis = (
            with_diagonal(gap.mean),
            with_diagonal(gap.target),
            population.basis.vectors,
        )
        self.own_variance, self.target_variance = (
            population.variance * error[population.basis.cells] for error in (gap.own_error, population.mean_error)
        )

    def _start(self) -> Parameters:
        """From a regression of the gap on a little of each mechanism. The fit cannot cross from more of one to less."""
        flat, leaks = torch.zeros(len(self.mean)), (0.2 * self.usual_leaks).sqrt()
        little = self._scanner([torch.tensor([0.1, 0.1]), leaks, flat, flat])
        changes = torch.stack([*(little.distort(self.target, one) for one in torch.eye(3)), self.mean]) - self.target
        whitened = (self.basis.T @ changes @ self.basis * (self.own_variance + self.target_variance).rsqrt()).flatten(1)
        design, gap = whitened[:-1], whitened[-1]
        blur, noise, artefact = torch.linalg.solve(design @ design.T + 1e-6 * torch.eye(3), design @ gap)
        # Sampling error in the target biases that regression by about one unit.
        self.blur_sign, variance, pattern = 1 if blur > -1 else -1, 0.1 if artefact > -1 else -0.1, flat
        values, vectors = torch.linalg.eigh(changes[-1])
        if artefact > -1 and values[-1] > 2 * values[-2].abs():
            # One added component stands out: an artefact, which need not be of one sign over the brain.
            shape = vectors[:, -1] * len(values) ** 0.5 * (1 if vectors[:, -1].sum() >= 0 else -1)
            self.mean_uptake, variance = float(shape.mean()), float(values[-1]) / len(values)
            pattern = (shape - self.mean_uptake) @ self.smoother / (self.smoother.square().sum(0) + 0.5)
        return [torch.tensor([0.1 * noise, variance]), leaks * blur.abs().clamp(min=1).sqrt(), flat, pattern]

    @property
    def scanner(self) -> Scanner:
        return self._scanner(self.values)

    def _scanner(self, values: Parameters) -> Scanner:
        (noise, artefact), leaks, noise_map, artefact_map = values
        upper = torch.zeros_like(self.mean).index_put(self.pairs, self.blur_sign * leaks.square())
        uptake = self.mean_uptake + self.smoother @ artefact_map
        return Scanner(upper + upper.T, (noise + self.smoother @ noise_map).expm1(), uptake, artefact)

    def _misfit(self, scanner: Scanner, strengths: Tensor = AVERAGE) -> tuple[Tensor, Tensor]:
        """What a scanner leaves of the gap, rotated, and its sampling variance.

        Distortion damps the target's sampling error, which must not count as a better fit.
        """
        predicted, filtering = scanner.response(self.target, strengths)
        variance = self.own_variance + mixed(self.target_variance, mixed(filtering, self.basis.T).square())
        return mixed(predicted - self.mean, self.basis.T), variance

    def _loss(self, values: Parameters) -> Tensor:
        """The negative log posterior."""
        scanner = self._scanner(values)
        left, variance = self._misfit(scanner)
        maps = (values[2] / NOISE_SPREAD).square().sum() + (values[3] / ARTEFACT_SPREAD).square().sum()
        freedom = self._artefact_freedom(scanner, variance.detach()) if self.doubts_artefact else 0
        return (
            (left.square() / variance).sum() / 4 + (values[1].square() / self.usual_leaks).sum() + (maps + freedom) / 2
        )

    def _artefact_freedom(self, scanner: Scanner, variance: Tensor) -> Tensor:
        """Occam's factor. Without it an artefact appears from nothing, so that its map can fit noise."""
        weakening = 1 / (1 + scanner.noise.detach()).clamp(min=MIN_VARIANCE)
        along = (self.basis.T @ (scanner.artefact * weakening.sqrt())).square()
        precision = (self.basis.square() @ (variance.reciprocal() @ along) * weakening).mean()
        prior = (scanner.artefact_variance * ARTEFACT_SPREAD).square() * self.smoother.square().sum(0)
        return (prior * precision).log1p().sum()

    def _improve(self, iterations: int) -> None:
        free = [(value / step).requires_grad_() for value, step in zip(self.values, STEPS, strict=True)]
        optimizer = torch.optim.LBFGS(free, max_iter=iterations, history_size=20, line_search_fn="strong_wolfe")

        def evaluate() -> Tensor:
            optimizer.zero_grad()
            (loss := self._loss([value * step for value, step in zip(free, STEPS, strict=True)])).backward()
            return loss.detach()

        optimizer.step(evaluate)
        self.values = [value.detach() * step for value, step in zip(free, STEPS, strict=True)]

    def explains_gap(self) -> bool:
        """Fit it, but give up as soon as it is plain that no scanner explains the gap.

        It must explain half of the gap over edges, and either all that is not sampling error or two thirds of a far
        larger gap. Real sites often differ in many small ways, and undoing a scanner that resembles those does harm.
        So does one whose mechanisms largely cancel: strong noise and a strong artefact can mimic a swap of one artefact
        for another. What it leaves therefore counts as many times as they cancel.
        """
        gap, chance = self._misfit(self.scanner, 0 * AVERAGE)
        allowed = max(1, float((gap.square() / chance).mean()) / 3)
        for turn, (iterations, slack) in enumerate(SCHEDULE):
            self._improve(iterations)
            left, variance = self._misfit(self.scanner)
            if not (
                left.square().sum() < gap.square().sum() / 2 and (left.square() / variance).mean() < slack * allowed
            ):
                return False
            # Doubt decides whether there is an artefact. Kept on, it would understate one that is there.
            self.doubts_artefact = not turn or bool(self.values[0][1].abs() < CLEAR_ARTEFACT)
        return bool(left.square().sum() * self._cancellation() < gap.square().sum() / 2)

    def _cancellation(self) -> Tensor:
        """The sum of each mechanism's own squared effect on the mean, over that of all together: about 1 to 2."""
        strengths = (*torch.eye(len(MECHANISMS)), AVERAGE)
        *alone, together = ((self.scanner.distort(self.target, own) - self.target).square().sum() for own in strengths)
        return sum(alone) / together

    def refit(self, gap: Gap) -> None:
        """Go on from the present values, for a better estimate of the gap."""
        self._aim(gap)
        self._improve(REFIT_ITERATIONS)
