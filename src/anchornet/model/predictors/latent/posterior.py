"""A Gaussian posterior over weights and references."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import LatentGaussian, at_rows
from anchornet.model.predictor import Predictor, References, prior_roots
from anchornet.model.predictors.joint_error import JointError
from anchornet.model.predictors.latent.features import ADDITIVE, REFERENCE, Features
from anchornet.runtime import generator
from anchornet.spec.spec import COMPONENTS

ENTRIES = 2**22  # of the design at a time


@dataclass(frozen=True, eq=False)
class Groups:
    """A group's deviation is mean - coupling @ (the weights' error) + loading @ u."""

    spread: Tensor  # (factors, q)
    mean: Tensor  # (groups, q)
    coupling: Tensor  # (groups, q, weights)
    loading: Tensor  # (groups, q, q)
    correlation: Tensor | None = None  # (factors, q, q): a root of the prior's, where that is not the identity

    @property
    def roots(self) -> Tensor:
        """Of each factor's prior covariance."""
        return prior_roots(self.spread, self.correlation)


@dataclass(frozen=True, kw_only=True, eq=False)
class LatentPosterior(Predictor):
    """The weights are `weights` + `root` @ e, for standard normal e."""

    features: Features
    weights: Tensor
    root: Tensor
    signal: Tensor  # (q,): the prior variance of each entry's additive weights
    groups: Groups
    joint_error: JointError | None = None
    reach: Tensor | None = None  # (q,): the share of a reference's error that b and W act on; all of it if None

    def remainder(self, x: Tensor, base: Tensor) -> Tensor:
        """The variance of z that the weights leave out, (rows, q)."""
        return base.new_zeros(len(x), self.problem.q)

    def remainder_paths(self, x: Tensor, base: Tensor, count: int, seed: int) -> tuple[Tensor | float, Tensor]:
        """Joint draws of as much of the remainder as can be drawn, and the variance that is left."""
        return 0.0, self.remainder(x, base)

    def latent(self, batch: Rows) -> LatentGaussian:
        latent = self._joined([self._latent(chunk, None, 0) for chunk in self._chunks(batch)])
        return self.joint_error.latent(latent, batch.group) if self.joint_error else latent

    def paths(self, batch: Rows, count: int, seed: int) -> LatentGaussian:
        latent = self._joined([self._latent(chunk, count, seed) for chunk in self._chunks(batch)])
        return self.joint_error.paths(latent, batch.group, seed) if self.joint_error else latent

    def loosened(self, groups: Tensor) -> Self:
        return replace(self, joint_error=self.joint_error and self.joint_error.loosened())

    def components(self, batch: Rows) -> dict[str, Tensor]:
        features, chunks = self.features, self._chunks(batch)
        kinds = torch.nn.functional.one_hot(features.layout.component, 1 + len(COMPONENTS)).T
        weights = (kinds * self.weights)[..., None] * features.outputs
        parts = torch.cat([features.design(chunk, features.base(chunk.x, False)) @ weights for chunk in chunks], 1)
        by_column = weights.new_zeros(1 + len(features.centre), self.problem.q)
        a = by_column.index_add_(0, features.layout.column * kinds[ADDITIVE], weights[ADDITIVE])[1:]
        parts[ADDITIVE] = torch.cat([features.a.times(chunk.x.double(), a) for chunk in chunks]) - features.centre @ a
        if self.problem.groups:
            parts[REFERENCE] += self._by_group(self.groups.mean, batch)
        return dict(zip(("reference", *COMPONENTS), parts, strict=True))

    def references(self) -> References:
        groups, intercepts = self.groups, self.features.layout.component == REFERENCE
        mean, root = self.weights[intercepts], self.root[intercepts]
        variance = (root - groups.coupling @ self.root).square().sum(2) + groups.loading.square().sum(2)
        if self.joint_error:
            variance += self.joint_error.variances
        return References(
            mean, root.norm(dim=1), groups.spread, mean + groups.mean, variance.sqrt(), groups.correlation
        )

    def factors(self, rows: Rows) -> Iterator[tuple[Rows, Tensor, Tensor]]:
        """Chunks of the rows, each with its mean z and the (rows, q, terms) by which the weights' noise moves z."""
        for chunk in self._chunks(rows):
            yield chunk, *self._moments(chunk, self.features.base(chunk.x), self.root)

    def _moments(self, batch: Rows, base: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
        design, output = self.features.design(batch, base), self.features.layout.output
        sizes = (output == torch.arange(self.problem.q, device=output.device)[:, None]).sum(1).tolist()
        mean = design @ (self.weights[:, None] * self.features.outputs)
        noise = torch.stack([a @ b for a, b in zip(design.split(sizes, 1), root.split(sizes), strict=True)], 1)
        if not self.problem.groups:
            return mean, noise
        taken_back = self._by_group(self.groups.coupling, batch) @ root
        return mean + self._by_group(self.groups.mean, batch), noise - taken_back

    def _chunks(self, batch: Rows) -> list[Rows]:
        return list(batch.chunks(max(256, ENTRIES // (len(self.weights) * self.problem.q))))

    def _by_group(self, values: Tensor, batch: Rows) -> Tensor:
        """The sum over each row's seen groups."""
        assert batch.group is not None
        return at_rows(values, batch.group).sum(1)

    def _loading(self, batch: Rows, base: Tensor) -> Tensor:
        """How z moves with the reference is 1 + b(x) on the diagonal, plus W's slopes times x."""
        layout, q = self.features.layout, self.problem.q
        used = layout.reference >= 0
        terms, cells = base[:, layout.column[used]] * self.weights[used], (layout.output * q + layout.reference)[used]
        response = base.new_zeros(len(base), q * q).index_add_(1, cells, terms).view(-1, q, q)
        response = torch.eye(q) + (response if self.reach is None else response * self.reach)
        assert batch.group is not None
        unseen = (batch.group >= self.problem.groups)[..., None, None]
        roots = torch.where(unseen, self.groups.roots, at_rows(self.groups.loading, batch.group))
        return response @ roots.movedim(1, 2).flatten(-2)

    def _latent(self, batch: Rows, count: int | None, seed: int) -> LatentGaussian:
        base, root = self.features.base(batch.x), self.root
        if count is not None:
            root = root @ torch.randn(count, root.shape[1], generator=generator(seed), dtype=torch.float64).T
        mean, noise = self._moments(batch, base, root)
        loading = self._loading(batch, base)[None] if self.problem.groups else None
        if count is None:
            covariance = noise @ noise.mT + torch.diag_embed(self.remainder(batch.x, base))
            return LatentGaussian(mean.new_ones(1), mean[None], covariance[None], loading)
        shared, left = self.remainder_paths(batch.x, base, count, seed)
        draws = mean + noise.permute(2, 0, 1) + shared
        return LatentGaussian(mean.new_full((count,), 1 / count), draws, torch.diag_embed(left)[None], loading)

    def _joined(self, fields: list[LatentGaussian]) -> LatentGaussian:
        weights, means, covariances, loadings = zip(*fields, strict=True)
        loading = torch.cat(loadings, 1).expand(len(weights[0]), -1, -1, -1) if self.problem.groups else None
        return LatentGaussian(weights[0], torch.cat(means, 1), torch.cat(covariances, 1), loading)
