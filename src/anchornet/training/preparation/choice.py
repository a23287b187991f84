"""How family="auto" chooses between the normal and the flexible family, by a pilot fit of each on the same rows."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from anchornet.families.flexible import Flexible
from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource, Source
from anchornet.model import scoring
from anchornet.model.problem import Problem
from anchornet.spec.spec import Spec
from anchornet.threads import side_by_side
from anchornet.training.methods.method import method_of

FEWEST_ROWS, ROWS = 100, 4_000  # fewer could not show a warp, and more would seldom change the choice
CLEAR = 2.0  # paired standard errors
STRAIGHT = 0.995  # the correlation of y with its warped value, above which a warp has nothing to change


def is_open(spec: Spec, *, numeric: bool) -> bool:
    """Whether the data may choose. Those who name groups, slopes, an offset or a constant read them in y's units,
    and a censored row has no CRPS to choose by.
    """
    # Under a drift, the spread of one series over the years says little of its shape. That of many series' sizes does.
    unsuited = bool(spec.group) != bool(spec.time)
    roles = (unsuited, spec.varying, spec.offset, spec.constant, spec.trials, spec.censors)
    return spec.family is None and numeric and spec.method.has_pilot and not any(roles)


class Gain(NamedTuple):
    """Of the flexible family, in the mean of a loss."""

    value: float
    error: float

    @classmethod
    def of(cls, normal: np.ndarray, flexible: np.ndarray, weight: np.ndarray) -> "Gain":
        share, gains = weight / weight.sum(), normal - flexible
        return cls(float(share @ gains), float(np.linalg.norm(share * (gains - share @ gains))))

    @property
    def clear(self) -> bool:
        return self.value > CLEAR * self.error

    @property
    def clearly_lost(self) -> bool:
        return self.value < -CLEAR * self.error


@dataclass(frozen=True)
class Evidence:
    rows: int
    crps: Gain  # as a share of the normal's
    squared_error: Gain  # of the predicted mean
    nll: Gain | None  # None where heaps make the likelihoods incomparable

    @classmethod
    def gather(cls, spec: Spec, normal: Problem, flexible: Problem, source: Source) -> "Evidence | None":
        """None where there is nothing to choose."""
        some = MemorySource(source.subset(ROWS))
        if some.rows < FEWEST_ROWS or _is_straight(flexible, some.sample):
            return None
        plain, warped = side_by_side(partial(_piloted, spec, some), (normal, flexible))
        weight = plain["weight"]
        usual = np.average(plain["crps"], weights=weight)
        return cls(
            rows=len(weight),
            crps=Gain.of(plain["crps"] / usual, warped["crps"] / usual, weight),
            squared_error=Gain.of(plain["error"] ** 2, warped["error"] ** 2, weight),
            nll=None if flexible.family.heaps else Gain.of(plain["nll"], warped["nll"], weight),
        )

    @property
    def prefers_flexible(self) -> bool:
        """The likelihood sees skew on fewer rows than the CRPS does, but a few wild rows can decide it."""
        likelier = self.nll is not None and self.nll.clear
        return self.crps.clear or (likelier and not self.crps.clearly_lost and not self.squared_error.clearly_lost)

    def describe(self) -> str:
        reasons = [f"changed the CRPS by {-self.crps.value:+.1%} ± {self.crps.error:.1%}"]
        if self.nll is not None:
            reasons.append(f"the NLL by {-self.nll.value:+.3f} ± {self.nll.error:.3f}")
        return (
            f"family='auto' picked {'flexible' if self.prefers_flexible else 'normal'!r}. On {self.rows:,} held-out "
            f"rows of a quick fit, a warp of the response {' and '.join(reasons)}."
        )


def _piloted(spec: Spec, source: Source, problem: Problem) -> scoring.Scores:
    parts = []
    for predictive, rows in method_of(spec).pilot(problem, source, spec.seed):
        y = scoring.responses(predictive, rows)
        scores = {"crps": predictive.crps(y), "error": predictive.mean() - y, "weight": rows.weight.numpy()}
        parts.append(scoring.likelihoods(predictive, rows) | scores)
    return scoring.joined(parts)


def _is_straight(flexible: Problem, rows: Rows) -> bool:
    assert isinstance(flexible.family, Flexible) and rows.y is not None
    return not flexible.family.heaps and np.corrcoef(rows.y, flexible.family.to_latent(rows.y)[0])[0, 1] > STRAIGHT
