"""The equations of references in several factors, which rows link.

In units of each group's own root, the precision is the identity plus the links. The groups of the largest factor have
none among themselves, so they are eliminated. With B their links to the rest, and C those within the rest, what is left
is S = I + C - B B'. It is factorised where it is small, and solved by conjugate gradients otherwise.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts only when they are used
import torch
from torch import Tensor

from anchornet import failures
from anchornet.runtime import Stream, add_rows, generator
from anchornet.training.references.statistics import Cells

# The most entries of B for a dense solve, which may take DENSE_SIDE times as many multiplications: where that is no
# slower than iterating, and where it is done once so that a fit keeps its errors exactly.
QUICK_ENTRIES, EXACT_ENTRIES, DENSE_SIDE = 2**17, 2**21, 256
MOST_ITERATIONS = 1_000
PROBED = 400  # groups x probes, for each factor's variances: exact up to 20 groups, and within about 1% beyond
MOST_DRAWS, FEWEST_DRAWS = 128, 32  # that stand for the joint error. The first puts an sd within 6%
DRAWN_ENTRIES = 2**24  # groups x q x draws, which a model file holds
CELLS = 2**14  # at a time, in a draw


class Equations(NamedTuple):
    """As in `Precision`."""

    cells: Cells
    information: Tensor
    maps: Tensor | None
    root: Tensor
    prior: Tensor


class Links(ABC):
    """Vectors are (..., groups, q, columns), in units of the roots."""

    def __init__(self, equations: Equations) -> None:
        self.equations = equations
        self.cells, self.information, self.maps, self.root, self.prior = equations
        cells, root = self.cells, self.root
        largest = max(cells.factors, key=len)
        self.largest, self.eliminated = slice(largest.start, largest.stop), cells.factors.index(largest)
        self.q, self.rest = root.shape[-1], cells.groups - len(largest)

    @abstractmethod
    def solve(self, right: Tensor) -> Tensor: ...

    @abstractmethod
    def variances(self) -> Tensor:
        """Of the references themselves, (..., groups, q)."""

    @abstractmethod
    def shared(self) -> Tensor:
        """A root of the covariance, without the identity that the largest factor has given the rest."""

    def blocks(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each pair of factors: each cell's row and column in (C, B), counted in groups, and its q x q link."""
        group = self.cells.group.to(self.root.device)
        place = torch.where(group >= self.largest.stop, group - (self.cells.groups - self.rest), group)
        place[:, self.eliminated] += self.rest - self.largest.start
        roots = [self.root.index_select(-3, codes) for codes in group.T]
        if self.maps is not None:
            roots = [own @ root for own, root in zip(self.maps.unbind(-3), roots, strict=True)]
        for one, other in itertools.permutations(range(len(roots)), 2):
            if one != self.eliminated:
                yield place[:, one], place[:, other], roots[one].mT @ self.information @ roots[other]

    def parted(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the rest and of the largest factor, each as (..., entries, columns)."""
        before, largest, after = vectors.tensor_split([self.largest.start, self.largest.stop], -3)
        return torch.cat([before, after], -3).flatten(-3, -2), largest.flatten(-3, -2)

    def joined(self, rest: Tensor, largest: Tensor) -> Tensor:
        before, after = rest.unflatten(-2, (-1, self.q)).tensor_split([self.largest.start], -3)
        return torch.cat([before, largest.unflatten(-2, (-1, self.q)), after], -3)


class DenseLinks(Links):
    @staticmethod
    def suit(cells: Cells, q: int, most: int) -> bool:
        entries = cells.groups * q
        rest = entries - q * max(map(len, cells.factors))
        return rest * entries <= most and rest**2 * entries <= DENSE_SIDE * most

    def __init__(self, equations: Equations) -> None:
        super().__init__(equations)
        cells, root = self.cells, self.root
        members, q = root.shape[:-3], self.q
        matrix = root.new_zeros(*members, self.rest * cells.groups, q, q)
        for rows, columns, blocks in self.blocks():
            add_rows(matrix, len(members), rows * cells.groups + columns, blocks)
        matrix = matrix.unflatten(-3, (self.rest, -1)).transpose(-3, -2).reshape(*members, self.rest * q, -1)
        within, self.across = matrix.tensor_split([self.rest * q], -1)
        identity = torch.eye(self.rest * q, dtype=root.dtype, device=root.device)
        factor, status = torch.linalg.cholesky_ex(identity + within - self.across @ self.across.mT)
        failures.record("factorisations for several factors", int((status != 0).sum()))
        factor = torch.where(status[..., None, None] != 0, identity, factor)
        self.rest_root = torch.linalg.solve_triangular(factor.mT, identity, upper=True)

    def solve(self, right: Tensor) -> Tensor:
        rest, largest = self.parted(right)
        rest = self.rest_root @ (self.rest_root.mT @ (rest - self.across @ largest))
        return self.joined(rest, largest - self.across.mT @ rest)

    def variances(self) -> Tensor:
        variances = (self.root @ self.shared()).square().sum(-1)
        variances[..., self.largest, :] += self.root[..., self.largest, :, :].square().sum(-1)
        return variances

    def shared(self) -> Tensor:
        return self.joined(self.rest_root, -self.across.mT @ self.rest_root)


class SparseLinks(Links):
    """On the CPU, one member at a time. Its random numbers are always the same, so that iterations can settle."""

    def __init__(self, equations: Equations, tolerance: float) -> None:
        super().__init__(equations)
        self.tolerance = tolerance

    @cached_property
    def members(self) -> list["Reduced"]:
        rows, columns, blocks = zip(*self.blocks(), strict=True)
        entries, q = np.arange(self.q), self.q
        row = torch.cat(rows).cpu().numpy()[:, None, None] * q + entries[:, None]
        column = torch.cat(columns).cpu().numpy()[:, None, None] * q + entries
        row, column = (own.astype(np.int32).ravel() for own in np.broadcast_arrays(row, column))
        found = []
        for values in torch.cat(blocks, -3).reshape(-1, len(row)).cpu().numpy():
            used = values != 0  # under most families, most parameters do not meet
            matrix = scipy.sparse.csr_array(
                (values[used], (row[used], column[used])), (self.rest * q, self.cells.groups * q)
            )
            found.append(Reduced(matrix[:, : self.rest * q], matrix[:, self.rest * q :], self.tolerance))
        return found

    def solve(self, right: Tensor) -> Tensor:
        right = right.expand(*self.root.shape[:-1], -1)
        parts = (own.reshape(-1, *own.shape[-2:]).cpu().numpy() for own in self.parted(right))
        solved = zip(*(member.solve(*own) for member, *own in zip(self.members, *parts, strict=True)), strict=True)
        return self.joined(*(torch.from_numpy(np.stack(own)) for own in solved)).view(right.shape).to(right.device)

    def variances(self) -> Tensor:
        """Hutchinson's estimate of what the links add. A probe touches one parameter of one factor, so that its noise
        shrinks with that one's spread.
        """
        probes = self._probes().to(self.root)
        added = (self.root @ (self.solve(probes) - probes)) * (self.root @ probes)
        return self.root.square().sum(-1) + added.sum(-1)

    def _probes(self) -> Tensor:
        """Random signs. Each entry of each group is in exactly one probe."""
        counts = [min(len(own), math.ceil(PROBED / len(own))) for own in self.cells.factors]
        starts = itertools.accumulate(counts, initial=0)
        sizes = map(len, self.cells.factors)
        probe = torch.cat(
            [start + torch.arange(size) % count for start, size, count in zip(starts, sizes, counts, strict=False)]
        )
        columns = probe[:, None] * self.q + torch.arange(self.q)
        signs = 2 * torch.randint(2, columns.shape, generator=generator(Stream.PROBES)) - 1
        return torch.nn.functional.one_hot(columns) * signs[..., None]

    def shared(self) -> Tensor:
        """Where that is too large, draws from the posterior by perturbed scores (Papandreou and Yuille 2010)."""
        if DenseLinks.suit(self.cells, self.q, EXACT_ENTRIES):
            return DenseLinks(self.equations).shared()
        (member,) = self.members
        count = shared_terms(self.cells, self.q)
        rest = self.parted(self.solve(self._perturbations(count)))[0].cpu().numpy() / math.sqrt(count)
        rest = member.steadied(rest)
        return self.joined(torch.from_numpy(rest), torch.from_numpy(-member.back @ rest)).to(self.root.device)

    def _perturbations(self, count: int) -> Tensor:
        """Scores whose covariance is the precision: the prior's part, and then each cell's."""
        random, prior = generator(Stream.PERTURBATIONS), self.prior.cpu()[..., None]
        scores = torch.randn(*prior.shape[:-1], count, generator=random, dtype=prior.dtype)
        scores = torch.where(prior > 0, scores / prior, 0.0)
        for start in range(0, len(self.cells), CELLS):
            chunk = slice(start, start + CELLS)
            values, vectors = torch.linalg.eigh(self.information[chunk].cpu())
            noise = torch.randn(len(values), self.q, count, generator=random, dtype=torch.float32)
            pulls = vectors * values.clamp_min(0).sqrt()[:, None] @ noise.to(vectors)
            for at, codes in enumerate(self.cells.group[chunk].T):
                scores.index_add_(0, codes, pulls if self.maps is None else self.maps[chunk, at].mT @ pulls)
        return self.root.mT @ scores.to(self.root.device)


def links_for(equations: Equations, tolerance: float) -> Links:
    dense = DenseLinks.suit(equations.cells, equations.root.shape[-1], QUICK_ENTRIES)
    return DenseLinks(equations) if dense else SparseLinks(equations, tolerance)


def shared_terms(cells: Cells, q: int) -> int:
    """The most columns that `Links.shared` has."""
    if DenseLinks.suit(cells, q, EXACT_ENTRIES):
        return q * (cells.groups - max(map(len, cells.factors)))
    return max(FEWEST_DRAWS, min(MOST_DRAWS, DRAWN_ENTRIES // (cells.groups * q)))


class Reduced:
    """S for one member."""

    def __init__(self, within: "scipy.sparse.csr_array", across: "scipy.sparse.csr_array", tolerance: float) -> None:
        self.within, self.across, self.back, self.tolerance = within, across, across.T.tocsr(), tolerance
        self.diagonal = np.maximum(1 - across.power(2).sum(1), np.finfo(float).eps)[:, None]

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return vectors + self.within @ vectors - self.across @ (self.back @ vectors)

    def solve(self, rest: np.ndarray, largest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rest = self._conjugate_gradients(rest - self.across @ largest)
        return rest, largest - self.back @ rest

    def _conjugate_gradients(self, right: np.ndarray) -> np.ndarray:
        """All columns at once, preconditioned by the diagonal. A column leaves once it has settled."""
        solution, columns = np.zeros_like(right), np.arange(right.shape[1])
        residual, direction = right, right / self.diagonal
        size = np.einsum("ij,ij->j", residual, direction)
        enough = self.tolerance**2 * size
        for _ in range(MOST_ITERATIONS):
            if not (going := size > enough[columns]).all():
                columns, size = columns[going], size[going]
                residual, direction = residual.compress(going, 1), direction.compress(going, 1)
            if not len(columns):
                break
            image = self.times(direction)
            length = size / np.einsum("ij,ij->j", direction, image)
            solution[:, columns] += length * direction
            residual = residual - length * image
            scaled, before = residual / self.diagonal, size
            size = np.einsum("ij,ij->j", residual, scaled)
            direction = scaled + size / before * direction
        else:
            failures.record("solves for several factors", len(columns))
        return solution

    def steadied(self, draws: np.ndarray) -> np.ndarray:
        """Scaled to a less noisy variance for each entry: the known one given the others, plus that of its mean."""
        means = draws - self.times(draws) / self.diagonal
        variance = 1 / self.diagonal + np.square(means).sum(1, keepdims=True)
        sizes = np.linalg.norm(draws, axis=1, keepdims=True)
        return draws * np.sqrt(variance) / np.maximum(sizes, np.finfo(float).eps)
