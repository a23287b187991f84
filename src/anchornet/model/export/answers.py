"""What the graph gives for one row, and the same from a `Predictive`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.model.distribution import adapted, conformal
from anchornet.model.distribution.conformal import FAR, SLACK, Ranking
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.export.columns import Encoded
from anchornet.model.export.mixture import Mixture
from anchornet.model.latent import marginals_of
from anchornet.model.model import Model
from anchornet.model.novelty import measures
from anchornet.model.stages.adaptation import Adaptation
from anchornet.model.stages.coverage import Coverage


@dataclass(frozen=True, eq=False)
class Answers:
    model: Model
    like: Predictive  # of any rows, for what kind of response this is
    quantiles: list[float]
    level: float

    @property
    def has_quantiles(self) -> bool:
        return self.like.classes is None or self.like.family.kind == "ordinal"

    @cached_property
    def tails(self) -> np.ndarray:
        """(2, strata and one for a row of none): the levels of the interval's ends."""
        if not (coverage := self.model.stage(Coverage)) or not coverage.intervals:
            return np.array([[(1 - self.level) / 2], [(1 + self.level) / 2]]).round(15)
        return conformal.tails(self._thresholds(coverage.intervals).numpy()).T

    def traced(self, encoded: Encoded) -> dict[str, Tensor]:
        model, rows = self.model, encoded.rows
        found = model.run(rows)
        marginals = marginals_of(model.problem, found.latent, rows)
        mixture = Mixture(model.family, marginals, rows.trials)
        stratum = torch.zeros(1).long() if rows.stratum is None else rows.stratum.clamp_min(-1)
        if self.like.classes is not None:
            answers = self._of_classes(mixture.probabilities(), stratum)
        else:
            answers = self._of_numbers(mixture, stratum, found.floor)
            answers["mean"] = (
                Mixture(model.family, marginals, rows.trials, steady=True).mean() if found.steady else answers["mean"]
            )
        assert model.novelty is not None
        distance = model.support.nearest(rows.x)[0]
        answers["novelty"] = torch.where(
            encoded.outside, 1.0, model.novelty.share(measures(model.problem, distance, marginals))
        )
        if encoded.refused is None:
            return answers
        return {
            name: torch.where(encoded.refused.view(1, *[1] * (own.ndim - 1)), torch.nan, own)
            for name, own in answers.items()
        }

    def expected(self, predictive: Predictive) -> dict[str, np.ndarray]:
        found = {"novelty": predictive.novelty}
        if predictive.classes is not None:
            found["probabilities"] = predictive.probabilities().to_numpy()
            found |= (
                {"label_sets": predictive.label_sets(self.level).to_numpy(float)} if self.model.stage(Coverage) else {}
            )
        if predictive.classes is None or predictive.is_numeric:
            found |= {"mean": predictive.mean(), "sd": predictive.std()}
        if self.has_quantiles:
            ends = dict(zip(("lower", "upper"), predictive.interval(self.level), strict=True))
            found |= ends | ({"quantiles": predictive.quantiles(self.quantiles)} if self.quantiles else {})
        if predictive.classes is not None and self.has_quantiles:
            scores = dict(zip(predictive.classes, predictive.class_scores, strict=True))
            found |= {
                name: np.vectorize(scores.get)(found[name]) for name in found.keys() & {"lower", "upper", "quantiles"}
            }
        return found

    def _thresholds(self, rankings: list[Ranking]) -> Tensor:
        return torch.from_numpy(conformal.thresholds(rankings, self.level))

    def _levels(self, stratum: Tensor) -> tuple[Tensor, Tensor, list[int]]:
        """The distinct levels of the quantiles and the ends, (levels, 1); their probits; and each one's place."""
        tails = self.tails
        wanted = [*self.quantiles, 0.5] if self.model.stage(Adaptation) else self.quantiles
        lines = [*([own] * tails.shape[1] for own in wanted), *tails.tolist()]
        distinct, places = np.unique(lines, axis=0, return_inverse=True)
        at = stratum if tails.shape[1] > 1 else torch.zeros(1).long()
        return (
            torch.from_numpy(distinct)[:, at],
            torch.from_numpy(special.ndtri(distinct))[:, at],
            places.ravel().tolist(),
        )

    def _of_numbers(self, mixture: Mixture, stratum: Tensor, floor: float | None) -> dict[str, Tensor]:
        (mean, sd), (levels, guess, places) = mixture.moments(), self._levels(stratum)
        found = mixture.quantiles(levels, guess)
        found = (found if floor is None else torch.where(mean > floor, found.clamp_min(floor), found)).T
        lower, upper = found[:, places[-2]], found[:, places[-1]]
        if coverage := self.model.stage(Coverage):
            least, stated = self._thresholds(coverage.intervals)[stratum], not self.model.spec.picked
            lower, upper = conformal.widened(lower, upper, least, mixture.family, mixture.trials, stated_support=stated)
        if adaptation := self.model.stage(Adaptation):
            median, width = found[:, places[-3]], adapted.width_at(adaptation.widths, self.level)
            lower, upper = adapted.stretched(lower, median, upper, width, mixture.family, mixture.trials)
        return {"mean": mean, "sd": sd, "lower": lower, "upper": upper} | (
            {"quantiles": found[:, places[: len(self.quantiles)]]} if self.quantiles else {}
        )

    def _of_classes(self, table: Tensor, stratum: Tensor) -> dict[str, Tensor]:
        answers = {"probabilities": table}
        scores = torch.tensor(self.like.class_scores)
        coverage = self.model.stage(Coverage)
        if coverage:
            answers["label_sets"] = (table >= self._thresholds(coverage.sets)[stratum][:, None] * (1 - SLACK)).double()
        if self.like.is_numeric:
            answers |= {
                "mean": table @ scores,
                "sd": (table * (scores - (table @ scores)[:, None]).square()).sum(1).sqrt(),
            }
        if not self.has_quantiles:
            return answers
        levels, _, places = self._levels(stratum)
        found = scores[(table.cumsum(1)[:, :-1] < levels).sum(1)][None]
        lower, upper = found[:, places[-2]], found[:, places[-1]]
        if coverage:
            unbounded = self._thresholds(coverage.intervals)[stratum] < FAR
            lower, upper = torch.where(unbounded, scores[0], lower), torch.where(unbounded, scores[-1], upper)
        return (
            answers
            | {"lower": lower, "upper": upper}
            | ({"quantiles": found[:, places[: len(self.quantiles)]]} if self.quantiles else {})
        )
