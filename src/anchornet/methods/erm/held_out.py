"""Each member's predictions of the rows that it held out, which are all that calibration learns from."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.contract import HeldOutScores
from anchornet.methods.erm.members import Member, teams
from anchornet.methods.erm.plan import Plan
from anchornet.methods.erm.rates import Rates
from anchornet.methods.inference import row_scores
from anchornet.methods.neural.networks import Networks
from anchornet.methods.neural.sampling_error import SamplingError
from anchornet.methods.problem import Problem
from anchornet.predictive import Marginals, Predictive

ROWS = 4_000  # for the mean of a, and for a first sampling error


@dataclass(frozen=True, eq=False)
class HeldOut:
    problem: Problem
    members: list[Member]
    rows: Batch  # (members, rows, ...), padded with weight 0
    mean: Tensor  # of z: (members, rows, q)
    variance: Tensor  # from the references and from the sampling error
    components: Tensor  # the parts of `mean` that a gate multiplies: (members, 1 or 3, rows, q)
    a_mean: Tensor  # (members, q): the gate on a shrinks it towards this
    rates: Rates

    @classmethod
    def of(cls, plan: Plan, members: list[Member], networks: Networks, *, with_error: bool = True) -> "HeldOut":
        function, source = plan.function, plan.source
        rows, sample = plan.split.holdout([member.fold for member in members]).scored_rows(source), source.subset(ROWS)
        a_mean = (sample.weight / sample.weight.sum()) @ networks.outputs(function, sample.x).a.double()
        outputs = networks.outputs(function, rows.x)
        mean, loading = networks.moments(outputs, rows.group)
        variance = _sampling_variance(plan, members, networks, rows) if with_error else torch.zeros_like(mean).double()
        components = [outputs.a - a_mean[:, None]]
        if rows.group is not None and loading is not None:
            deviation = networks.reference(rows.group)[0]
            b = torch.zeros_like(deviation) if outputs.b is None else outputs.b
            components += [b * deviation, outputs.modulated(deviation)]
            variance = variance + loading.square().sum(-1)
        return cls(
            problem=function.problem,
            members=members,
            rows=rows,
            mean=mean,
            variance=variance,
            components=torch.stack(components, 1).double(),
            a_mean=a_mean,
            rates=Rates.of(function.problem, source),
        )

    @property
    def teams(self) -> list[list[int]]:
        """The positions of each team's members."""
        position = {member: index for index, member in enumerate(self.members)}
        return [[position[member] for member in team] for team in teams(self.members)]

    def by_team(self, shares: Tensor, mean: Tensor) -> Iterator[tuple[Predictive, Batch]]:
        """Each team's rows, and its members' mixture there, given their z."""
        problem = self.problem
        for team in self.teams:
            kept = self.rows.weight[team[0]] > 0
            rows = self.rows[team[0]][kept]
            jacobian = problem.jacobian(rows)
            covariance = (jacobian * self.variance[team][:, kept, None]) @ jacobian.mT
            found = Marginals(shares[team] / shares[team].sum(), problem.eta(mean[team][:, kept], rows), covariance)
            yield Predictive(problem.family, found, trials=rows.trials), rows

    def scores(self, shares: Tensor, mean: Tensor) -> HeldOutScores | None:
        parts = list(self.by_team(shares, mean))
        weight = torch.cat([rows.weight for _, rows in parts])
        values = torch.cat([torch.stack(row_scores(*part)) for part in parts], 1)
        by_fold = {self.members[team[0]].fold: part for team, part in zip(self.teams, parts, strict=True)}
        rows, means = sum(len(own) for _, own in by_fold.values()), values @ (weight / weight.sum())
        return HeldOutScores(rows, means.tolist(), list(by_fold.values())) if rows else None


def _sampling_variance(plan: Plan, members: list[Member], networks: Networks, rows: Batch) -> Tensor:
    even = torch.full((len(members),), 1 / len(members), dtype=torch.float64)
    error = SamplingError.learn(plan.function, networks, even, plan.source, ROWS)
    places = {member.fold: place for place, member in enumerate(members)}  # those of one fold have the same rows
    variances = {
        fold: torch.cat([own.square().sum(-1) for own in error.factors(rows[place])]) for fold, place in places.items()
    }
    return torch.stack([variances[member.fold] for member in members])
