"""The contract of a predictor, which is what a method learns. docs/architecture.md gives the symbols and shapes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from anchornet.errors import InputError
from anchornet.features.rows import Rows
from anchornet.model.latent import LatentGaussian
from anchornet.model.problem import UNSTORED, Problem
from anchornet.theory.networks import Network


class References(NamedTuple):
    """Posterior means and sds on the scale of z. A group's value is r0 plus its own deviation."""

    population: Tensor  # (q,)
    population_sd: Tensor
    spread: Tensor  # s, (factors, q)
    group: Tensor  # (groups, q)
    group_sd: Tensor
    correlation: Tensor | None = None  # (factors, q, q): a root of that between a group's entries, if there is any


def prior_roots(spread: Tensor, correlation: Tensor | None) -> Tensor:
    """Of the covariance of a group's deviation, for each factor."""
    return torch.diag_embed(spread) if correlation is None else spread[..., None] * correlation


class Estimates(NamedTuple):
    mean: Tensor
    sd: Tensor
    freedom: Tensor  # of Student's t; undefined where the prior or the method rules out a test


class Fold(NamedTuple):
    """Some rows, and the part of a fit that was not trained on them. That predicts them as the whole does new rows."""

    predictor: "Predictor"
    rows: Rows


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What a method has to say about its own fit. Notes and warnings are sentences, which the report keeps."""

    notes: list[str] = field(default_factory=list, metadata=UNSTORED)
    warnings: list[str] = field(default_factory=list, metadata=UNSTORED)
    folds: list[Fold] = field(default_factory=list, repr=False, metadata=UNSTORED)
    diagnostics: dict[str, float] = field(default_factory=dict)
    unbounded: list[int] = field(default_factory=list)  # the columns of x whose slopes have no best value


class PlainNetwork(NamedTuple):
    """The network that the audit's theory is about."""

    network: Network
    finite: bool  # False where the fit is its infinitely wide limit
    additions: str = ""  # what the fit has beside it, such as "the input scales"


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictor(ABC):
    """A frozen dataclass, whose typed fields are all that a model file holds: tensors on the CPU, numbers, text, and
    lists and dataclasses of those.

    A row's result never depends on the other rows of its batch, and callers pass a few thousand rows at a time.
    """

    keeps_rows: ClassVar[bool] = False  # whether it is its training rows, so that a file of it gives them away

    problem: Problem = field(metadata=UNSTORED)  # a file holds it beside the family
    findings: Findings = field(default_factory=Findings)

    @abstractmethod
    def latent(self, batch: Rows) -> LatentGaussian:
        """The posterior of each row's z."""

    @abstractmethod
    def paths(self, batch: Rows, count: int, seed: int) -> LatentGaussian:
        """`count` equally weighted draws of the fitted functions, the same ones for any rows given the seed.

        Here `covariance` holds only what is independent between rows.
        """

    @abstractmethod
    def components(self, batch: Rows) -> dict[str, Tensor]:
        """The posterior means of "reference" and of the three components, each (rows, q). They sum to that of z."""

    @abstractmethod
    def references(self) -> References: ...

    @property
    def plain_network(self) -> PlainNetwork | None:
        return None

    def coefficients(self, output: int, contrasts: Tensor) -> Estimates:
        """Sums of the intercept and the slopes of one entry of z, at the population's reference: (sums, 1 + inputs)."""
        raise InputError("Only method='linear' has coefficients. For any other fit, use fit.effects(data).")

    @property
    def exact(self) -> bool:
        """Whether it has `errors` and `freedom`, so that effects need no draws."""
        return False

    def errors(self, rows: Rows, slopes: Tensor) -> Tensor:
        """Of sums over the rows with these `slopes` in z, (rows, q, sums), as factors of standard normal terms."""
        raise NotImplementedError

    def freedom(self, errors: Tensor, output: int) -> Tensor:
        """As in `Estimates`, for figures of one entry of z with these `errors`, (figures, terms)."""
        raise NotImplementedError

    def debiased(self) -> Self:
        """The posterior to take effects from, where regularisation that helps predictions would bias them."""
        return self

    def quick(self) -> Self:
        """The same to about six digits, for work that takes very many evaluations."""
        return self

    def loosened(self, groups: Tensor) -> Self:
        """A posterior in which these groups' references have a `loading`, so that given rows can update them."""
        return self
