"""What `treatment_effect` returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from anchornet import display
from anchornet.data import labels
from anchornet.data.columns import words
from anchornet.errors import InputError
from anchornet.inspection import tallies
from anchornet.inspection.treatment import overlap, variation
from anchornet.inspection.treatment.sample import Sample
from anchornet.inspection.treatment.scores import TARGETS, Estimand, Scores
from anchornet.spec.formula import column
from anchornet.spec.outcome import refuse

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_SETS = 100  # of `by`
FEWEST_IN_SET = 5  # draws of each arm


@dataclass(frozen=True)
class Wording:
    treatment: str
    quantity: str
    censored: bool
    adjusted: list[str]  # the columns


@dataclass(frozen=True, repr=False, eq=False)
class TreatmentEffect(display.Shown):
    """What `treatment_effect` returns. Every figure is an estimate, and printing it states what they assume.

    With two arms `effect`, `lower` and `upper` are numbers. With more, each is a Series by arm.

    Example:
        >>> found = an.treatment_effect("y ~ x + z", data.assign(t=data.index % 2), treatment="t", method="linear")
        >>> found.lower < found.effect < found.upper
        True
    """

    _scores: Scores
    _inputs: pd.DataFrame  # of each entry
    _wording: Wording
    _level: float
    _seed: int
    _table: pd.DataFrame  # as the user gave it
    _used: np.ndarray  # the positions of its rows that have a record

    @property
    def effect(self) -> float | pd.Series:
        """The average difference from the base arm, in the response's units or in probability."""
        return self._of_arms("effect")

    @property
    def lower(self) -> float | pd.Series:
        """The lower end of its interval."""
        return self._of_arms("lower")

    @property
    def upper(self) -> float | pd.Series:
        """The upper end."""
        return self._of_arms("upper")

    @cached_property
    def table(self) -> pd.DataFrame:
        """For each arm but the base: `effect`, `sd`, `lower`, `upper` and `p`; the `mean` under it and the `base_mean`.

        `unadjusted` is the plain difference. Where the response is never negative, `ratio` has an interval too.
        """
        return pd.DataFrame([self._line(arm) for arm in self._compared], self._names)

    @cached_property
    def overlap(self) -> pd.DataFrame:
        """For each arm: its `rows`, its `effective_rows` once weighted, and the target's share `unmatched` in it."""
        return overlap.table(self._scores)

    @cached_property
    def balance(self) -> pd.DataFrame:
        """For each input: how many sds the arms' means lie apart `before` and `after` weighting, with `after_sd`."""
        return overlap.balance(self._scores, self._inputs.to_numpy(), list(self._inputs))

    @cached_property
    def heterogeneity(self) -> float:
        """The p-value of the hypothesis that every row has the same effect."""
        return variation.p_value(self._of_overlap, self._inputs.to_numpy(), self._seed)

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Each row's own `effect` and its `propensity`, from fits that never saw it. An unmatched row has no effect.

        With more than two arms, the columns end in each arm's name.
        """
        sample, found = self._sample, {}
        lacking = overlap.unmatched(replace(self._scores, target="all"))
        for arm in self._compared:
            suffix = f"_{sample.arms[arm]}" if len(sample.arms) > 2 else ""
            found[f"effect{suffix}"] = np.where(
                lacking[:, [0, arm]].any(1), np.nan, variation.effects(self._of_overlap, arm)
            )
            found[f"propensity{suffix}"] = self._scores.nuisances.propensity[:, arm]
        each = pd.DataFrame(found).groupby(sample.record).mean().iloc[sample.records.record].set_axis(self._used)
        return each.reindex(range(len(self._table))).set_axis(self._table.index)

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        """For each arm, how strong a missing confounder would have to be to take the `effect`, or its `interval`, to 0.

        It is the share that it must explain of the variation that the columns leave, in the response and the treatment.
        """
        scores, table, weight = self._scores, self.table, self._sample.weight
        reach = np.maximum(table["lower"], -table["upper"]).clip(lower=0)
        pairs = np.array([np.isin(self._sample.arm, [0, arm]) for arm in self._compared]) * weight
        noise = pairs @ scores.nuisances.residual**2 / pairs.sum(1)
        representer = pairs @ scores.balancing**2 * weight.sum() / (weight @ scores.counted) ** 2
        f = pd.DataFrame({"effect": table["effect"], "interval": reach}).pow(2).div(noise * representer, axis=0)
        return ((f**2 + 4 * f) ** 0.5 - f) / 2

    def by(self, column: str) -> pd.DataFrame:
        """The effect within each level of a column, or each quarter of a number.

        Args:
            column: one that the formula adjusts for, or the group.

        Returns:
            The first columns of `table`, with `rows`. An effect is missing where the arms do not overlap.

        Example:
            >>> found = an.treatment_effect("y ~ .", data.assign(t=data.index % 2), treatment="t", method="linear")
            >>> len(found.by("kind"))
            3
        """
        sample, scores = self._sample, self._scores
        targeted = scores.counted > 0
        codes, names = tallies.sets_by(column, sample.frame, MOST_SETS, sample.frame[targeted])
        if column == self._wording.treatment or column not in self._wording.adjusted:
            raise InputError(f"{column!r} is not adjusted for, so the arms need not be alike within its levels.")
        lacking, lines = overlap.unmatched(scores), {}
        for at, name in enumerate(labels.plain(own) if isinstance(own, float) else own for own in names):
            among = codes == at
            for arm in self._compared:
                line = dict.fromkeys(("effect", "sd", "lower", "upper", "p"), np.nan)
                is_large = all(sample.count(among & (sample.arm == own)) >= FEWEST_IN_SET for own in (0, arm))
                if is_large and overlap.share_of(scores, lacking, among) <= overlap.REFUSED:
                    line = self._summary("effect", partial(Scores.effect, arm=arm, among=among))
                lines[name, sample.arms[arm]] = line | {"rows": round(sample.draws[among & targeted].sum())}
        found = pd.DataFrame(list(lines.values()), pd.MultiIndex.from_tuples(list(lines), names=[column, "arm"]))
        return found.droplevel("arm") if len(sample.arms) == 2 else found

    def policy_value(self, rule: Callable[[pd.DataFrame], Any] | Any) -> pd.DataFrame:
        """The target's mean response if a rule chose each row's arm, beside the simplest rules.

        A rule that you tuned on these responses looks better than it is. One on `rows["effect"]` was not so tuned.

        Args:
            rule: an arm for each row of the table, or with two arms whether to treat it; a column of those; or a
                function from the table to them.

        Returns:
            A DataFrame whose first row is the rule. `value`, `lower` and `upper` are each row's mean response, and
            `gain`, `gain_lower` and `gain_upper` say how much more the rule gives.

        Example:
            >>> found = an.treatment_effect("y ~ .", data.assign(t=data.index % 2), treatment="t", method="linear")
            >>> list(found.policy_value(lambda rows: rows["x"] > 0).index)
            ['the rule', 'as observed', 'all 0', 'all 1']
        """
        chosen = self._chosen(rule)
        rules = {"the rule": chosen, "as observed": None}
        rules |= {f"all {name}": np.full(len(chosen), at) for at, name in enumerate(self._sample.arms)}
        lines = {}
        for name, own in rules.items():
            value = self._summary("value", partial(Scores.under, arms=own))
            gain = self._summary("gain", partial(Scores.gain, arms=chosen, over=own))
            lines[name] = [value["value"], value["lower"], value["upper"], gain["gain"], gain["lower"], gain["upper"]]
        return pd.DataFrame.from_dict(
            lines, "index", columns=["value", "lower", "upper", "gain", "gain_lower", "gain_upper"]
        )

    def plot(self, by: str | None = None) -> "Figure":
        """Draw the effect, the overlap of the arms' propensities, and the inputs' balance.

        Args:
            by: a column, whose levels' effects are drawn too.

        Returns:
            A matplotlib Figure.

        Example:
            >>> found = an.treatment_effect("y ~ .", data.assign(t=data.index % 2), treatment="t", method="linear")
            >>> figure = found.plot(by="kind")
        """
        from anchornet.inspection.plots.treatment import study

        sample, effects = self._sample, self.table.rename(index=self._contrast)
        if by is not None:
            named = self.by(by).dropna()
            keys = (own if isinstance(own, tuple) else (own,) for own in named.index)
            effects = pd.concat([effects, named.set_axis([f"{by} = {', '.join(map(str, own))}" for own in keys])])
        arms = {
            f"{self._wording.treatment} = {name}": sample.weight * own
            for name, own in zip(sample.arms, sample.received.T, strict=True)
        }
        return study(effects, self._wording.quantity, 1 - self._scores.nuisances.propensity[:, 0], arms, self.balance)

    def to_dict(self) -> dict[str, Any]:
        """Its tables as lists of plain records, with `target`, `base`, `level`, `heterogeneity` and `assumptions`."""
        tables = {name: display.records(getattr(self, name)) for name in ("table", "overlap", "balance", "sensitivity")}
        about = {"target": self._scores.target, "base": self._sample.arms[0], "level": self._level}
        return about | tables | {"heterogeneity": self.heterogeneity, "assumptions": self._assumptions}

    def _sections(self) -> list[display.Section]:
        wording, sample, weakest = self._wording, self._sample, self.sensitivity.min()
        shown = self.table[["effect", "lower", "upper", "p", "unadjusted"]].rename(index=self._contrast)
        clusters = "" if sample.cluster is None else f", which count {sample.cluster.max() + 1:,} groups as independent"
        lines = [
            f"That every row has the same effect has a p-value of {self.heterogeneity:.2g}.",
            f"To undo {'the' if len(shown) == 1 else 'the weakest'} effect, a missing confounder would have to explain "
            f"{weakest['effect']:.1%} of the unexplained variance of both the treatment and the response.",
        ]
        if len(self.balance):
            before, after = self.balance[["before", "after"]].abs().max()
            lines.insert(0, f"The arms' columns differ by up to {before:.2f} sds, and after weighting by {after:.2f}.")
        return [
            f"The effect of {wording.treatment!r} on the {wording.quantity}, for {TARGETS[self._scores.target]}.\n"
            f"These are estimates, with {100 * self._level:g}% intervals{clusters}.",
            display.cells(shown.rename_axis(None)),
            display.cells(
                self.overlap.rename_axis(None).assign(unmatched=self.overlap["unmatched"].map("{:.1%}".format)), 3
            ),
            "\n".join(lines),
            "\n".join(["It is a cause only if these hold, which the table cannot show:", *self._assumptions]),
        ]

    @property
    def _assumptions(self) -> list[str]:
        found = [
            "- The formula has every column that affects both the treatment and the response.",
            "- The treatment affects none of those columns.",
            "- One row's treatment does not change another's response.",
        ]
        if self._wording.censored:
            found.append("- Given those columns, being censored says nothing about the time.")
        return found

    @property
    def _sample(self) -> Sample:
        return self._scores.sample

    @property
    def _compared(self) -> range:
        return range(1, len(self._sample.arms))

    @property
    def _names(self) -> pd.Index:
        return pd.Index(self._sample.arms[1:], dtype=object, name="arm")

    @cached_property
    def _of_overlap(self) -> Scores:
        return replace(self._scores, target="overlap")

    def _contrast(self, arm: object) -> str:
        return f"{arm} against {self._sample.arms[0]}"

    def _of_arms(self, name: str) -> float | pd.Series:
        return float(self.table[name].iloc[0]) if len(self.table) == 1 else self.table[name]

    def _summary(self, name: str, estimand: Estimand) -> dict[str, float]:
        value, interval = self._scores.summary(estimand, self._level)
        return {name: value, **interval}

    def _line(self, arm: int) -> dict[str, float]:
        sample, scores = self._sample, self._scores
        own, base = (scores.mean(scores.values[:, at]) for at in (arm, 0))
        plain = [np.average(scores.observed, weights=sample.weight * (sample.arm == at)) for at in (arm, 0)]
        line = self._summary("effect", partial(Scores.effect, arm=arm))
        line |= {"mean": own.value, "base_mean": base.value, "unadjusted": plain[0] - plain[1]}
        is_positive = self._wording.censored or scores.observed.min() >= -1e-9 * scores.observed.max()
        if is_positive and min(own.value, base.value) > 0:
            ratio = self._summary("ratio", partial(Scores.log_ratio, arm=arm))
            line |= {
                key if key == "ratio" else f"ratio_{key}": np.exp(ratio[key]) for key in ("ratio", "lower", "upper")
            }
        return line

    def _chosen(self, rule: Any) -> np.ndarray:
        """Each entry's arm."""
        sample, table = self._sample, self._table
        if isinstance(rule, str):
            rule = column(rule).evaluate(table)
        rule = rule(table) if callable(rule) else rule
        if np.ndim(rule) != 1 or len(rule) != len(table):
            raise InputError(f"A rule gives an arm for each of the table's {len(table):,} rows.")
        is_shuffled = isinstance(rule, pd.Series) and table.index.is_unique and rule.index.isin(table.index).all()
        values = rule.reindex(table.index) if is_shuffled else pd.Series(np.asarray(rule))
        arms = [False, True] if len(sample.arms) == 2 and pd.api.types.is_bool_dtype(values) else sample.arms
        codes = labels.codes(words(values), arms)
        refuse("rule", values, (codes < 0) & np.isin(range(len(table)), self._used), "one of the arms")
        return codes[self._used][sample.records.first][sample.record]
