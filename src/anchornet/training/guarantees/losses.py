"""Losses in [0, 1]. Whatever they take from data comes from other rows than those of the bound."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from anchornet.data import labels
from anchornet.errors import InputError, check_number, unknown
from anchornet.families import Family
from anchornet.features.rows import Rows
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.problem import Problem
from anchornet.spec.outcome import Outcome
from anchornet.training.report.constant import Constant

LOSSES = ("zero_one", "brier", "absolute", "nll", "tolerance")
NLL_ABOVE, NLL_BELOW = 3.0, 5.0  # the default range, in nats about a constant predictor's median


class Loss(ABC):
    """A loss reads one thing from a prediction, its forecast: class probabilities, a mean or a log density."""

    name: ClassVar[str]
    binary: ClassVar[bool] = False  # whether it is always 0 or 1

    @abstractmethod
    def forecast(self, family: Family, eta: Tensor, y: Tensor) -> Tensor:
        """From one draw of the weights."""

    @abstractmethod
    def read(self, predictive: Predictive, y: Tensor) -> Tensor:
        """The forecast of a fit."""

    @abstractmethod
    def raw(self, forecast: Tensor, y: Tensor) -> Tensor:
        """The loss before it is clipped; NaN where the forecast is."""

    @abstractmethod
    def describe(self) -> str:
        """What the risk is."""

    def __call__(self, forecast: Tensor, y: Tensor) -> Tensor:
        """A forecast that is undefined has the worst loss, so the bound covers it."""
        loss = self.raw(forecast, y)
        return torch.where(loss.isnan(), 1.0, loss).clamp(0, 1)

    def surrogate(self, forecast: Tensor, y: Tensor) -> Tensor:
        """A stand-in to train on, whose gradient does not vanish at the clip."""
        raw = self.raw(forecast, y)
        return raw.clamp(0, 1) + 0.1 * (raw - 1).relu().log1p()

    def constant(self, problem: Problem, constant: Constant, rows: Rows) -> Tensor:
        """The forecast at `rows` of a predictor that ignores the covariates."""
        assert rows.y is not None
        return self.forecast(problem.family.given(rows.trials), constant.eta(problem, rows), rows.y)

    def in_units(self, risk: float) -> float:
        return risk

    def show(self, risk: float) -> str:
        return f"{risk:.2%}" if self.binary else f"{risk:.4f}"

    def promise(self, bound: float) -> str:
        return f"{self.describe()}{',' if ',' in self.describe() else ''} is at most {self.show(bound)}"

    def settings(self) -> dict[str, Any]:
        return {}


class ClassLoss(Loss):
    def forecast(self, family: Family, eta: Tensor, y: Tensor) -> Tensor:
        return family.probabilities(eta)

    def read(self, predictive: Predictive, y: Tensor) -> Tensor:
        return torch.tensor(predictive.probabilities().to_numpy())


def _one_hot(y: Tensor, forecast: Tensor) -> Tensor:
    return y[..., None] == torch.arange(forecast.shape[-1], device=y.device)


class ZeroOne(ClassLoss):
    name = "zero_one"
    binary = True

    def raw(self, forecast: Tensor, y: Tensor) -> Tensor:
        return (forecast.argmax(-1) != y) + 0 * forecast.sum(-1)

    def surrogate(self, forecast: Tensor, y: Tensor) -> Tensor:
        logs, true = (forecast + 1e-30).log(), _one_hot(y, forecast)
        return (2 * (logs.masked_fill(true, -math.inf).amax(-1) - (logs * true).sum(-1))).sigmoid()

    def describe(self) -> str:
        return "the share of rows whose likeliest class is wrong"


@dataclass(frozen=True)
class Threshold(ZeroOne):
    """One class against the rest."""

    positive: Any
    code: int
    threshold: float

    def raw(self, forecast: Tensor, y: Tensor) -> Tensor:
        return ((forecast[..., self.code] > self.threshold) != (y == self.code)) + 0 * forecast.sum(-1)

    def surrogate(self, forecast: Tensor, y: Tensor) -> Tensor:
        margin = forecast[..., self.code].logit(1e-15) - math.log(self.threshold / (1 - self.threshold))
        return torch.where(y == self.code, -2 * margin, 2 * margin).sigmoid()

    def describe(self) -> str:
        return f"the error rate of saying {self.positive!r} where its probability exceeds {self.threshold:g}"

    def settings(self) -> dict[str, Any]:
        return {"positive": self.positive, "threshold": self.threshold}


class Brier(ClassLoss):
    name = "brier"

    def raw(self, forecast: Tensor, y: Tensor) -> Tensor:
        return (forecast - _one_hot(y, forecast).double()).square().sum(-1) / 2

    def describe(self) -> str:
        return "the Brier score, which is half the squared distance from the class probabilities to the true class"


@dataclass(frozen=True)
class Absolute(Loss):
    name = "absolute"

    response: str
    size: float
    scores: list[float] | None  # of an ordinal response's classes

    def forecast(self, family: Family, eta: Tensor, y: Tensor) -> Tensor:
        return family.mean(eta) if self.scores is None else family.probabilities(eta) @ eta.new_tensor(self.scores)

    def read(self, predictive: Predictive, y: Tensor) -> Tensor:
        return torch.tensor(predictive.mean())

    def errors(self, forecast: Tensor, y: Tensor) -> Tensor:
        return (forecast - _values(y, self.scores)).abs()

    def raw(self, forecast: Tensor, y: Tensor) -> Tensor:
        return self.errors(forecast, y) / self.size

    def constant(self, problem: Problem, constant: Constant, rows: Rows) -> Tensor:
        values = constant.quantiles
        return values[replace(self, scores=None)(values[:, None], values).mean(1).argmin()].expand(len(rows))

    def describe(self) -> str:
        return f"the absolute error of the predicted mean of {self.response!r}, counted up to {self.size:.4g} a row"

    def in_units(self, risk: float) -> float:
        return risk * self.size

    def show(self, risk: float) -> str:
        return f"{risk:.4f} ({self.in_units(risk):.4g} in units of {self.response!r})"

    def promise(self, bound: float) -> str:
        return (
            f"the predicted mean misses {self.response!r} by at most {self.in_units(bound):.4g} on average, counting "
            f"no miss as more than {self.size:.4g}"
        )

    def settings(self) -> dict[str, Any]:
        return {"clip": self.size}


class Tolerance(Absolute):
    name = "tolerance"
    binary = True
    in_units, show, promise = Loss.in_units, Loss.show, Loss.promise

    def raw(self, forecast: Tensor, y: Tensor) -> Tensor:
        return (self.errors(forecast, y) > self.size) + 0 * forecast

    def surrogate(self, forecast: Tensor, y: Tensor) -> Tensor:
        return (4 * (self.errors(forecast, y) / self.size + 1e-9).log()).sigmoid()

    def describe(self) -> str:
        return f"the share of rows whose predicted mean misses {self.response!r} by more than {self.size:g}"

    def settings(self) -> dict[str, Any]:
        return {"tolerance": self.size}


@dataclass(frozen=True)
class LogLoss(Loss):
    name = "nll"

    low: float
    high: float

    def forecast(self, family: Family, eta: Tensor, y: Tensor) -> Tensor:
        return family.log_prob(y, eta)

    def read(self, predictive: Predictive, y: Tensor) -> Tensor:
        return predictive.log_likelihood(y)

    def raw(self, forecast: Tensor, y: Tensor) -> Tensor:
        return (-forecast - self.low) / (self.high - self.low)

    def describe(self) -> str:
        return f"the negative log likelihood, clipped for each row to between {self.low:.4g} and {self.high:.4g} nats"

    def in_units(self, risk: float) -> float:
        return self.low + risk * (self.high - self.low)

    def show(self, risk: float) -> str:
        return f"{risk:.4f} ({self.in_units(risk):.4g} nats)"

    def settings(self) -> dict[str, Any]:
        return {"floor": self.low, "clip": self.high}


def _values(y: Tensor, scores: list[float] | None) -> Tensor:
    return y if scores is None else y.new_tensor(scores)[y.long()]


@dataclass(frozen=True)
class Choice:
    """The user's options for the loss."""

    name: str = "auto"
    clip: float | None = None
    tolerance: float | None = None
    threshold: float | None = None
    positive: Any = None

    def __post_init__(self) -> None:
        if self.name not in ("auto", *LOSSES):
            raise unknown("loss", self.name, ("auto", *LOSSES))
        if self.clip is not None:
            check_number("clip", self.clip, -math.inf if self.name == "nll" else 0.0)
        if self.tolerance is not None:
            check_number("tolerance", self.tolerance, closed=True)
        if self.threshold is not None:
            check_number("threshold", self.threshold, 0, 1)

    def rule(self, classes: list | None) -> Threshold | None:
        """The decision whose false-positive and false-negative rates are bounded, where there is one."""
        if self.positive is None and self.threshold is None and len(classes or ()) != 2:
            return None
        if classes is None:
            raise InputError("threshold= and positive= are for a response with classes.")
        if self.positive is None and len(classes) > 2:
            raise InputError("With more than two classes, threshold= needs positive=, the class that it is for.")
        keys = [labels.key(label) for label in classes]
        if self.positive is not None and labels.key(self.positive) not in keys:
            raise unknown("class", self.positive, classes)
        code = 1 if self.positive is None else keys.index(labels.key(self.positive))
        return Threshold(classes[code], code, float(self.threshold or 0.5))

    def learn(self, outcome: Outcome, problem: Problem, constant: Constant) -> Loss:
        """The loss, with its range set by how a constant did on other rows."""
        classes, name = outcome.classes, self.name
        if name == "auto":
            numeric = classes is None or self.clip is not None
            name = "tolerance" if self.tolerance is not None else "absolute" if numeric else "zero_one"
        if (name == "tolerance") != (self.tolerance is not None):
            raise InputError("loss='tolerance' needs tolerance=, the largest error to forgive; no other loss takes it.")
        if self.clip is not None and name not in ("absolute", "nll"):
            raise InputError(f"clip= is for the losses 'absolute' and 'nll', not {name!r}.")
        if name == "nll":
            return self._log_loss(problem, constant.nll)
        if name in ("absolute", "tolerance"):
            return self._error(outcome, problem.family, constant.sd)
        if classes is None:
            raise InputError(f"loss={name!r} is for classes. For numbers use 'absolute', 'tolerance' or 'nll'.")
        return Brier() if name == "brier" else self.rule(classes) or ZeroOne()

    def _error(self, outcome: Outcome, family: Family, sd: float) -> Loss:
        scores = outcome.classes
        if scores is not None:
            numbers = family.kind == "ordinal" and not any(isinstance(s, str | bool) for s in scores)
            if not numbers or scores != sorted(scores):
                raise InputError("Labels have no size, so no error either. Use loss='zero_one', 'brier' or 'nll'.")
        if self.tolerance is not None:
            return Tolerance(outcome.name, float(self.tolerance), scores)
        return Absolute(outcome.name, float(self.clip or sd or 1.0), scores)

    def _log_loss(self, problem: Problem, centre: float) -> Loss:
        low = centre - NLL_BELOW if problem.family.kind in ("continuous", "mixed") else 0.0
        high = centre + NLL_ABOVE if self.clip is None else float(self.clip)
        if not high > low:
            raise InputError(f"clip is the most nats that a row counts, and must exceed {low:.4g}, the least.")
        return LogLoss(low, high)
