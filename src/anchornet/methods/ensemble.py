"""The posterior of every method with finite networks: weighted members, or draws of the weights."""

from dataclasses import fields, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.methods import sandwich
from anchornet.methods.base import Field, Posterior, References
from anchornet.methods.drift import Drift
from anchornet.methods.model import Members, Model, member_at
from anchornet.networks import Network
from anchornet.runtime import Runtime, generator

PROJECTED = 1_000  # b is projected off at most this many inputs
# Members share most of their rows, so their slopes agree more than they are right. In simulations of five shapes of
# effect, this factor on their disagreement brought 90% intervals from about 84% coverage to 93%.
SLOPE_WIDENING = 1.5


def centring(model: Model, members: Members, source: Source, runtime: Runtime) -> dict[str, Tensor]:
    """Each member's means over all rows, and the regression of its b on x.

    Moving them into the references and W changes no prediction, so the constraints hold exactly at no cost.
    """
    count, placed = len(members.weights), members.apply(lambda tensor: tensor.to(runtime.device))

    def statistics(batch: Batch) -> list[Tensor]:
        parts, x = placed.parts(model, batch.x), _regressors(model, batch.x)
        weighted = x.T * batch.weight
        b = torch.zeros_like(parts.a) if parts.b is None else parts.b
        return [weighted @ x, weighted @ b.double(), *(batch.weight @ z.double() for z in (parts.a, parts.z()))]

    gram, cross, a, whole = (total.cpu() for total in source.total(statistics, model.chunk_rows(count), runtime))
    projection = torch.linalg.pinv(gram, rtol=1e-10, hermitian=True) @ cross
    return {"a_mean": a / gram[0, 0], "population": whole / gram[0, 0], "projection": projection}


def evenly(model: Model, members: Members, source: Source, runtime: Runtime) -> dict[str, Tensor]:
    """The tensors for draws from a posterior. Under sampling weights it lacks some variance, which a drift adds."""
    shares = torch.full((len(members.weights),), 1 / len(members.weights), dtype=torch.float64)
    tensors = centring(model, members, source, runtime) | {"shares": shares}
    if not model.problem.sampled:
        return tensors
    drift = Drift.learn(model, members, shares, source, sandwich.ROWS)
    drift = drift.with_variance(drift.excess(model, members, shares, source))
    return tensors | {f"drift.{name}": value for name, value in vars(drift).items()}


def _regressors(model: Model, x: Tensor) -> Tensor:
    columns = model.seen[:PROJECTED] if model.has_b and model.has_w else []
    return torch.cat([x.new_ones(len(x), 1), x[:, columns]], 1).double()


