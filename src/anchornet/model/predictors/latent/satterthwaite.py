"""Satterthwaite's degrees of freedom in a mixed model, from the expected information about its variances.

In units of their prior the references have the posterior covariance 1 - H, where H = D - U U' and D has a block for
each group. A change E in a factor's covariance then has the information tr(H E H E) / 2.
"""

import math
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.model.problem import factor_of

UNSEEN = 1e-4  # a mean diagonal of H, below which a spread counts as a known zero


def freedom(posterior: LatentPosterior, errors: Tensor, residual: float) -> Tensor:
    """Of figures whose errors are `errors` @ the weights' noise. `residual` is infinite where the noise is known."""
    problem = posterior.problem
    entries = [at for at in (0, *range(problem.p, problem.q)) if problem.varies[at]]
    if not problem.groups or not entries or problem.family.leading > 1:
        return errors.new_full((len(errors),), residual)
    own, shared, changes = _whitened(posterior, entries)
    if not changes:
        return errors.new_full((len(errors),), residual)
    moved = shared[..., : errors.shape[1]] @ errors.T
    slopes = torch.stack([(moved * (change @ moved)).sum((0, 1)) for change in changes], 1)
    variance, whole = errors.square().sum(1), torch.eye(len(entries)).double().expand_as(own)
    products, traces = _traces(own, shared, [*changes, whole])
    information = products[:-1, :-1]
    if math.isfinite(residual):  # the noise has all that the references leave
        cross = traces[:-1] - products[:-1, -1]
        last = (residual - 2 * traces[-1] + products[-1, -1]).clamp_min(1.0)
        information = torch.cat([torch.column_stack([information, cross]), torch.cat([cross, last[None]])[None]])
        slopes = torch.column_stack([slopes, variance - moved.square().sum((0, 1))])
    scale = information.diagonal().abs().sqrt()
    inverse = torch.linalg.pinv(information / scale / scale[:, None], rtol=1e-8, hermitian=True)
    unsure = (slopes / scale @ inverse * slopes / scale).sum(1)
    return torch.where(unsure > 0, variance.square() / unsure, math.inf).clamp(1.0, max(residual, 1.0))


def _whitened(posterior: LatentPosterior, entries: list[int]) -> tuple[Tensor, Tensor, list[Tensor]]:
    """D and U; and each E, as a block for each group."""
    groups, factors, size = posterior.groups, posterior.problem.factors, len(entries)
    factor = factor_of(factors)
    inverse = torch.linalg.pinv(groups.roots[:, entries][:, :, entries], rtol=1e-12)[factor]
    loading, shared = inverse @ groups.loading[:, entries], inverse @ (groups.coupling[:, entries] @ posterior.root)
    if posterior.joint_error:
        shared = torch.cat([shared, inverse @ posterior.joint_error.root[:, entries].double()], -1)
    own, changes = torch.eye(size) - loading @ loading.mT, []
    seen = own.diagonal(0, 1, 2) - shared.square().sum(-1)
    for at in range(len(factors)):
        kept = (seen[factor == at].mean(0) > UNSEEN).nonzero()[:, 0].tolist()
        for a, b in (
            combinations_with_replacement(kept, 2) if groups.correlation is not None else zip(kept, kept, strict=True)
        ):
            changes.append(torch.zeros_like(own))
            changes[-1][factor == at, a, b] = changes[-1][factor == at, b, a] = 1.0
    return own, shared, changes


def _traces(own: Tensor, shared: Tensor, changes: list[Tensor]) -> tuple[Tensor, Tensor]:
    """tr(H E H F) for each two changes, and tr(H E) for each."""
    each = torch.stack(changes)
    near, far = own @ each, shared @ shared.mT @ each
    inner = torch.stack([shared.flatten(0, 1).T @ (change @ shared).flatten(0, 1) for change in changes]).flatten(1)
    mixed = torch.einsum("egab,fgba->ef", near, far)
    products = torch.einsum("egab,fgba->ef", near, near) - mixed - mixed.T + inner @ inner.T
    return products, torch.einsum("egaa->e", near - far)
