"""The contract that every method keeps. docs/architecture.md gives the symbols and the shapes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, Self

from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.data.encoding.numbers import Tails
from anchornet.errors import InputError
from anchornet.methods.problem import Problem
from anchornet.networks import Network
from anchornet.predictive import Predictive
from anchornet.runtime import Runtime

if TYPE_CHECKING:
    from anchornet.methods.bayes.svi import SVI


class Field(NamedTuple):
    """z at some rows, in float64 on the CPU: a mixture over members of

        mean + Normal(0, covariance) + loading @ u,

    where u is standard normal, with q entries for each factor that the rows of a group share. So `loading` carries what
    is unknown about a group's reference alone (for an unseen group, the whole spread s), and `covariance` the rest.
    """

    weights: Tensor  # (members,)
    mean: Tensor  # (members, rows, q)
    covariance: Tensor | None = None  # broadcastable to (members, rows, q, q)
    loading: Tensor | None = None  # (members, rows, q, factors * q); None without groups


class References(NamedTuple):
    """Posterior means and sds on the scale of z. A group's value is r0 plus its own deviation."""

    population: Tensor  # (q,)
    population_sd: Tensor
    spread: Tensor  # s, (factors, q)
    group: Tensor  # (groups, q)
    group_sd: Tensor


class Fields(Protocol):
    """What predictions need of a posterior. Wrappers of one give it too."""

    @property
    def problem(self) -> Problem: ...

    def field(self, batch: Batch) -> Field: ...

    def paths(self, batch: Batch, count: int, seed: int) -> Field: ...

    def components(self, batch: Batch) -> dict[str, Tensor]: ...

    def loosened(self, groups: Tensor) -> "Fields": ...


@dataclass(frozen=True)
class HeldOutScores:
    rows: int
    scores: list[float]  # the means of `row_scores`
    parts: list[tuple[Predictive, Batch]] = field(default_factory=list, repr=False, metadata={"stored": False})


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What a method has to say about its own fit. Notes and warnings are sentences."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    diagnostics: dict[str, float] = field(default_factory=dict)
    held_out: HeldOutScores | None = None
    unbounded: list[int] = field(default_factory=list)  # the columns of x whose slopes have no best value


class PlainNetwork(NamedTuple):
    """The network that the audit's theory is about."""

    network: Network
    finite: bool  # False where the fit is its infinitely wide limit
    additions: str = ""  # what the fit has beside it, such as "the input scales"


class Movement(NamedTuple):
    """How far fitting took a finite network."""

    kernel_change: float  # of the last hidden layer's kernel, relative to its size
    kernel_alignment: float
    weight_change: float
    against: str  # what the kernel is compared with


@dataclass(frozen=True, kw_only=True, eq=False)
class Posterior(ABC):
    """A frozen dataclass, whose typed fields are all that a model file holds: tensors on the CPU, numbers, text, and
    lists and dataclasses of those.

    A row's result never depends on the other rows of its batch, and callers pass a few thousand rows at a time.
    """

    keeps_rows: ClassVar[bool] = False  # whether it is its training rows, so that a file of it gives them away

    problem: Problem
    findings: Findings = field(default_factory=Findings)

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

    @property
    def plain_network(self) -> PlainNetwork | None:
        return None

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """The slopes of z on x at the population's reference: means (q, inputs), covariances (q, inputs, inputs)."""
        raise InputError("Only method='linear' has coefficients. For any other fit, use fit.effects(data).")

    def debiased(self) -> Self:
        """The posterior to take effects from, where regularisation that helps predictions would bias them."""
        return self

    def quick(self) -> Self:
        """The same to about six digits, for work that takes very many evaluations."""
        return self

    def loosened(self, groups: Tensor) -> Self:
        """A posterior in which these groups' references have a `loading`, so that given rows can update them."""
        return self


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """The options of a method: a frozen dataclass of JSON values, checked on construction.

    The layers above never ask which method they have, only what it declares here.
    """

    name: ClassVar[str]
    title: ClassVar[str] = "fit"  # what the audit calls it, after "the"
    theory: ClassVar[str | None] = None  # which theory of networks describes it; a key of the audit's THEORY
    linear: ClassVar[bool] = False  # whether z is linear in x, so that the audit has nothing simpler to compare it with
    interacts: ClassVar[bool] = True  # whether it finds interactions itself, so that a:b needs no inputs
    random: ClassVar[bool] = False  # whether the seed changes the fit
    stops_early: ClassVar[bool] = False  # whether it is stopped and calibrated on held-out rows, and so has no prior
    streams: ClassVar[bool] = False  # whether it can fit a table that is not in memory
    threaded: ClassVar[bool] = False  # whether its operations are large enough to gain from torch's threads
    resumes: ClassVar[bool] = False  # whether it uses Runtime.checkpoint
    pools_levels: ClassVar[bool] = False  # whether it reads Batch.levels, so that rare levels need no columns of x
    rehearses: ClassVar[bool] = False  # whether it has `rehearse`, by which family="auto" chooses
    drifts: ClassVar[bool] = False  # whether it serves time=: it heeds Batch.drift, and its residuals are honest
    tails: ClassVar[Tails] = "squashed"  # what it wants done with far-out numbers

    @property
    @abstractmethod
    def posterior(self) -> type[Posterior]:
        """The class that `fit` returns."""

    @abstractmethod
    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Posterior: ...

    def rehearse(self, problem: Problem, source: Source, seed: int) -> list[tuple[Predictive, Batch]]:
        """A quick fit's predictions of rows that it held out. The rows must not depend on the family."""
        raise NotImplementedError

    def held_out(self, posterior: Posterior, source: Source, seed: int) -> Tensor | None:
        """For a method that could memorise rows: z at each, from the parts of the fit that held it out, if any did."""
        return None

    def may_overfit_noise(self, problem: Problem) -> bool:
        """Whether its estimate of the noise can collapse on a few rows. A posterior over the noise cannot."""
        return True

    def movement(self, posterior: Posterior, source: Source, seed: int) -> Movement | None:
        """For a fit of finite networks to this source with this seed."""
        return None

    def variational(self) -> "SVI | None":
        """The options for a risk certificate's randomised predictor, if this method has any."""
        return None
