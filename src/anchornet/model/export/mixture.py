"""Summaries of y in a graph. They use the nodes that a `Predictive` does, and the family's own formulas."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from anchornet.families import Family
from anchornet.families.beta_binomial import BetaBinomial
from anchornet.families.tweedie import Tweedie
from anchornet.model.distribution import quadrature
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.export.tracing import Values, graph_of, repeat, when

NODES = 72  # about so many at a time, over all members. Most rows need no more
ROUNDS = 300  # of a search
CLOSE = 5e-3  # of the tail's probability. One more step of Newton's method about squares that error
REACH = 2.0  # the longest such step: in sds, or in the logarithm or the log odds of y
INSIDE = 0.8  # and as a share of the bracket, so that the steps cannot cycle
COUNTS, FAR, MOST_WALKED = 16, 9.0, 300  # masses at a time; the sds below a mean at which none is left; and their span
Summands = Callable[[Family, Tensor], Values]  # from the family and eta (nodes, rows, p) to some (nodes, ..., rows)


@dataclass(frozen=True, eq=False)
class Mixture:
    family: Family
    marginals: Marginals
    trials: Tensor | None = None
    steady: bool = False

    @cached_property
    def plain(self) -> Family:
        return self.family.plain.given(self.trials)

    @cached_property
    def _choices(self) -> list[int]:
        return quadrature.choices(self.plain, self.marginals)

    @cached_property
    def _rules(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Every rule's nodes and weights, in blocks; and each row's first block, and its number of them."""
        members, _, size = self.marginals.mean.shape
        rules = [quadrature.rule(members, size, own, (True,) * size, self.family.by_axes) for own in self._choices]
        block = max(len(rules[0][1]), NODES // members)
        nodes = [pad(z.expand(members, -1, -1), (0, 0, 0, -z.shape[1] % block)) for z, _ in rules]
        nodes = [own[: max(len(z) for z, _ in rules)].unflatten(1, (-1, block)).movedim(1, 0) for own in nodes]
        weights = [pad(own, (0, -len(own) % block)).view(-1, block) for _, own in rules]
        counts = torch.tensor([*map(len, weights)])
        chosen = torch.searchsorted(
            torch.tensor(self._choices), quadrature.points_for(self.plain, self.marginals, steady=self.steady)
        )
        return torch.cat(nodes), torch.cat(weights), (counts.cumsum(0) - counts)[chosen], counts[chosen]

    def average(self, summands: Summands) -> list[Tensor]:
        if self._choices == [1]:
            weights, eta = quadrature.expand(self.family, self.marginals, 1)
            return [(own * weights.view(-1, *[1] * (own.ndim - 1))).sum(0) for own in summands(self.plain, eta)]
        (nodes, weights, first, blocks), marginals = self._rules, self.marginals

        def of_block(at: Tensor | int) -> list[Tensor]:
            place = (first + at).clamp_max(len(weights) - 1)
            eta = marginals.mean[:, None] + (marginals.root() @ nodes[place].permute(1, 0, 3, 2)).movedim(-1, 1)
            shares = (marginals.weights[:, None, None] * (weights[place].T * (at < blocks))).flatten(0, 1)
            found = summands(self.plain, eta.flatten(0, 1))
            return [(own.movedim(0, -2) * shares).sum(-2) for own in found]

        def step(at: Tensor, *totals: Tensor) -> tuple[Tensor, Values]:
            return (at + 1 < blocks).any(), [total + own for total, own in zip(totals, of_block(at), strict=True)]

        return repeat(graph_of(first), step, [torch.zeros_like(own) for own in of_block(0)], len(weights))

    def probabilities(self) -> Tensor:
        return self.average(lambda family, eta: [family.probabilities(eta).mT])[0].T

    def mean(self) -> Tensor:
        return self.average(lambda family, eta: [family.mean(eta)])[0]

    def moments(self, *, latent: bool = False) -> tuple[Tensor, Tensor]:
        """The mean and the sd of y, or of what the family warps into y."""

        def summands(family: Family, eta: Tensor) -> Values:
            own = family.latent if latent else family
            return own.mean(eta) - origin, own.variance(eta) + (own.mean(eta) - origin).square()

        origin = (self.plain.latent if latent else self.plain).centre(self.marginals.mean[0])
        first, second = self.average(summands)
        return origin + first, (second - first.square()).clamp_min(0).sqrt()

    def quantiles(self, levels: Tensor, guess: Tensor) -> Tensor:
        """Of one row. Both are (levels, 1), and `guess` has a standard normal's."""
        family, (mean, sd) = self.plain.latent, self.moments(latent=True)
        if family.kind == "count":
            return self._of_counts(levels, mean, sd, guess)
        if family.kind == "continuous":
            return self.plain.from_latent(self._searched(levels, mean, sd, guess))
        at_zero, below_top = self.average(_between_heaps)
        heaped, top = (levels <= at_zero) | (levels > below_top), torch.full_like(levels, family.bounds[1])

        def search() -> Values:
            return [self._searched(torch.where(heaped, (at_zero + below_top) / 2, levels), mean, sd, guess)]

        (found,) = when(heaped.all(), lambda: [top], search)
        return torch.where(levels <= at_zero, 0.0, torch.where(heaped, top, found))

    def _evaluated(self, y: Tensor) -> list[Tensor]:
        """The cdf, and the density or the mass."""

        def summands(family: Family, eta: Tensor) -> Values:
            family, eta = family.latent, eta[:, None]
            if isinstance(family, Tweedie):
                return family.by_series(y, eta)
            return family.cdf(y, eta), family.log_prob(y, eta).exp()

        return self.average(summands)

    def _searched(self, levels: Tensor, mean: Tensor, sd: Tensor, guess: Tensor) -> Tensor:
        """By Newton's method within a bracket, with the support mapped onto the line."""
        bottom, top = self.plain.latent.bounds
        reach, close = REACH * sd if bottom < 0 else REACH, CLOSE * levels.minimum(1 - levels)

        def from_line(t: Tensor) -> tuple[Tensor, Tensor | float]:
            return (
                (t, 1.0)
                if bottom < 0
                else (t.exp(), t.exp())
                if top > 1
                else (t.sigmoid(), t.sigmoid() * (-t).sigmoid())
            )

        def step(_: Tensor, t: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Values]:
            y, stretch = from_line(t)
            cdf, density = self._evaluated(y)
            short = levels - cdf
            low, high = torch.where(short > 0, t, low), torch.where(short > 0, high, t)
            longest = (INSIDE * (high - low)).clamp_max(reach)
            return (short.abs() > close).any(), (
                t + (short / (density * stretch + 1e-300)).clamp(-longest, longest),
                low,
                high,
            )

        start = mean + sd * guess
        if bottom >= 0:
            centre = self.plain.centre(self.marginals.mean[0])
            start = (centre if top > 1 else centre / (1 - centre)).log() + guess * (sd / mean).clamp_max(1)
        ends = (torch.full(levels.shape, end, dtype=torch.float64) for end in (-math.inf, math.inf))
        return from_line(repeat(graph_of(start), step, [start, *ends], ROUNDS)[0])[0]

    def _of_counts(self, levels: Tensor, mean: Tensor, sd: Tensor, guess: Tensor) -> Tensor:
        graph, levels, first = graph_of(mean), levels * (1 - 1e-13), (mean - FAR * sd).floor().clamp_min(0)
        last = math.inf if self.trials is None else self.trials

        def walk(at: Tensor, total: Tensor, below: Tensor) -> tuple[Tensor, Values]:
            y = first + at * COUNTS + torch.arange(COUNTS)[:, None]
            (masses,) = self.average(lambda family, eta: [family.log_prob(y, eta[:, None]).exp()])
            cdf = total + masses.cumsum(0)
            return ((cdf[-1] < levels) & (y[-1] < last)).any(), (cdf[-1], below + (cdf[:, None] < levels).sum(0))

        def walked() -> Values:
            return [(first + repeat(graph, walk, [0 * mean, 0 * levels], 2**20)[1]).clamp_max(last)]

        def step(_: Tensor, y: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Values]:
            cdf, mass = self._evaluated(y)
            low, high = torch.where(cdf < levels, y.maximum(low), low), torch.where(cdf < levels, high, y.minimum(high))
            newton = (y + ((levels - cdf) / (mass + 1e-300)).clamp_max(y + sd)).ceil()
            tried = torch.where((newton >= low) & (newton <= high), newton, ((low + high) / 2).floor())
            return (high - low > 1).any(), (tried.clamp(low + 1, (high - 1).maximum(low + 1)), low, high)

        def searched() -> Values:
            start = [(mean + sd * guess).floor().clamp_min(0).clamp_max(last), 0 * levels - 1, 0 * levels + last]
            return repeat(graph, step, start, ROUNDS)[2:]

        if isinstance(self.plain, BetaBinomial):  # whose cdf is itself a sum of masses
            return walked()[0]
        return when(~(2 * FAR * sd > MOST_WALKED), walked, searched)[0]


def _between_heaps(family: Family, eta: Tensor) -> Values:
    if family.bounds[1] < math.inf:
        return family.between_heaps(eta).unbind(0)
    at_zero = (
        family.zero_probability(eta) if isinstance(family, Tweedie) else family.cdf(torch.zeros_like(eta[..., 0]), eta)
    )
    return at_zero, torch.ones_like(at_zero)
