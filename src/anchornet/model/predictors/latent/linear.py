"""The posterior of a linear fit."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.predictor import Estimates
from anchornet.model.predictors.latent import satterthwaite
from anchornet.model.predictors.latent.bases import Columns, Curves
from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.runtime import Stream, generator


@dataclass(frozen=True, eq=False)
class Unshrunk:
    weights: Tensor
    root: Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearPosterior(LatentPosterior):
    # Whether the weights lie only along the training rows. Slopes in any other direction then keep their prior.
    spanned: bool = False
    unshrunk: Unshrunk | None = None  # where a prior shrinks the slopes, and the rows are enough to do without it
    residual: float | None = None  # degrees of freedom, infinite where the noise is known. None rules out tests

    def debiased(self) -> Self:
        if (own := self.unshrunk) is None:
            return self
        groups = replace(self.groups, mean=self.groups.mean - self.groups.coupling @ (own.weights - self.weights))
        return replace(self, weights=own.weights, root=own.root, groups=groups, unshrunk=None)

    def remainder(self, x: Tensor, base: Tensor) -> Tensor:
        return self._unspanned(x).square().sum(1, keepdim=True) * self.signal

    def remainder_paths(self, x: Tensor, base: Tensor, count: int, seed: int) -> tuple[Tensor | float, Tensor]:
        if not self.spanned:
            return super().remainder_paths(x, base, count, seed)
        shape, random = (self.problem.inputs, count * self.problem.q), generator(seed, Stream.REMAINDER)
        draws = self._unspanned(x) @ torch.randn(shape, generator=random, dtype=torch.float64)
        return draws.view(len(x), count, -1).transpose(0, 1) * self.signal.sqrt(), base.new_zeros(
            len(x), self.problem.q
        )

    def _unspanned(self, x: Tensor) -> Tensor:
        basis, x = self.features.a, x.double()
        if not self.spanned or not isinstance(basis, Columns) or basis.rotation is None:
            return x[:, :0]
        return x - basis(x) @ basis.rotation.T

    def coefficients(self, output: int, contrasts: Tensor) -> Estimates:
        """Without the bends, whose mean is zero."""
        features, x = self.features, contrasts[:, 1:]
        lines = features.a.lines(x) if isinstance(features.a, Curves) else features.a(x)
        base = torch.column_stack([contrasts[:, 0], lines - contrasts[:, :1] * features.centre[: lines.shape[1]]])
        chosen = (features.layout.output == output) & (features.layout.column < base.shape[1])
        design = base[:, features.layout.column[chosen]]
        errors = design @ self.root[chosen]
        variance = errors.square().sum(1) + self._unspanned(x).square().sum(1) * self.signal[output]
        # Collinear columns share a slope as the basis decides, and not the rows, so no test says anything of it.
        told = design[:, features.layout.column[chosen] > 0].square().sum(1) >= (1 - 1e-6) * x.square().sum(1)
        told |= contrasts[:, 0] != 0  # whose design is centred
        return Estimates(
            design @ self.weights[chosen], variance.sqrt(), self.freedom(errors, output).where(told, torch.nan)
        )

    @property
    def exact(self) -> bool:
        return self.residual is not None

    def freedom(self, errors: Tensor, output: int) -> Tensor:
        if self.residual is None or self.problem.family.leading <= output < self.problem.p:
            return errors.new_full((len(errors),), torch.nan if self.residual is None else torch.inf)
        return satterthwaite.freedom(self, errors[:, : self.root.shape[1]], self.residual)

    def errors(self, rows: Rows, slopes: Tensor) -> Tensor:
        """The terms are the weights' noise, and then that of the seen groups."""
        groups, features = self.groups, self.features
        of_weights = (slopes.permute(2, 1, 0) @ features.design(rows) * features.outputs.T).sum(1)
        if rows.group is None:
            return of_weights @ self.root
        loading, seen = self._loading(rows, features.base(rows.x)), rows.group < self.problem.groups
        each = (loading.mT @ slopes).unflatten(1, (-1, self.problem.q))[seen]
        totals, own = (slopes.new_zeros(self.problem.groups, *slopes.shape[1:]) for _ in range(2))
        totals.index_add_(0, rows.group[seen], slopes[seen.nonzero()[:, 0]])
        parts = [(of_weights - torch.einsum("gqs,gqw->sw", totals, groups.coupling)) @ self.root]
        parts.append(own.index_add_(0, rows.group[seen], each).flatten(0, 1).T)
        if self.joint_error:
            parts.append(torch.einsum("gqs,gqt->st", totals, self.joint_error.root.double()))
        return torch.cat(parts, 1)
