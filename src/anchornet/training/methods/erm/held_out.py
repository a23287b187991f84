"""Each member's predictions of the rows that it held out, which are all that calibration learns from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.predictor import Fold
from anchornet.model.predictors.ensemble.calibration import Calibration
from anchornet.model.predictors.ensemble.predictor import Ensemble
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.predictors.neural.predictor import Centring
from anchornet.model.problem import Problem
from anchornet.model.scoring import Predicted
from anchornet.training.methods.erm.members import Member, replicates
from anchornet.training.methods.erm.plan import Plan
from anchornet.training.methods.erm.rates import Rates
from anchornet.training.methods.neural.sampling_error import learn_sampling_error

ROWS = 4_000  # for the mean of a, and for a first sampling error


@dataclass(frozen=True, eq=False)
class HeldOut:
    problem: Problem
    members: list[Member]
    rows: Rows  # (members, rows, ...), padded with weight 0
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
    def replicates(self) -> list[list[int]]:
        """The positions of each fold's members."""
        position = {member: index for index, member in enumerate(self.members)}
        return [[position[member] for member in replicate] for replicate in replicates(self.members)]

    def by_fold(self, shares: Tensor, mean: Tensor) -> Iterator[Predicted]:
        """Each fold's rows, and its members' mixture there, given their z."""
        problem = self.problem
        for replicate in self.replicates:
            kept = self.rows.weight[replicate[0]] > 0
            rows = self.rows[replicate[0]][kept]
            jacobian = problem.jacobian(rows)
            covariance = (jacobian * self.variance[replicate][:, kept, None]) @ jacobian.mT
            found = Marginals(
                shares[replicate] / shares[replicate].sum(), problem.eta(mean[replicate][:, kept], rows), covariance
            )
            yield Predictive(problem.family, found, trials=rows.trials), rows

    def folds(self, plan: Plan, trained: Ensemble, of_fold: Calibration) -> list[Fold]:
        """`trained` is the ensemble before the held-out rows set its references."""
        found = []
        for fold in dict.fromkeys(member.fold for member in self.members):
            chosen = [at for at, member in enumerate(self.members) if member.fold == fold]
            own = trained.calibration if len(chosen) == len(self.members) else of_fold
            predictor = replace(
                trained,
                networks=trained.networks.apply(itemgetter(chosen)),
                calibration=replace(
                    own, shares=own.shares[chosen] / own.shares[chosen].sum(), shifts=own.shifts[chosen]
                ),
                centring=Centring(trained.centring.population[chosen], trained.centring.projection[chosen]),
                correction=trained.correction[chosen],
                joint_error=None,
                level_effects=plan.levels.without(fold) if plan.levels else None,
            )
            rows = self.rows[chosen[0]][self.rows.weight[chosen[0]] > 0]
            found.append(Fold(predictor, replace(rows, x=rows.x[:, : self.problem.inputs])))
        return [own for own in found if len(own.rows)]


def _sampling_variance(plan: Plan, members: list[Member], networks: Networks, rows: Rows) -> Tensor:
    even = torch.full((len(members),), 1 / len(members), dtype=torch.float64)
    error = learn_sampling_error(plan.function, networks, even, plan.source, ROWS)
    places = {member.fold: place for place, member in enumerate(members)}  # those of one fold have the same rows
    variances = {
        fold: torch.cat([own.square().sum(-1) for own in error.factors(rows[place])]) for fold, place in places.items()
    }
    return torch.stack([variances[member.fold] for member in members])
