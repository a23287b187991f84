"""The full Bayesian model as a function of standard normal unknowns, for svi, hmc and the risk certificate."""

from dataclasses import replace

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.model import Members, Model, NoisyWeights
from anchornet.methods.problem import Problem
from anchornet.networks import Network
from anchornet.runtime import generator

# Log-normal priors, as (mean, sd) of the log, on the scale of z.
SPREAD_PRIOR = (-1.5, 1.2)
OPTIONAL_PRIOR = (-2.0, 1.5)  # the size of a component that the data may not support
HIERARCHICAL_PRIOR = (-0.5, 1.5)  # the size of the linear method's slopes


class Prior:
    """u is (members, size): the weights, each component's log size, log s, then each group's (r - r0) / s."""

    def __init__(self, problem: Problem, network: Network, *, hierarchical: bool = False) -> None:
        self.problem, self.model = problem, Model(problem, network)
        optional = OPTIONAL_PRIOR if problem.shrink and problem.groups else (0.0, 0.0)
        self.gate_prior = torch.tensor([HIERARCHICAL_PRIOR if hierarchical else (0.0, 0.0), optional, optional])
        self.gated = bool(self.gate_prior.any())
        q = problem.q
        self.sizes = [self.model.size, 3 * q * self.gated, q * bool(problem.groups), problem.groups * q]
        self.size = sum(self.sizes)
        self.scales, self.varies = self.model.scales, problem.varies.float()

    def to(self, device: str) -> "Prior":
        self.scales, self.varies, self.gate_prior = (t.to(device) for t in (self.scales, self.varies, self.gate_prior))
        return self

    def start(self, seed: int, index: int) -> Tensor:
        """Hidden layers from the prior and outputs near zero, with the optional components left open."""
        last = f"layer{self.model.network.depth}"
        quiet = self.model.per_weight({"origin": 0.0, "slopes": 0.1, last: 0.01, f"{last}.bias": 0.0}, 0.7)
        weights = quiet * torch.randn(self.model.size, generator=generator(seed, 2, index), dtype=torch.float32)
        return torch.cat(
            [weights, weights.new_full((self.sizes[1] + self.sizes[2],), 0.7), weights.new_zeros(self.sizes[3])]
        )

    def _gates(self, u: Tensor) -> Tensor:
        return (self.gate_prior[:, :1] + self.gate_prior[:, 1:] * u.unflatten(-1, (3, -1))).exp()

    def _spread(self, u: Tensor) -> Tensor:
        return (SPREAD_PRIOR[0] + SPREAD_PRIOR[1] * u).exp() * self.varies

    def z(self, u: Tensor, batch: Batch) -> Tensor:
        """At rows of the training groups."""
        weights, gates, spread, groups = u.split(self.sizes, 1) if self.size > self.model.size else (u, u, u, u)
        parts = self.model.parts(self.model.weights(weights * self.scales), batch.x)
        parts = parts.gated(self._gates(gates[:, None])) if self.gated else parts
        if batch.group is None:
            return parts.z()
        return parts.z(self._spread(spread[:, None]) * groups.unflatten(1, (-1, self.problem.q))[:, batch.group])

    def fresh_z(self, mean: Tensor, sd: Tensor, batch: Batch, random: torch.Generator) -> Tensor:
        """With u ~ Normal(mean, sd^2) drawn afresh for each row. An unseen group's reference comes from its prior."""
        means, sds, rows, q = mean.split(self.sizes, 1), sd.split(self.sizes, 1), len(batch), self.problem.q

        def draw(centre: Tensor, width: Tensor) -> Tensor:
            shape = (len(mean), rows, centre.shape[-1])
            return centre + width * torch.randn(shape, generator=random, dtype=mean.dtype, device=mean.device)

        weights = NoisyWeights(self.model.blocks, means[0] * self.scales, (sds[0] * self.scales).square(), random)
        parts = self.model.parts(weights, batch.x)
        parts = parts.gated(self._gates(draw(means[1][:, None], sds[1][:, None]))) if self.gated else parts
        if batch.group is None:
            return parts.z()
        seen, group = (batch.group < self.problem.groups)[:, None], batch.group.clamp_max(self.problem.groups - 1)
        centre, width = (item[3].unflatten(1, (-1, q))[:, group] for item in (means, sds))
        spread = self._spread(draw(means[2][:, None], sds[2][:, None]))
        return parts.z(spread * draw(centre * seen, torch.where(seen, width, 1.0)))

    def members(self, u: Tensor, group_sd: Tensor | None = None) -> Members:
        """Draws as fitted networks. With `group_sd`, the groups' entries of u are means, not draws."""
        weights, gates, spread, groups = u.split(self.sizes, 1)
        members = Members.plain(weights * self.scales, self.problem)
        members = replace(members, gates=self._gates(gates)) if self.gated else members
        if not self.problem.groups:
            return members
        spread, shape = self._spread(spread), (-1, self.problem.q)
        root = members.root if group_sd is None else torch.diag_embed(spread[:, None] * group_sd.view(shape))
        return replace(members, spread=spread, mean=spread[:, None] * groups.unflatten(1, shape), root=root)


def linear_prior(problem: Problem, *, flat: bool = False) -> Prior:
    """The linear method's model is a network without hidden layers."""
    network = Network(depth=0, output_weight_var=9.0 * max(problem.inputs, 1) if flat else 1.0)
    problem = replace(problem, components=[name for name in problem.components if name != "multiplicative"])
    return Prior(problem, network, hierarchical=not flat)
