"""A Gaussian posterior over weights and references."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, reduce
from typing import Self

import torch
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.methods import sandwich
from anchornet.methods.base import Field, Posterior, References
from anchornet.methods.latent.features import ADDITIVE, REFERENCE, Basis, Features
from anchornet.methods.latent.linalg import identity
from anchornet.methods.problem import COMPONENTS
from anchornet.runtime import generator

ENTRIES = 2**22  # of the design at a time


class LatentPosterior(Posterior):
    """The tensors are those of Features and of laplace.Gaussian, and the bases' under "a." and "b."."""

    @abstractmethod
    def basis(self, tensors: dict[str, Tensor]) -> Basis: ...

    def remainder(self, x: Tensor, base: Tensor) -> Tensor:
        """The variance of z that the weights leave out, (rows, q)."""
        return base.new_zeros(len(x), self.problem.q)

    def remainder_paths(self, x: Tensor, base: Tensor, count: int, seed: int) -> tuple[Tensor | float, Tensor]:
        """Joint draws of as much of the remainder as can be drawn, and the variance that is left."""
        return 0.0, self.remainder(x, base)

    def part(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}

    @cached_property
    def features(self) -> Features:
        b = self.basis(self.part("b.")) if "projection" in self.tensors else None
        return Features(self.basis(self.part("a.")), b, self.tensors)

    def field(self, batch: Batch) -> Field:
        return self._joined([self._field(chunk, None, 0) for chunk in self._chunks(batch)])

    def paths(self, batch: Batch, count: int, seed: int) -> Field:
        return self._joined([self._field(chunk, count, seed) for chunk in self._chunks(batch)])

    def components(self, batch: Batch) -> dict[str, Tensor]:
        kinds = torch.nn.functional.one_hot(self.tensors["component"], 4).T
        weights = (kinds * self.tensors["weights"])[..., None] * self.features.outputs
        features, centre, chunks = self.features, self.tensors["centre"], self._chunks(batch)
        parts = torch.cat([features.design(chunk, features.base(chunk.x, False)) @ weights for chunk in chunks], 1)
        by_column = weights.new_zeros(1 + len(centre), self.problem.q)
        a = by_column.index_add_(0, self.tensors["column"] * kinds[ADDITIVE], weights[ADDITIVE])[1:]
        parts[ADDITIVE] = torch.cat([features.a.times(chunk.x.double(), a) for chunk in chunks]) - centre @ a
        if self.problem.groups:
            parts[REFERENCE] += self._by_group("references", batch)
        return dict(zip(("reference", *COMPONENTS), parts, strict=True))

    def references(self) -> References:
        tensors, intercepts = self.tensors, self.tensors["component"] == REFERENCE
        mean, root = tensors["weights"][intercepts], tensors["root"][intercepts]
        variance = (root - tensors["coupling"] @ tensors["root"]).square().sum(2) + tensors["loading"].square().sum(2)
        return References(mean, root.norm(dim=1), tensors["spread"], mean + tensors["references"], variance.sqrt())

    def factors(self, rows: Batch) -> Iterator[tuple[Batch, Tensor, Tensor]]:
        """Chunks of the rows, each with its mean z and the (rows, q, terms) by which the weights' noise moves z."""
        for chunk in self._chunks(rows):
            yield chunk, *self._moments(chunk, self.features.base(chunk.x), self.tensors["root"])

    def with_variance(self, variance: Tensor) -> Self:
        """With this variance for the weights' noise, in place of the identity."""
        return replace(self, tensors=self.tensors | {"root": self.tensors["root"] @ sandwich.root(variance)})

    def robust(self, source: Source) -> Self:
        """With the variance that sampling weights call for, if the rows have them."""
        if not self.problem.sampled:
            return self
        rows = source.subset(sandwich.ROWS)
        excess = reduce(torch.add, (sandwich.excess(self.problem, *part) for part in self.factors(rows)))
        return self.with_variance(identity(excess) + excess * source.rows / len(rows))

    def _moments(self, batch: Batch, base: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
        design, sizes = self.features.design(batch, base), self.tensors["output"].bincount().tolist()
        mean = design @ (self.tensors["weights"][:, None] * self.features.outputs)
        noise = torch.stack([a @ b for a, b in zip(design.split(sizes, 1), root.split(sizes), strict=True)], 1)
        if not self.problem.groups:
            return mean, noise
        return mean + self._by_group("references", batch), noise - self._by_group("coupling", batch) @ root

    def _chunks(self, batch: Batch) -> list[Batch]:
        return list(batch.chunks(max(256, ENTRIES // (len(self.tensors["weights"]) * self.problem.q))))

    def _by_group(self, name: str, batch: Batch, unseen: Tensor | float = 0.0) -> Tensor:
        assert batch.group is not None
        values, seen = self.tensors[name], batch.group < self.problem.groups
        return values[batch.group * seen].where(seen.view(-1, *[1] * (values.ndim - 1)), unseen)

    def _field(self, batch: Batch, count: int | None, seed: int) -> Field:
        tensors, q = self.tensors, self.problem.q
        base, root, loading = self.features.base(batch.x), tensors["root"], None
        if count is not None:
            root = root @ torch.randn(count, root.shape[1], generator=generator(seed), dtype=torch.float64).T
        mean, noise = self._moments(batch, base, root)
        if self.problem.groups:
            # How z moves with the reference: 1 + b(x) on the diagonal, plus W's slopes times x.
            used = tensors["reference"] >= 0
            terms = base[:, tensors["column"][used]] * tensors["weights"][used]
            cells = (tensors["output"] * q + tensors["reference"])[used]
            response = base.new_zeros(len(base), q * q).index_add_(1, cells, terms).view(-1, q, q) + torch.eye(q)
            loading = (response @ self._by_group("loading", batch, torch.diag(tensors["spread"])))[None]
        if count is None:
            covariance = noise @ noise.mT + torch.diag_embed(self.remainder(batch.x, base))
            return Field(mean.new_ones(1), mean[None], covariance[None], loading)
        shared, left = self.remainder_paths(batch.x, base, count, seed)
        draws = mean + noise.permute(2, 0, 1) + shared
        return Field(mean.new_full((count,), 1 / count), draws, torch.diag_embed(left)[None], loading)

    def _joined(self, fields: list[Field]) -> Field:
        weights, means, covariances, loadings = zip(*fields, strict=True)
        loading = torch.cat(loadings, 1).expand(len(weights[0]), -1, -1, -1) if self.problem.groups else None
        return Field(weights[0], torch.cat(means, 1), torch.cat(covariances, 1), loading)
