"""Keeping each class's mean probability at its share of the rows.

A network can fit a rare class's few rows by lowering every other row's logit, and held-out rows that hardly have the
class reward it. Variance about a small probability raises its mean instead. So wherever members are judged or combined,
their intercepts first move to where their held-out rows get each class's share on average.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.families.classes import Bernoulli, Categorical
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.problem import Problem
from anchornet.training.methods.erm.nodes import scattered

PRIOR_ROWS = 20  # that "no shift" is worth, since a few rows need not be typical of the table
RARE = 0.05  # of the rows, outside the commonest class


@dataclass(frozen=True, eq=False)
class Rates:
    problem: Problem
    shares: Tensor | None  # of the classes; None unless z holds their logits

    @classmethod
    def of(cls, problem: Problem, source: Source) -> "Rates":
        family, rows = problem.family, source.sample
        if not isinstance(family, Bernoulli | Categorical) or rows.fold is not None:  # chosen rows have their own rates
            return cls(problem, None)
        assert rows.y is not None
        counts = torch.bincount(rows.y.long(), rows.weight, family.classes).clamp_min(rows.weight.min() / 2)
        return cls(problem, counts / counts.sum())

    @property
    def rare(self) -> bool:
        return self.shares is not None and bool(self.shares.max() > 1 - RARE)

    def shifts(self, mean: Tensor, variance: Tensor | None, rows: Rows) -> Tensor:
        """(members, 1, q), from each member's z at its own rows.

        It is one step of proportional fitting. That is exact for a rare class, and leaves a common one nearly alone.
        """
        problem = self.problem
        if self.shares is None:
            return mean.new_zeros(len(mean), 1, problem.q)
        z = mean[None] if variance is None else scattered(mean, variance)
        predicted, shares = problem.family.probabilities(problem.eta(z, rows)).mean(0), self.shares.to(mean.device)
        weight = rows.weight[..., None]
        weight = weight * weight.sum(1, keepdim=True) / weight.square().sum(1, keepdim=True).clamp_min(1e-300)  # Kish
        total = (weight * predicted).sum(1, keepdim=True) + PRIOR_ROWS * shares
        ratios = (shares / total).log()
        return torch.nn.functional.pad(ratios[..., 1:] - ratios[..., :1], (0, problem.q - problem.p))
