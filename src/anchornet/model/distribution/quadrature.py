"""Turn each row's Gaussians over parameters into weighted points."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.errors import InputError
from anchornet.families import Family
from anchornet.families.numerics import hermite
from anchornet.model.distribution.marginals import Marginals

CELLS = 2**16  # numbers in one chunk of nodes
_MANY = 8  # With this many members, their own scatter smooths the mixture and each needs fewer nodes.
_SURE = 0.1  # of the noise. Where every parameter is known this well, even a single member needs few.
_GRID_LIMIT = 3  # Above this many parameters, a product of rules is too large.


def nodes(family: Family, marginals: Marginals) -> tuple[Tensor, Tensor]:
    """(weights (K,), eta (K, rows, p)) under which the `plain` family gives y the distribution that the marginals do.

    Where the family absorbs the first parameter's variance into its scale, these are not the distribution of eta.
    All rows get the rule that the hardest needs. A family with trials must have been `given` them.
    """
    return expand(family, marginals, int(points_for(family.plain, marginals).numpy().max(initial=1)))


def blocks(marginals: Marginals) -> list[slice]:
    """Of rows, each few enough for `chunks`."""
    members, count, size = marginals.mean.shape
    width = members * size * (1 if marginals.covariance is None else size)
    block = max(1, CELLS // max(width, 32))
    return [slice(first, first + block) for first in range(0, count, block)]


def chunks(
    family: Family, marginals: Marginals, trials: Tensor | None, block: slice, *, steady: bool = False
) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
    """(rows, weights, eta) in pieces of bounded size. Each row gets the rule that it needs, whatever the others do."""
    (members, _, size), part = marginals.mean.shape, marginals.rows(block)
    points = points_for(family.plain.given(None if trials is None else trials[block]), part, steady=steady).numpy()
    for level in sorted(set(points.tolist())):
        alike = np.flatnonzero(points == level)
        each = 1 if part.covariance is None else len(rule(members, size, level, (True,) * size, family.by_axes)[1])
        parts = 1 if family.plain is family else len(family.parts(part.mean[0, :0])[0])
        step = max(1, CELLS // (members * each * size * parts))
        for start in range(0, len(alike), step):
            chosen = alike[start : start + step]
            yield (
                block.start + chosen,
                *expand(family, part if len(chosen) == len(points) else part.rows(chosen), level),
            )


def choices(family: Family, marginals: Marginals) -> list[int]:
    """All that `points_for` may give."""
    if marginals.covariance is None or family.absorbs:
        return [1]
    return [*((3, 5, 7) if len(marginals.weights) >= _MANY else (3, 7, 15)), *(2**power for power in range(4, 10))]


def points_for(family: Family, marginals: Marginals, *, steady: bool = False) -> Tensor:
    """How many nodes each row needs along its first parameter.

    Where that is less certain than y is noisy, as for a large count in an unseen group, a few would make a comb.
    A mean has no such trouble, and can take a `steady` count, which only the variance decides.
    """
    weights, mean, covariance = marginals.weights, marginals.mean, marginals.covariance
    if covariance is None or not mean.numel() or family.absorbs:
        return torch.ones(mean.shape[1], dtype=torch.int64)
    variances = covariance.diagonal(0, -2, -1).expand(mean.shape).amax(0).clamp(min=0)
    if steady and family.located:
        precisions = torch.zeros_like(variances)
    elif steady or family.kind in ("label", "ordinal"):
        precisions = torch.ones_like(variances)
    else:
        try:
            precisions = family.information((weights[:, None, None] * mean).sum(0)).diagonal(0, -2, -1)
        except InputError:  # A user's family without a cdf still has a predictive density.
            return torch.full(mean.shape[1:2], 64)
    bent = torch.tensor([parameter.link != "identity" for parameter in family.parameters])
    squares = variances * torch.where(bent, precisions.clamp(min=1.0), precisions)
    ratios = torch.where(squares > 0, squares, 0.0).sqrt()
    ratio = ratios[:, 0]
    fine = (2 ** (ratio * (8 if len(weights) >= _MANY else 16)).clamp(16, 512).log2().ceil()).round().long()
    if len(weights) >= _MANY:
        few = 7 - 2 * (ratio < 0.3) - 2 * (ratio < 0.55)
    else:
        few = torch.where((ratios.amax(1) < _SURE) & (not steady), 3, 15 - 8 * (ratio < 0.3))
    return torch.where(ratio < 0.8, few, fine)


def expand(family: Family, marginals: Marginals, points: int) -> tuple[Tensor, Tensor]:
    """`nodes` with so many points."""
    (members, count, size), shares, eta = marginals.mean.shape, marginals.weights[:, None], marginals.mean[:, None]
    covariance, absorbed = marginals.covariance, None
    if covariance is not None and points == 1 and size == 2:  # the commonest case, without a whole root
        z, of_nodes = rule(members, size, points, (False, True), family.by_axes)
        covariance = covariance[(None,) * (4 - covariance.ndim)][:, None]
        column = covariance[..., 1] / covariance[..., 1, 1:].clamp_min(1e-300).sqrt()
        shares, eta = shares * of_nodes, torch.addcmul(eta, z[..., None, 1:], column)
        absorbed = (covariance[..., 0, 0] - column[..., 0].square()).clamp_min(0)
    elif covariance is not None:
        root = marginals.root()
        z, of_nodes = rule(members, size, points, tuple(root.flatten(0, 2).any(0).tolist()), family.by_axes)
        shares, eta = shares * of_nodes, eta + (root @ z.mT[:, None]).movedim(-1, 1)
        absorbed = root[:, None, :, 0, 0].square() if points == 1 else None
    if family.plain is not family:
        of_parts, eta = family.parts(eta)
        shares = of_parts[:, None, None] * shares
    found = None if absorbed is None else family.plain.absorb(eta, absorbed)
    return shares.flatten(), (eta if found is None else found).reshape(shares.numel(), count, size)


@lru_cache(64)
def rule(members: int, size: int, points: int, varies: tuple[bool, ...], axes: bool) -> tuple[Tensor, Tensor]:
    """Nodes (members or 1, n, p) and weights (n,) for a standard normal. Dropping a fixed axis changes no result."""
    if size > _GRID_LIMIT and not (points == 3 and axes):
        z = _scattered(members, size, max(points, 2 ** int(np.log2(max(512 // members, 16)))))
        if points == 1:  # the first parameter's variance is absorbed
            z[..., 0] = 0
        return torch.from_numpy(z), torch.full(z.shape[1:2], 1 / z.shape[1], dtype=torch.float64)
    if points == 3:
        # Little uncertainty: Gauss's three points on each axis in turn, which drops only mixed fourth moments.
        steps = np.sqrt(max(3, size)) * np.eye(size)[list(varies)]
        z = np.vstack([steps, -steps, np.zeros((1 if len(steps) < max(3, size) else 0, size))])
        shares = np.where(z.any(1), 1 / 2, max(3, size) - len(steps)) / max(3, size)
        return torch.from_numpy(z)[None], torch.from_numpy(shares)
    counts = (points, 3, 2) if members >= _MANY else (points, 9) if size == 2 else (points, 5, 4)
    lines = [_line(counts[axis] if varies[axis] else 1) for axis in range(size)]
    z, shares = (np.stack(np.meshgrid(*parts), -1).reshape(-1, size) for parts in zip(*lines, strict=True))
    return torch.from_numpy(z)[None], torch.from_numpy(shares.prod(-1))


def _line(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's rule is best for smooth integrands; an even grid resolves a narrow one with fewer nodes."""
    if points < 16:
        return hermite(points)
    z = np.linspace(-1, 1, points) * (5.0 if points == 16 else 6.0)
    return z, special.softmax(-0.5 * z**2)


def _scattered(members: int, size: int, count: int) -> np.ndarray:
    """Sobol points and their mirror images, with unit variance; each member has its own."""
    engine = torch.quasirandom.SobolEngine(size, scramble=True, seed=0)
    half = special.ndtri(engine.draw(members * count // 2, dtype=torch.float64).numpy().clip(1e-9, 1 - 1e-9))
    half = half.reshape(members, -1, size)
    half /= np.sqrt((half**2).mean(1, keepdims=True))
    return np.concatenate([half, -half], 1)
