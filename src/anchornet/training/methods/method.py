"""The contract that every method keeps."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from anchornet.errors import InputError
from anchornet.features.sources import MemorySource, Source
from anchornet.model.latent import CHUNK_ROWS
from anchornet.model.predictor import Predictor
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.spec.options import Options


class Movement(NamedTuple):
    """How far fitting took a finite network."""

    kernel_change: float  # of the last hidden layer's kernel, relative to its size
    kernel_alignment: float
    weight_change: float
    against: str  # what the kernel is compared with


@dataclass(frozen=True, kw_only=True)
class Method(Options, ABC):
    """A way to learn a predictor."""

    @property
    @abstractmethod
    def predictor(self) -> type[Predictor]:
        """The class that `fit` returns."""

    @abstractmethod
    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Predictor: ...

    def held_out(
        self, predictor: Predictor, source: Source, later: Tensor, seed: int, runtime: Runtime
    ) -> Tensor | None:
        """With time=: z at each row, from a fit that never saw it if it is `later`. None if it cannot memorise rows."""
        rows = source.sample
        earlier = self.fit(predictor.problem, MemorySource(rows[~later]), seed, replace(runtime, checkpoint=None))
        z = rows.weight.new_empty(len(rows), predictor.problem.q)
        for own, chosen in ((predictor, ~later), (earlier, later)):
            z[chosen] = torch.cat([own.latent(chunk).centre for chunk in rows[chosen].chunks(CHUNK_ROWS)])
        return z

    def with_effort(self, effort: str) -> Self:
        raise InputError(f"effort={effort!r} is for the default method, and {self.name!r} has only one way to fit.")

    @property
    def may_keep_rows(self) -> bool:
        """Whether a stage may, where held-out rows gain by it."""
        return False

    def may_overfit_noise(self, problem: Problem) -> bool:
        """Whether its estimate of the noise can collapse on a few rows. A posterior over the noise cannot."""
        return True

    def movement(self, predictor: Predictor, source: Source, seed: int) -> Movement | None:
        """For a fit of finite networks to this source with this seed."""
        return None
