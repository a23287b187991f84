"""The contract that every method keeps."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.data.encoding.numbers import Tails
from anchornet.errors import InputError
from anchornet.methods.problem import Problem
from anchornet.runtime import Runtime


class Field(NamedTuple):
    """z at some rows, in float64 on the CPU: a mixture over members of

        mean + Normal(0, covariance) + loading @ u,

    where u is standard normal and shared by the rows of a group. So `loading` carries what is unknown about a group's
    reference given everything else (for an unseen group, the whole spread s), and `covariance` carries the rest.
    """

    weights: Tensor  # (members,)
    mean: Tensor  # (members, rows, q)
    covariance: Tensor | None = None  # broadcastable to (members, rows, q, q)
    loading: Tensor | None = None  # (members, rows, q, q); None without groups


class References(NamedTuple):
    """Posterior means and sds on the scale of z. A group's value is r itself, not r - r0."""

    population: Tensor  # (q,)
    population_sd: Tensor
    spread: Tensor  # s, (q,); zero without groups
    group: Tensor  # (groups, q)
    group_sd: Tensor


class Fields(Protocol):
    """What predictions need of a posterior. Wrappers of one give it too."""

    @property
    def problem(self) -> Problem: ...

    def field(self, batch: Batch) -> Field: ...

    def paths(self, batch: Batch, count: int, seed: int) -> Field: ...

    def loosened(self, groups: Tensor) -> "Fields": ...


@dataclass(frozen=True)
class Posterior(ABC):
    """Named tensors on the CPU and JSON, which are all that a model file holds.

    The summary prints info["notes"], and the fit warns of info["warnings"]; both are lists of sentences.
    info["network"] is the JSON of the plain Network, where the method has one.
    A row's result never depends on the other rows of its batch, and callers pass a few thousand rows at a time.
    """

    problem: Problem
    tensors: dict[str, Tensor]
    info: dict[str, Any]

    @abstractmethod
    def field(self, batch: Batch) -> Field:
        """The posterior of each row's z."""

    @abstractmethod
    def paths(self, batch: Batch, count: int, seed: int) -> Field:
        """`count` equally weighted draws of the fitted functions, the same ones for any rows given the seed.

        Here `covariance` holds only what is independent between rows.
        """

    @abstractmethod
    def components(self, batch: Batch) -> dict[str, Tensor]:
        """The posterior means of "reference" and of the three components, each (rows, q). They sum to that of z."""

    @abstractmethod
    def references(self) -> References: ...

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """The slopes of z on x at the population's reference: means (q, inputs), covariances (q, inputs, inputs)."""
        raise InputError("Only method='linear' has coefficients. For any other fit, use fit.effects(data).")

    def debiased(self) -> Self:
        """The posterior to take effects from, where regularisation that helps predictions would bias them."""
        return self

    def loosened(self, groups: Tensor) -> Self:
        """A posterior in which these seen groups' references have a `loading`, so that new rows can update them."""
        return self


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """The options of a method: a frozen dataclass of JSON values, checked on construction."""

    name: ClassVar[str]
    random: ClassVar[bool] = False  # whether the seed changes the fit
    streams: ClassVar[bool] = False  # whether it can fit a table that is not in memory
    threaded: ClassVar[bool] = False  # whether its operations are large enough to gain from torch's threads
    resumes: ClassVar[bool] = False  # whether it uses Runtime.checkpoint
    tails: ClassVar[Tails] = "squashed"  # what it wants done with far-out numbers

    @property
    @abstractmethod
    def posterior(self) -> type[Posterior]:
        """The class that `fit` returns."""

    def may_overfit_noise(self, problem: Problem) -> bool:
        """Whether its estimate of the noise can collapse on a few rows. A posterior over the noise cannot."""
        return True

    @abstractmethod
    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Posterior: ...