class Ensemble(Posterior):
    """Its tensors are the fields of `Members`, the results of `centring`, and "shares"; for erm also "noise",
    "contraction" and the fields of `Drift`. Predictions are in float64, so that they do not depend on the batching.
    """

    @classmethod
    def of(cls, model: Model, members: Members, tensors: dict[str, Tensor], info: dict[str, Any]) -> Self:
        description = {"network": model.network.to_json(), "model": model.to_json()}
        return cls(model.problem, {**vars(members), **tensors}, {**description, **info})

    @cached_property
    def model(self) -> Model:
        network = self.problem.network or Network.from_json(self.info["network"], {})
        return Model(self.problem, network, **self.info["model"])

    @cached_property
    def members(self) -> Members:
        return Members(*(self.tensors[item.name].double() for item in fields(Members)))

    @cached_property
    def drift(self) -> Drift | None:
        if "drift.root" not in self.tensors:
            return None
        return Drift(*(self.tensors[f"drift.{item.name}"] for item in fields(Drift)))

    @property
    def noise(self) -> Tensor:
        return torch.diag(self.tensors.get("noise", torch.zeros(self.problem.q, dtype=torch.float64)))

    def _moments(self, members: Members, batch: Batch) -> tuple[Tensor, Tensor | None]:
        chunks = batch.chunks(self.model.chunk_rows(len(members.weights)))
        means, loadings = zip(*(members.moments(members.parts(self.model, c.x), c.group) for c in chunks), strict=True)
        mean = torch.cat(means, 1)
        if "contraction" in self.tensors and not self.info.get("debiased"):
            centre, p = torch.tensordot(self.tensors["shares"], mean, 1), self.problem.p
            mean[..., 0] = centre[:, 0].lerp(mean[..., 0], self.tensors["contraction"])
            if self.problem.slope_means:  # turning about the mean of t
                turn = (SLOPE_WIDENING - 1) * (mean - centre)[..., p:]
                mean[..., 0] -= turn @ turn.new_tensor(self.problem.slope_means)
                mean[..., p:] += turn
        return mean, None if batch.group is None else torch.cat(loadings, 1)

    def field(self, batch: Batch) -> Field:
        mean, loading = self._moments(self.members, batch)
        if self.drift is None:
            return Field(self.tensors["shares"], mean, None, loading)
        factor = self.drift.factor(batch)
        covariance = factor @ factor.mT + self.noise
        return Field(self.tensors["shares"], mean, covariance[None], loading)

    def paths(self, batch: Batch, count: int, seed: int) -> Field:
        random = generator(seed, 0)
        places = (
            torch.randperm(count, generator=random) + torch.rand(1, generator=random, dtype=torch.float32)
        ) / count
        chosen = member_at(self.tensors["shares"], places.double())
        if "contraction" not in self.tensors:  # there may be many more draws of the weights than are asked for
            used, chosen = chosen.unique(return_inverse=True)
            mean, loading = self._moments(self.members.apply(lambda tensor: tensor[used]), batch)
        else:
            mean, loading = self._moments(self.members, batch)
        weights = torch.full((count,), 1 / count, dtype=torch.float64)
        field = Field(weights, mean[chosen], None, None if loading is None else loading[chosen])
        if self.drift is None:
            return field
        moves = torch.randn(count, self.drift.root.shape[-1], generator=random, dtype=torch.float64)
        if self.info.get("debiased") and "contraction" in self.tensors:
            moves += self.drift.correction[chosen]
        moved = field.mean + torch.einsum("nqt,ct->cnq", self.drift.factor(batch), moves)
        return field._replace(mean=moved, covariance=self.noise[None, None])

    def components(self, batch: Batch) -> dict[str, Tensor]:
        members, projection = self.members, self.tensors["projection"]
        parts, population = members.parts(self.model, batch.x), self.tensors["population"][:, None]
        zero = torch.zeros_like(parts.a)
        deviation = zero if batch.group is None else members.reference(batch.group)[0]
        b = zero if parts.b is None else parts.b - _regressors(self.model, batch.x) @ projection
        found = {
            "reference": population + (1 + projection[:, :1]) * deviation,
            "additive": parts.z() - population,
            "multiplicative": b * deviation,
        }
        rest = members.moments(parts, batch.group)[0] - sum(found.values())
        found["modulated"] = rest * (members.gates[:, 2:] > 0) if self.model.has_w else zero
        return {name: torch.tensordot(self.tensors["shares"], value, 1) for name, value in found.items()}

    def references(self) -> References:
        shares, members = self.tensors["shares"], self.members
        gain, population = 1 + self.tensors["projection"][:, :1], self.tensors["population"][:, None]
        values = torch.cat([population, population + gain * members.mean], 1)
        within = torch.cat([0 * population, gain.square() * members.root.square().sum(-1)], 1)
        mean = torch.tensordot(shares, values, 1)
        variance = torch.tensordot(shares, within + (values - mean).square(), 1)
        if self.drift is not None:
            variance += (self.drift.root[0] - torch.cat([0 * self.drift.root[:1], self.drift.pull])).square().sum(-1)
        spread = (shares @ (gain[:, 0] * members.spread).square()).sqrt()
        return References(mean[0], variance[0].sqrt(), spread, mean[1:], variance[1:].sqrt())

    def coefficients(self) -> tuple[Tensor, Tensor]:
        if self.model.network.depth:
            return super().coefficients()
        inputs = self.problem.inputs
        z = self.members.parts(self.model, torch.eye(inputs + 1, inputs)).z()
        slopes, shares = (z[:, :-1] - z[:, -1:]).permute(2, 1, 0), self.tensors["shares"]
        centred = slopes - (slopes @ shares)[..., None]
        covariance = (centred * shares) @ centred.mT
        if self.drift is not None:
            root = self.drift.root[1:].transpose(0, 1)
            covariance[:, : root.shape[1], : root.shape[1]] += root @ root.mT
        return slopes @ shares, covariance

    def debiased(self) -> Self:
        return replace(self, info={**self.info, "debiased": True})

    def loosened(self, groups: Tensor) -> Self:
        if not self.info.get("sampled_references") or not len(groups):
            return self
        mean, root = self.members.mean.clone(), self.members.root.clone()
        root[:, groups] = torch.diag_embed(mean[:, groups].std(0))
        mean[:, groups] = mean[:, groups].mean(0)
        return replace(self, tensors={**self.tensors, "mean": mean, "root": root})
