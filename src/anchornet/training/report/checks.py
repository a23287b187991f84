"""Checks of a finished fit against its training rows. Each gives a warning with the likely cause and the remedy."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import torch

from anchornet.errors import DETAIL, Revealing
from anchornet.families import advice
from anchornet.features.rows import Rows
from anchornet.model import scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.model import Model
from anchornet.model.problem import Problem
from anchornet.model.stages.monotone.constraint import Monotone
from anchornet.training.preparation import response
from anchornet.training.preparation.prepared import Prepared
from anchornet.training.stages.small_sample import FEW_ROWS

HANDFUL = 3  # rows
DECISIVE = 0.9  # of the sum of squared scores, which is how much each row moves the fit
ERRORS = 5.0  # standard errors: a smaller gap may be chance
MEAN_GAP = 0.2  # sds of the response
SHARE_GAP = 0.05  # in a class's probability
TOO_WIDE = 3.0  # times the response's sd
UNDER_COVERAGE = 0.1  # below the 90% that intervals state
LOPSIDED = 0.2  # by which the share of rows below their median may miss a half
IMPOSSIBLE = 0.05  # the probability below zero at which a 90% interval reaches there
COSTLY = 0.02  # nats a row. A constraint that the truth obeys costs the training rows less, by undoing overfit
FAR_TAIL = 0.25  # of a mean, owed to values beyond any that were seen
TAIL_ROWS, TAIL_DRAWS = 200, 100


def run(checks: "Checks") -> list[str]:
    """One cause has several symptoms, so a symptom is reported only where no cause is found, and then only one."""
    causes = [checks.unbounded(), checks.few_rows(), checks.wild_rows(), checks.bounds(), checks.constraint()]
    symptoms = filter(None, (check() for check in (checks.size, checks.mean, checks.coverage)))
    return list(filter(None, causes)) or list(islice(symptoms, 1))


@dataclass(frozen=True, eq=False)
class Checks:
    model: Model
    prepared: Prepared
    rows: Rows  # some of the training rows
    predictive: Predictive  # of those

    @property
    def name(self) -> str:
        return repr(self.model.encoder.outcome.name)

    @property
    def family(self) -> str:
        return repr(self.model.family.name)

    @cached_property
    def y(self) -> np.ndarray:
        assert self.rows.y is not None
        return self.rows.y.numpy()

    @cached_property
    def share(self) -> np.ndarray:
        return (self.rows.weight / self.rows.weight.sum()).numpy()

    @cached_property
    def means(self) -> np.ndarray:
        return self.predictive.mean()

    @cached_property
    def pit(self) -> np.ndarray:
        return scoring.pit(self.predictive, self.rows)

    @cached_property
    def log_likelihood(self) -> torch.Tensor:
        return scoring.log_likelihood(self.predictive, self.rows)

    @property
    def measured(self) -> bool:
        """Whether y is a number that was seen in every row, so that its moments are known."""
        return self.predictive.classes is None and not self.rows.hides_responses

    def error(self, values: np.ndarray) -> float:
        """The standard error of their weighted mean."""
        return float(np.linalg.norm(self.share * (values - self.share @ values)))

    @property
    def sd(self) -> float:
        return math.sqrt(self.share @ (self.y - self.share @ self.y) ** 2)

    def unbounded(self) -> str | None:
        encoder, inputs = self.model.encoder, set(self.model.predictor.findings.unbounded)
        names = [item.term.name for item, span in zip(encoder.blocks, encoder.spans, strict=True) if inputs & set(span)]
        if not names:
            return None
        return (
            f"The likelihood has no maximum in the slopes of {', '.join(map(repr, names))}: some rows are separated "
            "from the rest, as when all of a level's responses are alike. A weak prior holds the slopes, so read only "
            "the sign of the largest. Merge such levels, or name a shape parameter in constant=."
        )

    def few_rows(self) -> str | None:
        effective_rows, rows = self.prepared.effective_rows, self.prepared.rows
        if round(effective_rows) >= FEW_ROWS:
            return None
        if rows < FEW_ROWS:
            return f"The table has only {rows} rows, so intervals are wide and effects are rough. Gather more rows."
        return (
            f"The {rows:,} rows have an effective sample size of only {effective_rows:.0f}, since a few have "
            "most of the weight or the rest are copies. The fit's intervals are rough: "
            "check the weights, or cap the largest."
        )

    def wild_rows(self) -> str | None:
        """Judged against a fit without covariates and without those rows, and then against the fit itself."""
        problem, sample = self.model.problem, self.prepared.source.sample
        if self.predictive.classes is not None or problem.family.needs_trials:
            return None
        assert sample.y is not None
        middle = sample[sample.y.argsort()[HANDFUL:-HANDFUL]]
        if len(middle) < FEW_ROWS - 2 * HANDFUL or middle.y is None or middle.y.min() == middle.y.max():
            return None
        family = problem.family.latent  # a warp hides far values from the fit, yet keeps them in every mean and sd
        origin, unit = response.start(family, middle)
        null = replace(problem, family=family, origin=origin, unit=unit)
        wild = _decisive(null, torch.zeros(len(sample), problem.q, dtype=torch.float64), sample)
        if not len(wild) and len(self.rows) == len(sample) and not problem.family.swaps_roles:
            latent = self.model.latent(sample)
            wild = _decisive(problem, latent.centre, sample)
        if not len(wild):
            return None
        places = [f"in row {self.prepared.positions[at] + 1}" for at in wild]
        listed = ", ".join(f"{sample.y[at]:g} {place}" for at, place in zip(wild, places, strict=True))
        decided, robust = "the fit", advice.for_outliers(problem.family)
        if problem.family.warped:
            decided, robust = "the warp's tail, and with it the predicted means and sds", "student_t"
        remedy = f"try family={robust!r}, which far values move less" if robust else "leave those rows out"
        text = f"{len(wild)} row(s) decide {decided}: {self.name} is {DETAIL}. Mend a mistake there, or else {remedy}."
        return Revealing.of(text, listed, f"far out {', '.join(places)}")

    def size(self) -> str | None:
        ran_away = not self.log_likelihood.isfinite().all()
        if self.measured and not ran_away:
            with np.errstate(invalid="ignore"):
                typical_sd = np.median(self.predictive[:: math.ceil(len(self.rows) / TAIL_ROWS)].std())
            ran_away = not np.isfinite(self.means).all() or not typical_sd <= TOO_WIDE * self.sd
        if not ran_away:
            return None
        return (
            f"The predictions of {self.name} are not finite, or are far wider than its values. Check the weights and "
            "the offset, and look for levels or columns with few rows. Then try a simpler formula, or another family."
        )

    def bounds(self) -> str | None:
        family = self.model.family
        if not self.measured or family.reach[0] >= 0 or family.kind != "continuous":
            return None
        assert self.prepared.source.sample.y is not None
        y = self.prepared.source.sample.y.numpy()
        better = advice.for_bounds(y)
        if better is None or (below := self.share @ (self.predictive.cdf(0.0) > IMPOSSIBLE)) < 0.5:
            return None
        return (
            f"{self.name} is never negative, but under {self.family} {below:.0%} of its 90% intervals reach below "
            f"zero. Try family={better!r} or 'flexible'."
        )

    def constraint(self) -> str | None:
        if (monotone := self.model.stage(Monotone)) is None:
            return None
        free = self.model.swapped(replace(monotone, ordered=False)).predictive(self.rows)
        costs = (scoring.log_likelihood(free, self.rows) - self.log_likelihood).numpy()
        if self.share @ costs <= max(COSTLY, ERRORS * self.error(costs)):
            return None
        return (
            f"The rows go against monotone=, which costs {self.share @ costs:.2g} nats of likelihood a row. Check its "
            "directions, and see fit.plot_effect of a fit without it."
        )

    def mean(self) -> str | None:
        if self.measured:
            predicted = self.means
            gap = abs(self.share @ (predicted - self.y))
            if gap <= max(MEAN_GAP * self.sd, ERRORS * self.error(predicted - self.y)):
                return None
            found = f"The mean prediction is {self.share @ predicted:.4g}, against {self.share @ self.y:.4g} observed"
        elif self.predictive.classes is not None and self.rows.censored is None:
            table = self.predictive.probabilities().to_numpy()
            errors = table - np.eye(table.shape[1])[self.y.astype(int)]
            worst = int(np.abs(self.share @ errors).argmax())
            if abs(self.share @ errors[:, worst]) <= max(SHARE_GAP, ERRORS * self.error(errors[:, worst])):
                return None
            found = (
                f"The mean probability of {self.predictive.classes[worst]!r} is {self.share @ table[:, worst]:.3f}, "
                f"but its share of the rows is {self.share @ (self.y == worst):.3f}"
            )
        else:
            return None
        return f"{found}. Either {self.family} does not suit {self.name}, or the fit stopped short. Try others."

    def coverage(self) -> str | None:
        if self.predictive.classes is not None:
            return None
        covered, below = scoring.covered(self.pit), self.pit < 0.5
        if 0.9 - self.share @ covered > max(UNDER_COVERAGE, ERRORS * self.error(covered)):
            found = f"90% intervals hold only {self.share @ covered:.0%} of the training rows"
        elif abs(self.share @ below - 0.5) > max(LOPSIDED, ERRORS * self.error(below)):
            found = f"{self.share @ below:.0%} of the training rows lie below their predicted median"
        else:
            return None
        better = advice.for_bounds(self.y)
        if better in (None, self.model.family.name):
            better = "normal_mixture"
        if self.model.encoder.outcome.weights:
            return f"{found}. Check the weights. If they are right, try family={better!r}."
        return f"{found}, so {self.family} probably does not suit {self.name}. Try family={better!r}."


def _decisive(problem: Problem, z: torch.Tensor, rows: Rows) -> list[int]:
    """The fewest rows, up to a handful, that hold nearly all of the first parameter's squared standardised score."""
    score = problem.score(z, rows)
    pulls = rows.weight * score[:, 0].square()
    if z.any():  # the rows have different means, and a score is larger where its mean is better determined
        pulls = pulls / problem.information(z, replace(rows, censored=None), score)[..., 0, 0]
    largest = pulls.topk(min(HANDFUL, len(rows) // FEW_ROWS + 1))
    enough = (largest.values.cumsum(0) > DECISIVE * pulls.sum()).nonzero()
    return largest.indices[: int(enough[0]) + 1].tolist() if len(enough) else []


def far_tail(model: Model, rows: Rows, largest: float | None) -> str | None:
    """A warning if the mean response of these rows owes much to values beyond the `largest` in training."""
    family = model.family
    if (
        largest is None
        or family.horizon
        or not family.never_negative
        or model.encoder.outcome.classes
        or family.needs_trials
    ):
        return None
    predictive = model.predictive(rows[:: math.ceil(len(rows) / TAIL_ROWS)])
    whole, within = predictive.mean().mean(), predictive.sample(TAIL_DRAWS, 0).clip(max=largest).mean()
    if within >= (1 - FAR_TAIL) * whole:
        return None
    return (
        f"{1 - within / whole:.0%} of the mean of {model.encoder.outcome.name!r} comes from beyond {largest:g}, the "
        f"largest value in training. So the assumed tail of {family.name!r} decides it, and not the data. Report the "
        f"ratio for parameter={family.parameters[0].name!r} instead."
    )
