"""What `certify_risk` returns."""

import html
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from anchornet.errors import InputError, warn
from anchornet.inspection.fit import Fit, model_of
from anchornet.inspection.risk.randomised import Randomised
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.distribution.predictive import Predictive
from anchornet.runtime import Stream, generator, seed_or_fresh
from anchornet.threads import single_thread
from anchornet.training.guarantees.losses import Loss, Threshold
from anchornet.training.guarantees.risk import row_losses


class Rate(NamedTuple):
    """The error rate among the rows of one side. The estimates are None where it has no rows."""

    rows: int
    empirical: float | None
    bound: float
    holdout_empirical: float | None
    holdout_bound: float


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RiskCertificate:
    """What `certify_risk` returns. A risk is a mean loss on the scale of 0 to 1.

    No bound is about the fit that was passed in, except with `unseen=True`, where all are.

    Attributes:
        bound: proved, for the randomised predictor that `predict` runs.
        mcallester: the same by McAllester's looser inequality.
        empirical_risk: estimated, for that predictor.
        kl: its divergence from the prior, in nats.
        holdout_bound: proved, for `holdout_fit`.
        holdout_risk: estimated, for `holdout_fit`.
        constant_risk: estimated, for a predictor without columns.
        false_positive, false_negative: for a classifier, the same figures for each kind of error.
        fit: the randomised predictor's posterior, as a `Fit`.
        holdout_fit: a `Fit` of the specification that never saw the rows behind the bounds.
        delta: the chance that a bound is false.
        seed: that of the split.

    Example:
        >>> certificate = an.certify_risk(fit, new, unseen=True, tolerance=2)
        >>> proved, estimated = certificate.holdout_bound, certificate.holdout_risk
    """

    bound: float
    mcallester: float
    empirical_risk: float
    kl: float
    holdout_bound: float
    holdout_risk: float
    constant_risk: float
    false_positive: Rate | None
    false_negative: Rate | None
    delta: float
    target: float | None
    prior: str
    seed: int
    prior_rows: int
    bound_rows: int
    passes: int
    fit: Fit
    holdout_fit: Fit
    notes: list[str] = field(default_factory=list)
    _loss: Loss
    _rule: Threshold | None
    _randomised: Randomised | None

    @property
    def loss(self) -> str:
        """The name of the loss."""
        return self._loss.name

    def in_units(self, risk: float) -> float:
        """Convert a risk.

        Args:
            risk: on the scale of 0 to 1.

        Returns:
            It in the response's units for "absolute", in nats for "nll", and otherwise as it is.
        """
        return self._loss.in_units(risk)

    @property
    def warnings(self) -> list[str]:
        """What weakens the certificate, as sentences."""
        show, found = self._loss.show, []
        if self.bound >= self.constant_risk:
            found.append(f"no better than a constant predictor's estimated risk, {show(self.constant_risk)}")
        if self.target is not None and self.bound > self.target:
            found.append(f"above the target, {show(self.target)}")
        holdout = f" The hold-out bound is {show(self.holdout_bound)}." if self._randomised else ""
        return [f"The risk bound, {show(self.bound)}, is {text}.{holdout}" for text in found]

    @single_thread()
    @torch.no_grad()
    def predict(self, new: Any, *, seed: int | None = None) -> Predictive:
        """Run the randomised predictor, under which each row has its own draw of the weights.

        Args:
            new: a table or a path.
            seed: with None every call draws afresh, as the bound assumes.

        Returns:
            A `Predictive`.
        """
        assert self._randomised is not None
        model, frame = model_of(self.fit), model_of(self.fit).encoder.read(new)
        batch, _, remarks = encoding = model.encoder.encode(frame)
        eta = torch.cat([eta for _, eta in self._randomised.eta(batch, 1, _random(seed))], 1)
        for remark in remarks:
            warn(f"{remark.text}.")
        marginals = Marginals(torch.ones(1, dtype=torch.float64), eta, None)
        found = Predictive(model.family, marginals, trials=batch.trials, classes=self.fit.classes, index=frame.index)
        return model.flagged(found, encoding)

    @single_thread()
    @torch.no_grad()
    def score(self, data: Any, *, seed: int = 0) -> dict[str, float]:
        """Estimate the risks on other rows.

        Args:
            data: rows with a response.
            seed: of the randomised predictor's draws.

        Returns:
            The risks of "randomised", "fit" and "holdout_fit", on the scale of 0 to 1.
        """
        rows = model_of(self.fit).observed(model_of(self.fit).encoder.read(data))
        if not len(rows):
            raise InputError("No row has a response to score.")
        passes = min(100, math.ceil(20_000 / len(rows)))
        found = (
            {"randomised": self._randomised.losses([self._loss], rows, passes, _random(seed))}
            if self._randomised
            else {}
        )
        for name in ("fit", "holdout_fit"):
            found[name] = row_losses(model_of(getattr(self, name)), [self._loss], rows)
        return {name: float(values.mean()) for name, values in found.items()}

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as plain JSON."""
        risks = ("bound", "mcallester", "empirical_risk", "holdout_bound", "holdout_risk", "constant_risk")
        others = ("kl", "delta", "target", "prior", "seed", "prior_rows", "bound_rows", "passes", "warnings", "notes")
        record = {"loss": self.loss, "description": self._loss.describe(), "settings": self._loss.settings()}
        return {
            **record,
            **{name: getattr(self, name) for name in (*risks, *others)},
            "in_units": {name: self.in_units(getattr(self, name)) for name in risks},
            "rule": self._rule and self._rule.settings(),
            "false_positive": self.false_positive and self.false_positive._asdict(),
            "false_negative": self.false_negative and self.false_negative._asdict(),
        }

    def __str__(self) -> str:
        show, rates = self._loss.show, {"false-positive": self.false_positive, "false-negative": self.false_negative}
        sides = [(f"{name} rate", rate) for name, rate in rates.items() if rate]
        count = 2 + 2 * len(sides)
        lines = [
            f"The risk is {self._loss.describe()}, over new rows drawn as these were.",
            "",
            "The randomised predictor (.predict, with fresh weights for each row):",
            line("risk, proved (kl inverse)", f"at most {show(self.bound)}"),
            line("risk, proved (McAllester)", f"at most {show(self.mcallester)}"),
            *(line(f"{name}, proved", f"at most {rate.bound:.2%}") for name, rate in sides),
            line("empirical risk, estimated", show(self.empirical_risk)),
            line("KL divergence from the prior", f"{self.kl:.4g} nats"),
            f"The hold-out fit (.holdout_fit, method {self.holdout_fit.method}, to be used as it is):",
            line("risk, proved", f"at most {show(self.holdout_bound)}"),
            *(line(f"{name}, proved", f"at most {rate.holdout_bound:.2%}") for name, rate in sides),
            line("risk, estimated", show(self.holdout_risk)),
            "A constant predictor:",
            line("risk, estimated", show(self.constant_risk)),
            "",
        ]
        chance = (
            f"Each proved figure fails with probability at most {self.delta:g}, if the rows are independent draws; "
            f"the chance that any fails is at most {min(1, count * self.delta):g}."
        )
        notes = [*(f"Warning: {text}" for text in self.warnings), chance, *self.notes]
        return "\n".join(lines + [f"- {note}" for note in notes])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(str(self))}</pre>'


def _random(seed: int | None) -> torch.Generator:
    return generator(seed_or_fresh(seed), Stream.CERTIFIED_PREDICTIONS)


def line(name: str, value: str) -> str:
    return f"  {name:<31}{value}"
