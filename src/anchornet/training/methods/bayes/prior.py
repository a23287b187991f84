"""The full Bayesian model as a function of standard normal unknowns, for svi, hmc and the risk certificate."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.predictors.neural.anchored import Anchored, Architecture
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.predictors.neural.weights import NoisyWeights
from anchornet.model.problem import Problem
from anchornet.runtime import Stream, generator
from anchornet.spec.spec import COMPONENTS
from anchornet.theory.networks import Network
from anchornet.training.references.statistics import for_groups

# Log-normal priors, as (mean, sd) of the log, on the scale of z.
SPREAD_PRIOR = (-1.5, 1.2)
OPTIONAL_PRIOR = (-2.0, 1.5)  # the size of a component that the data may not support
HIERARCHICAL_PRIOR = (-0.5, 1.5)  # the size of the linear method's slopes
FIXED = (0.0, 0.0)  # a size of 1
OPEN = 0.7  # where the sizes start, in prior sds above their medians, so that the data can be heard
FLAT_SD = 3.0  # of each slope, where the linear method is asked for a flat prior


class Unknowns(NamedTuple):
    """The parts of u, each (members, its size)."""

    weights: Tensor
    gates: Tensor  # the log size of each component of each parameter
    spread: Tensor  # log s, for each factor
    groups: Tensor  # each group's deviation over its s


class Prior:
    """u is (members, size), and standard normal."""

    def __init__(self, problem: Problem, network: Network, *, hierarchical: bool = False) -> None:
        self.problem, self.function = problem, Anchored(problem, Architecture(network))
        optional = OPTIONAL_PRIOR if problem.shrink and problem.groups else FIXED
        self.gate_prior = torch.tensor([HIERARCHICAL_PRIOR if hierarchical else FIXED, optional, optional])
        self.gated = bool(self.gate_prior.any())
        gates = len(COMPONENTS) * problem.q if self.gated else 0
        self.sizes = [self.function.size, gates, len(problem.factors) * problem.q, problem.groups * problem.q]
        self.size = sum(self.sizes)
        self.scales, self.varies = self.function.scales, problem.varies.float()

    def to(self, device: str) -> "Prior":
        self.scales, self.varies, self.gate_prior = (t.to(device) for t in (self.scales, self.varies, self.gate_prior))
        return self

    def split(self, u: Tensor) -> Unknowns:
        """Views of u."""
        if self.size == self.function.size:  # a split would cost a tenth of a sampler's step
            return Unknowns(u, *[u.new_zeros(len(u), 0)] * 3)
        return Unknowns(*u.split(self.sizes, 1))

    def start(self, seed: int, index: int) -> Tensor:
        """Hidden layers from the prior and outputs near zero, with the optional components left open."""
        draw = torch.randn(self.function.size, generator=generator(seed, Stream.START, index), dtype=torch.float32)
        u = draw.new_zeros(1, self.size)
        start = self.split(u)
        start.weights.copy_(self.function.per_weight(lambda _, block: block.quiet) * draw)
        start.gates.fill_(OPEN)
        start.spread.fill_(OPEN)
        return u[0]

    def _gates(self, u: Tensor) -> Tensor:
        return (self.gate_prior[:, :1] + self.gate_prior[:, 1:] * u.unflatten(-1, (len(COMPONENTS), -1))).exp()

    def _spread(self, u: Tensor) -> Tensor:
        """From (..., factors * q) to (..., factors, q)."""
        return (SPREAD_PRIOR[0] + SPREAD_PRIOR[1] * u).exp().unflatten(-1, (-1, self.problem.q)) * self.varies

    def _by_group(self, u: Tensor) -> Tensor:
        return u.unflatten(1, (-1, self.problem.q))

    def z(self, u: Tensor, batch: Rows) -> Tensor:
        """At rows of the training groups."""
        own = self.split(u)
        outputs = self.function.outputs(self.function.weights(own.weights * self.scales), batch.x)
        if self.gated:
            outputs = outputs.gated(self._gates(own.gates[:, None]))
        if batch.group is None:
            return outputs.z()
        return outputs.z((self._spread(own.spread[:, None]) * self._by_group(own.groups)[:, batch.group]).sum(2))

    def fresh_z(self, mean: Tensor, sd: Tensor, batch: Rows, random: torch.Generator) -> Tensor:
        """With u ~ Normal(mean, sd^2) drawn afresh for each row. An unseen group's reference comes from its prior."""
        means, sds = self.split(mean), self.split(sd)

        def draw(centre: Tensor, width: Tensor) -> Tensor:
            shape = (len(mean), len(batch), *centre.shape[2:])
            return centre + width * torch.randn(shape, generator=random, dtype=mean.dtype, device=mean.device)

        variance = (sds.weights * self.scales).square()
        weights = NoisyWeights(self.function.blocks, means.weights * self.scales, variance, random)
        outputs = self.function.outputs(weights, batch.x)
        if self.gated:
            outputs = outputs.gated(self._gates(draw(means.gates[:, None], sds.gates[:, None])))
        if batch.group is None:
            return outputs.z()
        seen, group = (batch.group < self.problem.groups)[..., None], batch.group.clamp_max(self.problem.groups - 1)
        centre, width = self._by_group(means.groups)[:, group], self._by_group(sds.groups)[:, group]
        spread = self._spread(draw(means.spread[:, None], sds.spread[:, None]))
        return outputs.z((spread * draw(torch.where(seen, centre, 0.0), torch.where(seen, width, 1.0))).sum(2))

    def networks(self, u: Tensor, group_sd: Tensor | None = None) -> Networks:
        """Draws as fitted networks. With `group_sd`, the groups' entries of u are means, not draws."""
        own = self.split(u)
        networks = Networks.plain(own.weights * self.scales, self.function)
        if self.gated:
            networks = replace(networks, gates=self._gates(own.gates))
        if not self.problem.groups:
            return networks
        spread = self._spread(own.spread)
        of_groups = for_groups(self.problem.factors, spread)
        root = networks.root if group_sd is None else torch.diag_embed(of_groups * self._by_group(group_sd))
        return replace(networks, spread=spread, mean=of_groups * self._by_group(own.groups), root=root)


def linear_prior(problem: Problem, *, flat: bool = False) -> Prior:
    """The linear method's model is a network without hidden layers."""
    network = Network(depth=0, output_weight_var=FLAT_SD**2 * max(problem.inputs, 1) if flat else 1.0)
    problem = replace(problem, components=[name for name in problem.components if name != "multiplicative"])
    return Prior(problem, network, hierarchical=not flat)
