"""How family="auto" chooses: the simplest candidate that no other clearly beats on rows that its pilot fit held out."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from anchornet.errors import InputError, Notes
from anchornet.families import Family, noise
from anchornet.features.encoder import Encoder
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model import scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.problem import Problem
from anchornet.model.scoring import Predicted, Scores
from anchornet.threads import side_by_side
from anchornet.training.drift import fitting as drift
from anchornet.training.preparation import pilots, problems
from anchornet.training.preparation.candidates import Candidates

FEWEST_ROWS = 20  # with fewer, only the support decides
CLEAR = 2.0  # paired standard errors
# Smaller differences are luck between two quick fits: in nats, and as shares of the CRPS and of the squared error.
MATERIAL = {"nll": 0.01, "crps": 0.01, "squared error": 0.03}
MIXTURE_PRICE = 0.05  # nats a row, for its eight parameters that nobody can read, and twice the time
WILD = 4.0  # nats: the most that one row counts, so that a few cannot decide
SPILT = 0.01  # of the predictions' mass, where the response cannot be
BINS, BIN_ROWS = 5, 50  # of the predicted means, in which actual and expected must agree
# They disagree by so many standard errors, if that is also this share of the response's sd.
MEAN_ERRORS, MEAN_GAP = 3.5, 0.1
UNCOVERED = 0.05  # by which its 90% intervals may fall short in any case
# Nats that a shape for the noise gains, from which a family with tails of its own is tried. Without time= the fit will
# get that shape anyway, and such a family gains only a steadier mean.
FAR_FROM_NORMAL, NOT_NORMAL = 0.12, 0.01


class Gain(NamedTuple):
    value: float
    error: float
    material: float

    @property
    def clear(self) -> bool:
        return self.value > max(CLEAR * self.error, self.material)


@dataclass(frozen=True, eq=False)
class Trial:
    family: Family
    parts: list[Predicted]
    scores: Scores

    @cached_property
    def share(self) -> np.ndarray:
        return self.scores["weight"] / self.scores["weight"].sum()

    def _error(self, terms: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        """The standard error of a sum of centred terms, one for each of these rows."""
        return float(np.linalg.norm(np.bincount(np.unique(self.scores["unit"][rows], return_inverse=True)[1], terms)))

    def gain_over(self, other: "Trial", loss: str) -> Gain:
        if loss not in self.scores:  # censoring hides it
            return Gain(0.0, 0.0, 0.0)
        gains = other.scores[loss] - self.scores[loss]
        gains = gains.clip(-WILD, WILD) if loss == "nll" else gains / (self.share @ other.scores[loss] or 1.0)
        value, price = self.share @ gains, MIXTURE_PRICE if self.family.swaps_roles else 0.0
        return Gain(value, self._error(self.share * (gains - value)), max(MATERIAL[loss], price))

    def beats(self, other: "Trial") -> bool:
        """The likelihood sees a shape on fewer rows than the CRPS does, but says less about the centre."""
        lost = any(other.gain_over(self, loss).clear for loss in ("crps", "squared error"))
        return self.gain_over(other, "crps").clear or (self.gain_over(other, "nll").clear and not lost)

    def is_ahead_of(self, other: "Trial") -> bool:
        return self.gain_over(other, "nll").value > 0 and self.gain_over(other, "crps").value >= 0

    @property
    def spills(self) -> bool:
        return bool(self.share @ self.scores["spilt"] > SPILT)

    @property
    def covers(self) -> bool:
        """Whether its 90% intervals are not clearly too narrow, as a Poisson's are for overdispersed counts."""
        covered = self.share @ self.scores["covered"]
        return bool(
            0.9 - covered <= max(MEAN_ERRORS * self._error(self.share * (self.scores["covered"] - covered)), UNCOVERED)
        )

    @property
    def is_lopsided(self) -> bool:
        """Whether its errors have a clear mean, as a Student's t's do where the far ones fall on one side."""
        if "mean" not in self.scores:
            return False
        errors = self.scores["y"] - self.scores["mean"]
        bias = self.share @ errors
        return bool(abs(bias) > MEAN_ERRORS * self._error(self.share * (errors - bias)))

    @cached_property
    def has_right_means(self) -> bool:
        """Whether actual and expected agree, in total and in each bin of its own predictions."""
        if "mean" not in self.scores:
            return True
        y, mean, share = self.scores["y"], self.scores["mean"], self.share
        # A bin that happens to lack its large values shows too small a variance, so the predicted one counts too.
        stated = self.scores["variance"].clip(max=np.quantile(self.scores["variance"], 0.95))
        bins = np.array_split(mean.argsort(), np.clip(len(y) // BIN_ROWS, 1, BINS))
        least = MEAN_GAP * np.sqrt(share @ (y - share @ y) ** 2)
        for rows in (np.arange(len(y)), *bins):
            own = share[rows] / share[rows].sum()
            variance = max(self._error(own * (y[rows] - own @ y[rows]), rows) ** 2, own**2 @ stated[rows])
            if not abs(own @ (y - mean)[rows]) <= max(MEAN_ERRORS * np.sqrt(variance), least):
                return False
        return True


@dataclass(frozen=True, eq=False)
class Choice:
    candidates: Candidates
    encoder: Encoder
    source: Source

    def problem(self, family: Family) -> Problem:
        return problems.settled(self.candidates.spec, self.encoder, family, self.source)[1]

    def provisional(self) -> Problem | None:
        """For a pilot that comes before the choice: under the first family that is made for this support, if any."""
        with suppress(InputError, StopIteration):
            return self.problem(next(own for own in self.candidates.first if own.latent.name != "normal"))
        return None

    def pick(self, notes: Notes) -> Family:
        candidates, spec, trials = self.candidates, self.candidates.spec, []
        listed = candidates.first
        is_open = len(listed) > 1 or (listed[0].name == "normal" and (spec.time or not candidates.looks_normal))
        if is_open and len(self.source.sample) >= FEWEST_ROWS:
            trials = [own for own in side_by_side(self._trial, listed) if own]
        if not trials:
            notes.note(f"family='auto' picked {listed[0].name!r}, the simplest for {candidates.support} such as these.")
            return listed[0]
        best = _simplest_unbeaten(trials)
        if best.family.kind == "continuous" and (tails := self._for_tails(best)):
            tried = [own for own in side_by_side(self._trial, tails) if own and not own.spills]
            # Without time= such a family is there only for a steadier mean, which must then be the mean.
            trials += [own for own in tried if spec.time or not own.is_lopsided]
            best = _simplest_unbeaten(trials)
        notes.note(_reason(best, trials, candidates.support))
        return best.family

    def _for_tails(self, best: Trial) -> list[Family]:
        """A family's tails are those of its noise, which are lost where a forecast owes more to its drift."""
        errors = scoring.normal_errors(best.parts)
        if self.encoder.clock and (best.family.name != "normal" or errors.unsure.median() > 1):
            return []
        shape, misfit = noise.learn(errors)
        if misfit <= (NOT_NORMAL if self.encoder.clock else FAR_FROM_NORMAL) and best.has_right_means:
            return []
        return self.candidates.for_tails(far_mode=not best.has_right_means or bool(shape and shape.has_far_part))

    def _trial(self, family: Family) -> Trial | None:
        """None if the family cannot be fitted, as with an offset that is far too wide for a logarithm."""
        rows, clock = self.source.subset(pilots.ROWS), self.encoder.clock
        values = np.unique(rows.fields()["y"].numpy())
        edges = np.r_[-np.inf, values[:-1] / 2 + values[1:] / 2, np.inf]
        with suppress(InputError), np.errstate(all="ignore"):
            if clock:
                forecasts = drift.trial(self.problem(family), self.source.sample, clock)
                parts = [(forecasts.predictive, forecasts.rows)]
                scores = _scaled(_scores(*parts[0], edges, self.candidates.support), forecasts.naive.scale)
            else:
                parts = pilots.predictions(self.candidates.spec, self.problem(family), rows)
                scores = scoring.joined(_scores(*part, edges, self.candidates.support) for part in parts)
            if all(np.isfinite(own).all() for own in scores.values()):
                return Trial(family, parts, scores)
        return None


def _simplest_unbeaten(trials: list[Trial]) -> Trial:
    """One that spills must beat the others outright. One with wrong means, or else too narrow, is a last resort."""
    sound = [own for own in trials if own.has_right_means] or trials
    sound = sorted([own for own in sound if own.covers] or sound, key=lambda own: own.spills)
    # One whose scores vary much is hard to beat clearly, which must not put it before a simpler and better one.
    gaining = [own for at, own in enumerate(sound) if not any(other.is_ahead_of(own) for other in sound[:at])]
    unbeaten = (own for own in gaining if not any(other.beats(own) for other in sound))
    return next(unbeaten, None) or min(sound, key=lambda own: own.share @ own.scores["nll"])


def _reason(best: Trial, trials: list[Trial], support: str) -> str:
    def against(other: Trial) -> str:
        if better := next((own for own in (best, *trials) if own.beats(other)), None):
            loss = "nll" if better.gain_over(other, "nll").clear else "crps"
            value, error, _ = better.gain_over(other, loss)
            by = f"{value:.2f} ± {error:.2f} nats" if loss == "nll" else f"{value:.0%} ± {error:.0%} of the CRPS"
            return f"was worse by {by}" if better is best else f"was worse than {better.family.name!r} by {by}"
        if best.has_right_means and not other.has_right_means:
            return "had wrong means"
        if best.covers and not other.covers:
            return "had intervals that were too narrow"
        return "gave impossible values" if other.spills else "was not clearly better"

    found = [f"{own.family.name!r} {against(own)}" for own in trials if own is not best]
    return (
        f"family='auto' picked {best.family.name!r} for {support}. In quick trials, "
        f"{'; '.join(found) or 'its errors had the shape that it expects'}."
    )


def _scores(predictive: Predictive, rows: Rows, edges: np.ndarray, support: str) -> Scores:
    """The NLL is of the cell between `edges` that holds y, so that masses and densities can be compared."""
    y, sides, upper, entry = scoring.seen(rows)
    cell, sides = np.searchsorted(edges, y), np.zeros(len(y)) if sides is None else sides
    low = np.select([sides == 0, sides < 0], [edges[cell - 1], -np.inf], y)
    high = np.select([sides == 0, sides == 1], [edges[cell], np.inf], y if upper is None else upper)
    before = 0.0 if entry is None else predictive.cdf(entry)
    mass = (predictive.cdf(high) - np.maximum(predictive.cdf(low), before)) / (1 - before + 1e-12)
    scores = {"nll": -np.log(mass.clip(1e-12)), "spilt": _spilt(predictive, support)}
    scores |= {
        "covered": scoring.covered(scoring.pit(predictive, rows)),
        "weight": rows.weight.numpy(),
        "unit": scoring.units(rows),
    }
    if rows.hides_responses:
        return scores
    mean, unit = predictive.mean(), float(np.ptp(edges[1:-1])) or 1.0
    moments = {"y": y / unit, "mean": mean / unit, "variance": (predictive.std() / unit) ** 2}
    return scores | moments | {"crps": _rough(predictive).crps(y), "squared error": ((y - mean) / unit) ** 2}


def _rough(predictive: Predictive) -> Predictive:
    """A mixture's sampling error takes hundreds of nodes, and a CRPS over those would take longer than the fit."""
    if not predictive.family.swaps_roles:
        return predictive
    return Predictive(predictive.family, replace(predictive.marginals, covariance=None), trials=None)


def _scaled(scores: Scores, scale: np.ndarray) -> Scores:
    """So that small series count as large ones do."""
    known = np.isfinite(scale)
    scale = np.where(known, scale / np.median(scale[known]), 1.0) if known.any() else np.ones(len(scale))
    return scores | {
        name: scores[name] / scale**power for name, power in (("crps", 1), ("squared error", 2)) if name in scores
    }


def _spilt(predictive: Predictive, support: str) -> np.ndarray:
    if support == "numbers of either sign" or (predictive.family.never_negative and support != "shares"):
        return np.zeros(len(predictive))
    return predictive.cdf(-np.finfo(float).tiny) + (1 - predictive.cdf(1.0) if support == "shares" else 0.0)
