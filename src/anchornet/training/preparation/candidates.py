"""The families that a response's support allows, the simplest first."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which loads its parts only when they are used

from anchornet import families
from anchornet.families import Family, plateau
from anchornet.families.flexible import Flexible
from anchornet.features.rows import Rows
from anchornet.spec.spec import Spec
from anchornet.training.preparation import response

SMALL_COUNT = 5  # whole numbers that reach down to this are counts before they are measurements
COUNTED, MEASURED = 200, 20  # medians of whole numbers above zero: up to the first counts, and from the second amounts
DISPERSED = 0.65  # a variance over the mean. Poisson counts have 1 or more, and 60 of them seldom show less than this
SHARE = 0.1  # a response within 0 and 1 that never reaches this is only small
VARIED = 0.05  # an sd over the mean, below which a logarithm is all but straight
SKEWED = 0.5  # a skewness from which a log link may serve a network, which bends as it needs to
STRAIGHT = 0.995  # the correlation of y with its warped value, above which a warp has nothing to change
WARP_ROWS = 500
LOW = 0.5  # of the mean response
RATING = 11  # values. A series with more may leave their range, where a warp knows nothing
MANY_ZEROS = 0.02  # of the rows, from which zeros may need a probability of their own


@dataclass(frozen=True, eq=False)
class Candidates:
    spec: Spec
    rows: Rows
    values: np.ndarray  # of every kind that the response takes in the whole table, and in any validation rows

    @cached_property
    def y(self) -> np.ndarray:
        return response.responses(self.rows, None).y

    @cached_property
    def support(self) -> str:
        """In the summary's words."""
        least, most = self.values.min(), self.values.max()
        if self.spec.trials:
            return "successes out of trials"
        if least < 0 or (self.rows.censored is not None and (self.rows.censored[self.rows.y == 0] < 0).any()):
            return "numbers of either sign"
        if self.spec.censors:
            return "lifetimes"
        if not (self.values % 1).any():
            return "whole numbers"
        return "shares" if SHARE <= most <= 1 else "positive numbers" if least > 0 else "numbers of 0 or more"

    @property
    def first(self) -> list[Family]:
        """Those that are always tried."""
        named, plain = self._named(), ["normal"]
        counted = self.support == "whole numbers" and self.values.min() <= SMALL_COUNT
        exposed = response.has_exposure(self.spec)
        names = [*named, *plain] if counted or exposed or self.spec.censors else [*plain, *named]
        if "sqrt_normal" in names:  # it is never far from the better of the normal and the lognormal, so it leads
            names = named if self._nears_zero else [*named, *plain]
        elif self._is_sparse:
            names = named
        if self.spec.trials:
            names = ["binomial", "beta_binomial"]
        elif self._warp_may_help():
            names.append("flexible")
            if not self._reads_the_link and self.values.min() == 0 and np.mean(self.y == 0) >= MANY_ZEROS:
                names.remove("normal")  # which would reach far below zero, and can do nothing that a warp cannot
        return self._allowed(names) or [families.resolve(names[0])]

    def for_tails(self, *, far_mode: bool) -> list[Family]:
        """Those that are tried where the errors of the best of the others are far from its own shape.

        Only networks search among a mixture's several maxima, and a drift could not tell which of its parts moves.
        """
        mixes = far_mode and self.spec.method.stops_early and not self.spec.time
        return self._allowed(["student_t", "normal_mixture"] if mixes else ["student_t"])

    @property
    def looks_normal(self) -> bool:
        """Whether a warp would have nothing to change."""
        if (warped := self._warped) is None or warped.heaps:
            return warped is None
        y = self.rows.fields()["y"]
        return bool(np.corrcoef(y / warped.width, warped.up_to(y) / warped.width)[0, 1] > STRAIGHT)

    @cached_property
    def _warped(self) -> Flexible | None:
        responses = response.responses(self.rows, None)
        if not (responses.sides == 0).any():
            return None
        warped = Flexible().configured(Flexible().settings_from(responses))
        assert isinstance(warped, Flexible)
        return warped

    @property
    def _reads_the_link(self) -> bool:
        """Whether figures on the link scale are the point, or it must hold beyond the rows, as a series' trend does."""
        spec = self.spec
        return bool(spec.method.readable or spec.offset or spec.varying or spec.time)

    @property
    def _warp_serves(self) -> bool:
        """Whether it can do all that a family for positive numbers could. Groups' levels are better read as factors."""
        return not self._reads_the_link and not self.spec.group and len(self.y) >= WARP_ROWS

    @property
    def _is_sparse(self) -> bool:
        """Whether it is series of counts with zeros, which stay counts."""
        return bool(self.spec.time and self.support == "whole numbers" and np.mean(self.y == 0) >= MANY_ZEROS)

    @property
    def _zeros_last(self) -> bool:
        """Whether they come in runs, as where a series starts or stops. A chance of their own would not drift."""
        if (rows := self.rows).time is None:
            return False
        zero = rows.fields()["y"].numpy()[np.lexsort([rows.time, *([] if rows.group is None else rows.group.T)])] == 0
        return bool((zero[1:] & zero[:-1]).sum() > zero.sum() * (1 + zero.mean()) / 2)

    @property
    def _nears_zero(self) -> bool:
        """Whether the latest rows are so low that a normal's trend could soon run through zero."""
        time, y = self.rows.fields()["time"], self.rows.fields()["y"]
        return bool(y[time >= np.quantile(time, 0.95)].mean() < LOW * y.mean())

    @property
    def _levels_off(self) -> bool:
        spec = self.spec
        has_room = not (spec.offset or spec.varying or spec.monotone or spec.time)
        return has_room and plateau.levels_off(response.responses(self.rows, None))

    def _named(self) -> list[str]:
        zeros, y = bool((self.values == 0).any()), self.y
        if self.support == "lifetimes":
            return ["hurdle_lognormal"] if zeros else ["weibull", "lognormal", *["cure"] * self._levels_off]
        if self.support == "shares":
            return ["zero_one_inflated_beta" if np.isin([0, 1], self.values).any() else "beta", *self._for_amounts()]
        if self.support == "whole numbers":
            usual = np.median(y[y > 0])
            amounts = self._for_amounts() if usual >= MEASURED else []
            # A square root steadies large counts, and a series' noise is calibrated only where it has a scale.
            if "sqrt_normal" in amounts and not self._is_sparse:
                return amounts
            are_counts = y.min() <= SMALL_COUNT and y.var() >= DISPERSED * y.mean()
            if not (self.spec.offset or (usual <= COUNTED and (are_counts or self._reads_the_link))):
                return amounts
            inflated = ["zero_inflated_negative_binomial"] if zeros and not self._zeros_last else []
            return ["poisson", "negative_binomial", *inflated, *amounts]
        return [] if self.support == "numbers of either sign" else self._for_amounts()

    def _for_amounts(self) -> list[str]:
        y, spec = self.y / self.y.max(), self.spec
        has_few_zeros = np.mean(y == 0) < MANY_ZEROS
        if self._warp_serves and has_few_zeros:
            return []
        root = ["sqrt_normal"] if spec.time and not (spec.method.readable or spec.offset or spec.varying) else []
        if not (self.values == 0).any():
            differs = y.std() > VARIED * y.mean() and (self._reads_the_link or scipy.stats.skew(y) > SKEWED)
            return [*(root or ["gamma"]), "lognormal"] if differs else []
        if root and has_few_zeros:
            return root
        hurdles = [] if self._zeros_last else ["hurdle_gamma", "hurdle_lognormal"]
        return [*root, *hurdles, "tweedie"] if spec.time else ["tweedie", *hurdles]

    def _warp_may_help(self) -> bool:
        """Where the link is read, only for heaps that no named family has, such as the steps of a rating."""
        if self.spec.offset or self._warped is None:
            return False
        if self._reads_the_link:
            has_steps = not set(self._warped.heaps) <= ({0, 1} if self.support == "shares" else {0})
            return has_steps and (not self.spec.time or (len(np.unique(self.y)) <= RATING and not self._is_sparse))
        return not self.looks_normal

    def _allowed(self, names: list[str]) -> list[Family]:
        """Those that take every value, and have the parameters that the user names."""
        found = [own for own in map(families.resolve, names) if own.valid(self.values).all()]
        return [own for own in found if self.spec.parameters <= {item.name for item in own.parameters}]
