"""`Fit`: a fitted model, and what users ask of it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from anchornet.data.columns import days, kind_of, numbers
from anchornet.errors import InputError, check_number, check_whole, public, unknown, warn
from anchornet.features import factors
from anchornet.features.blocks.block import Remark
from anchornet.inspection import exporting, forecasting, tables, tallies
from anchornet.inspection.coefficients import coefficients
from anchornet.inspection.effects import effects
from anchornet.inspection.effects.explanations import Explainer
from anchornet.inspection.effects.study import Study
from anchornet.inspection.evaluation import incidence, lifetimes
from anchornet.inspection.evaluation.evaluation import Evaluation, evaluate
from anchornet.inspection.evaluation.residuals import Residuals, residuals
from anchornet.inspection.monitoring.monitor import Monitor, monitor
from anchornet.inspection.summary import Text, render
from anchornet.model.distribution.predictive import MAX_SAMPLES, Predictive
from anchornet.model.draws import joint_draws
from anchornet.model.model import Model
from anchornet.model.stages.adaptation import Adaptation
from anchornet.model.stages.coverage import Coverage
from anchornet.runtime import seed_or_fresh
from anchornet.spec import formula
from anchornet.storage import contents, earlier
from anchornet.storage.file import check_keeps_rows
from anchornet.storage.soundness import Contents
from anchornet.threads import own_settings
from anchornet.training import updating
from anchornet.training.fitting import Learnt
from anchornet.training.guarantees.record import Guarantees
from anchornet.training.methods import method_of
from anchornet.training.report.report import Report, describe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CENTILES = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)
ON_INVALID = ("warn", "raise")


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A fitted model, as `fit` and `load` return it.

    Its methods take a table or a path, and their results follow the rows' order. Only `guarantees` are proved: every
    other figure is an estimate.

    Example:
        >>> fit.family, fit.method
        ('normal', 'linear')
    """

    _model: Model
    _report: Report
    _guarantees: Guarantees | None = None

    @property
    def formula(self) -> str | dict[str, str]:
        """The formula, or that of each parameter, with "." spelt out."""
        spec = self._model.spec
        return dict(spec.formulas) if spec.formulas else spec.formula

    @property
    def family(self) -> str:
        """The name of the family, with "auto" settled."""
        return self._model.problem.family.name

    @property
    def method(self) -> str:
        """The name of the method."""
        return self._model.spec.method.name

    @property
    def classes(self) -> list | None:
        """A label's classes in order, or None for a response of numbers."""
        return self._model.encoder.outcome.classes

    @property
    def causes(self) -> list | None:
        """The values of `event` that mean an event, where it holds more than true and false."""
        return self._model.encoder.outcome.causes

    @property
    def notes(self) -> list[str]:
        """Everything that the fit noticed about the data, its warnings first. Only here may a note quote a row."""
        return [*self._whole_report.warnings, *self._whole_report.notes]

    @property
    def guarantees(self) -> dict[str, dict[str, Any]]:
        """What `conformalize`, `reserve=` or a forecast's `update` proves: each with its "claim" and "status"."""
        if adaptation := self._model.stage(Adaptation):
            return adaptation.to_dict()
        coverage = self._model.stage(Coverage)
        return self._guarantees.to_dict(coverage) if self._guarantees and coverage else {}

    @property
    def diagnostics(self) -> dict[str, float]:
        """For fits by sampling: divergences, R-hat, ESS, and PSIS-LOO with Pareto k. Empty for the others."""
        return dict(self._model.predictor.findings.diagnostics)

    @property
    def references(self) -> pd.DataFrame:
        """The population's reference, the spread s, and each group's reference, on the link scale with their sds.

        The column `factor` says whose each line is.
        """
        return tables.references(self._model)

    @property
    def drift(self) -> pd.DataFrame:
        """With `time=`: how fast the references move, for the population and each factor, on the link scale."""
        return tables.drift(self._model)

    @property
    def coefficients(self) -> pd.DataFrame:
        """For the linear method: `coefficient_table`, with 90% intervals."""
        return self.coefficient_table()

    @own_settings()
    def coefficient_table(self, level: float = 0.9) -> pd.DataFrame:
        """For the linear method: each parameter's intercept and slopes, on the link scale and without shrinkage.

        Args:
            level: of the intervals.

        Returns:
            A DataFrame of `estimate`, its standard error `sd`, `lower`, `upper`, `t`, `df` and `p`. A log or logit link
            adds `ratio`, `ratio_lower` and `ratio_upper`. A slope is per unit, or against the first level.

        Example:
            >>> bool(fit.coefficient_table(0.95).loc[("mean", "x"), "p"] < 0.05)
            True
        """
        check_number("level", level, 0, 1)
        return coefficients(self._model, level)

    @own_settings()
    def predict(self, new: Any, *, given: Any = None, on_invalid: str = "warn") -> Predictive:
        """The distribution of the response for each row.

        Args:
            new: the rows. They need no response.
            given: later rows with a response. It is short for `update(given).predict(new)`.
            on_invalid: for an unseen level or group, or a gap where training had none: "warn" and widen the
                distribution, or "raise" an error.

        Returns:
            A `Predictive`.

        Example:
            >>> list(fit.predict(new).to_frame())
            ['mean', 'sd', 'lower', 'upper']
        """
        if on_invalid not in ON_INVALID:
            raise unknown("on_invalid", on_invalid, ON_INVALID)
        model = self._given(given)
        if (found := model.usual_row.encode(new)) is None:
            frame = self._frame(new)
            if given is None and model.encoder.strata:
                formula.column(model.encoder.strata.column).evaluate(frame)
            found = model.encoder.encode(frame), frame.index
        batch, _, remarks = encoding = found[0]
        _remark(remarks, on_invalid)
        predictive = model.flagged(model.predictive(batch, found[1]), encoding)
        predictive.follow_up = self._report.follow_up
        end = None if model.family.cures else self._report.follow_up  # a cured row's median never comes
        if end is not None and (late := predictive.cdf(end) < 0.5).any():
            warn(
                f"The median of {late.sum():,} row(s) lies beyond the longest follow-up, {end:g}. "
                "Read their survival up to that time, and not their means or medians."
            )
            predictive.extrapolating[late] = True
        coverage = self._model.stage(Coverage)
        if coverage and given is not None:
            warn("given= changes the fit that was calibrated, so these intervals and sets are only estimated.")
        elif coverage and (unproved := coverage.unproved_for(batch, model.problem.groups)):
            warn(unproved)
        return predictive

    @own_settings()
    def forecast(
        self,
        horizon: int | str | timedelta,
        *,
        columns: Any = None,
        level: float = 0.9,
        quantiles: Sequence[float] = (),
    ) -> pd.DataFrame:
        """With `time=`: forecast every series from the last time that the fit has seen.

        Args:
            horizon: a number of steps; or for dates a duration, such as "28D" or "3 months". Weekdays and hours that
                never had rows are passed over.
            columns: a table of any columns that those rows need. It is matched by the time and the groups, or by
                those of them that it has.
            level: of the intervals.
            quantiles: levels, each of which adds a column q_LEVEL.

        Returns:
            A DataFrame of the rows, beside their `Predictive.to_frame`. Give it to `sample` for a total.

        Example:
            >>> len(an.fit("y ~ 1", data.assign(day=range(80)), time="day").forecast(7))
            7
        """
        rows = forecasting.future_rows(self._model, horizon, None if columns is None else self._frame(columns))
        predictive = self.predict(rows)
        found = list(predictive.quantiles(quantiles).T) if len(quantiles) else []
        table = predictive.to_frame(level).assign(
            **{f"q_{q:.12g}": own for q, own in zip(quantiles, found, strict=True)}
        )
        return rows.join(table.rename(columns={name: f"{name}_forecast" for name in rows}))

    @own_settings()
    def sample(self, new: Any, draws: int, *, given: Any = None, seed: int | None = None) -> np.ndarray:
        """Joint draws of the response. Use them for a total: rows share the weights, their groups and the drift.

        Args:
            new: the rows.
            draws: how many.
            given: as in `predict`.
            seed: of the draws. With None, every call draws afresh.

        Returns:
            An array (draws, rows), in the response's units or of its labels.

        Example:
            >>> totals = fit.sample(new, 1000).sum(axis=1)
        """
        model = self._given(given)
        batch, _, remarks = model.encoder.encode(self._frame(new))
        _remark(remarks, "warn")
        check_whole("draws", draws, 1, max(1, MAX_SAMPLES // max(len(batch), 1)))
        y = joint_draws(model, batch, draws, seed_or_fresh(seed))
        return y if self.classes is None else pd.Series(self.classes).to_numpy()[y.astype(int)]

    @own_settings()
    def parameters(self, new: Any, *, level: float = 0.9) -> pd.DataFrame:
        """Each row's parameters, such as its mean and its scale.

        Args:
            new: the rows.
            level: of the intervals.

        Returns:
            A DataFrame with NAME, NAME_sd, NAME_lower and NAME_upper, in each parameter's own units. The slope of a
            varying column t is slope_t, on the link scale.

        Example:
            >>> scales = fit.parameters(new)["scale"]
        """
        check_number("level", level, 0, 1)
        batch, index = self._encode(new)
        return tables.parameters(self._model, batch, level).set_axis(index)

    @own_settings()
    def components(self, new: Any, *, parameter: str | None = None) -> pd.DataFrame:
        """One parameter of each row, split into the model's parts.

        Args:
            new: the rows.
            parameter: its name. None is the first.

        Returns:
            A DataFrame of reference, additive, multiplicative and modulated, which sum to it on the link scale.

        Example:
            >>> parts = fit.components(new, parameter="scale")
        """
        batch, index = self._encode(new)
        return tables.components(self._model, batch, parameter).set_axis(index)

    @own_settings()
    def effects(
        self,
        data: Any,
        *,
        columns: Sequence[str] | None = None,
        parameter: str | None = None,
        label: Any = None,
        of: Any = None,
        base: Mapping[str, Any] | None = None,
        step: Mapping[str, float] | None = None,
        by: str | None = None,
        groups: str | Sequence[str] = "seen",
        level: float = 0.9,
        draws: int = 400,
        seed: int = 0,
    ) -> pd.DataFrame:
        """What each column does to the response, averaged over some rows. It is an association, not a cause.

        Args:
            data: the rows to average over.
            columns: those to report. None is all.
            parameter: a parameter of the family, in place of the mean response.
            label: the class whose probability is meant.
            of: "sd", or a `Quantile`, a `Survival`, a `RestrictedMean` or an `Incidence`, in place of the mean.
            base: for a column, the level that the others are set against.
            step: for a number, the change to report in place of the slope per unit.
            by: a column, within each of whose levels to average.
            groups: "seen" for the rows' own groups, "new" for the population of groups, or the factors that are to be
                new.
            level: of the intervals.
            draws: behind the intervals. A linear fit mostly needs none.
            seed: of those draws.

        Returns:
            A DataFrame with a row for each contrast. `effect`, `lower` and `upper` are in the response's units or in
            probability, and `ratio` is the same as a factor; both undo the fit's shrinkage. `predicted` and
            `predicted_ratio` are how `predict` changes. A level has its `rows`, and any `exposure` and `events`.

        Example:
            >>> table = fit.effects(data, base={"kind": "a"}, step={"z": 2})
        """
        frame = self._frame(data)
        study = Study(
            self._model,
            frame,
            parameter=parameter,
            label=label,
            of=of,
            groups=groups,
            level=level,
            draws=draws,
            seed=seed,
        )
        for name, given in (("base", base), ("step", step)):
            if not isinstance(given, Mapping | None):
                raise InputError(f"{name}= takes a dict by column, as in {{COLUMN: {given!r:.40}}}.")
        table = effects.table(study, columns, base or {}, step or {}, by)
        effects.warn_of_far_tail(study, self._report)
        return table

    @own_settings()
    def plot_effect(
        self,
        data: Any,
        column: str,
        *,
        parameter: str | None = None,
        label: Any = None,
        of: Any = None,
        level: float = 0.9,
    ) -> "Figure":
        """Draw the average prediction with one column set to each of its values in turn.

        Args:
            data: the rows to average over.
            column: the one to vary.
            parameter, label, of: as in `effects`.
            level: of the band.

        Returns:
            A matplotlib Figure.

        Example:
            >>> figure = fit.plot_effect(data, "x")
        """
        from anchornet.inspection.plots.effects import effect_curves

        study = Study(self._model, self._frame(data), parameter=parameter, label=label, of=of, level=level, draws=200)
        curves = effects.curves(study, column)
        effects.warn_of_far_tail(study, self._report)
        return effect_curves(curves, study.title)

    @own_settings()
    def explain(self, rows: Any, *, against: Any = None, of: Any = None, label: Any = None) -> pd.DataFrame:
        """Why each row got its prediction: each column's Shapley contribution.

        Args:
            rows: those to explain.
            against: the rows to compare them with. None is the training population.
            of: "sd", or a `Quantile`, a `Survival`, a `RestrictedMean` or an `Incidence`, in place of the mean.
            label: the class whose probability is explained, where there are more than two.

        Returns:
            A DataFrame (rows, 1 + columns) in the units of what is explained. `baseline` is its average over `against`,
            and each row sums to its prediction.

        Example:
            >>> list(fit.explain(new[:3]))
            ['baseline', 'x', 'z', 'kind']
        """
        frame = self._frame(rows)
        _remark(self._model.encoder.encode(frame).remarks, "warn")
        return Explainer.of(self._model, self._report, against, of, label).table(frame)

    @own_settings()
    def plot_explanation(self, rows: Any, *, against: Any = None, of: Any = None, label: Any = None) -> "Figure":
        """Draw `explain`: one row's way from the baseline to its prediction, or several rows' contributions by column.

        Args:
            rows, against, of, label: as in `explain`.

        Returns:
            A matplotlib Figure.

        Example:
            >>> figure = fit.plot_explanation(new[:1], of="sd")
        """
        from anchornet.inspection.plots.explanations import contributions

        frame, explainer = self._frame(rows), Explainer.of(self._model, self._report, against, of, label)
        if not len(frame):
            raise InputError("There is no row to explain.")
        _remark(self._model.encoder.encode(frame).remarks, "warn")
        first = {name: frame[name].iloc[0] for name in self._model.encoder.predicting}
        shown = {name: f"{value:.4g}" if isinstance(value, float) else str(value) for name, value in first.items()}
        return contributions(explainer.table(frame), shown, explainer.title)

    @own_settings()
    def evaluate(self, data: Any, *, by: str | None = None, label: Any = None, time: float | None = None) -> Evaluation:
        """Score the fit on your own test rows, beside a constant.

        Args:
            data: rows with a response, which the fit has not seen.
            by: a column, for actual against expected in each of its levels.
            label: the class that is counted. None is the last.
            time: with censoring, that of the Brier score. None is the median follow-up.

        Returns:
            An `Evaluation`.

        Example:
            >>> rmse = fit.evaluate(new).table.loc["rmse", "fit"]
        """
        frame = self._frame(data)
        return evaluate(self._model, self._report, frame, self.predict(frame), by=by, label=label, time=time)

    @own_settings()
    def residuals(self, data: Any, *, time: str | None = None, group: str | None = None, seed: int = 0) -> Residuals:
        """Each row's quantile residual. Under any family they are standard normal, if the fit is right.

        Args:
            data: rows with a response. Training rows flatter a flexible fit.
            time: a column along which to correlate them. None is the fit's own, if it has one.
            group: a column within whose groups to correlate them. None is each of the fit's own.
            seed: of a residual's place within a jump of the cdf, as for counts, labels and censored rows.

        Returns:
            A `Residuals`.

        Example:
            >>> figure = fit.residuals(new, group="kind").plot()
        """
        frame = self._frame(data)
        _remark(self._model.encoder.encode(frame).remarks, "warn")
        return residuals(self._model, frame, time, group, seed)

    @own_settings()
    def plot_survival(self, data: Any, *, by: str | None = None, level: float = 0.9) -> "Figure":
        """Draw the rows' average survival curve, and Kaplan and Meier's beside it where they have responses.

        Args:
            data: the rows.
            by: a column, with a curve for each of up to 10 levels.
            level: of the bands.

        Returns:
            A matplotlib Figure.

        Example:
            >>> figure = fit.plot_survival(data, by="kind")
        """
        from anchornet.inspection.plots.curves import survival

        check_number("level", level, 0, 1)
        return survival(*lifetimes.curves(self._model, self._frame(data), by, level, self._report.largest))

    @own_settings()
    def plot_incidence(self, data: Any, *, by: str | None = None, level: float = 0.9) -> "Figure":
        """With several causes: draw each one's average cumulative incidence, beside Aalen and Johansen's estimate.

        Args:
            data, by, level: as in `plot_survival`.

        Returns:
            A matplotlib Figure.

        Example:
            >>> ended = data.assign(end=data.index % 3)
            >>> figure = an.fit("z ~ x", ended, event="end", method="linear").plot_incidence(ended)
        """
        from anchornet.inspection.plots.curves import incidences

        check_number("level", level, 0, 1)
        return incidences(incidence.curves(self._model, self._frame(data), by, level), self._model.encoder.outcome.name)

    @own_settings()
    def plot_quantiles(self, new: Any, column: str, levels: Sequence[float] = CENTILES) -> "Figure":
        """Draw a centile chart: the rows' quantiles along one column, over their responses if they have any.

        Args:
            new: the rows. For smooth curves, hold any other column at one value.
            column: of numbers or dates.
            levels: of the quantiles.

        Returns:
            A matplotlib Figure.

        Example:
            >>> figure = fit.plot_quantiles(data.assign(z=2, kind="a"), "x", [0.05, 0.5, 0.95])
        """
        from anchornet.inspection.plots.curves import centiles

        frame, outcome = self._frame(new), self._model.encoder.outcome
        x = formula.column(column).evaluate(frame)
        if outcome.classes is not None or kind_of(x) == "category" or not len(frame):
            raise InputError(
                "A centile chart needs a response of numbers, and rows along a column of numbers or dates."
            )
        along = numbers(x) if kind_of(x) == "number" else pd.to_datetime(days(x), unit="D").to_numpy()
        y = outcome.y(frame) if tallies.has_responses(self._model, frame) else None
        return centiles(along, self.predict(frame).quantiles(levels), np.ravel(levels), y, column, outcome.name)

    @own_settings()
    def plot_references(
        self, factor: str | None = None, *, parameter: str | None = None, level: float = 0.9
    ) -> "Figure":
        """Draw the groups' references in order, with their intervals.

        Args:
            factor: the one to draw. None gives a panel for each.
            parameter: its name. None is the first.
            level: of the intervals.

        Returns:
            A matplotlib Figure.

        Example:
            >>> figure = an.fit("y ~ x", data, group="kind", method="linear").plot_references()
        """
        from anchornet.inspection.plots.structure import references

        check_number("level", level, 0, 1)
        found, encoder = tables.references_by_factor(self._model, parameter), self._model.encoder
        shown = list(found.values())
        if factor is not None:
            shown = [shown[factors.find(encoder.factors, factor)]]
        return references(shown, self.references[shown[0].columns[0]].iloc[0], level)

    @own_settings()
    def update(self, rows: Any) -> "Fit":
        """Take in later rows without a refit. They move the references of their groups, and the drift in time.

        Args:
            rows: with a response. Those that the fit has already are passed over, with a warning.

        Returns:
            A new `Fit`, which can be saved and updated again. With `time=` its intervals adapt to these rows, and
            their long-run coverage is proved. It has no other `guarantees`.

        Example:
            >>> later = an.fit("y ~ x", data, group="kind", method="linear").update(new)
        """
        model, report, passed_over = updating.after(self._model, self._report, self._frame(rows))
        if passed_over:
            why = "are no later than the last row of their series" if model.encoder.clock else "were in the fit already"
            warn(f"{passed_over:,} row(s) {why}, and were passed over. Give only later rows.")
        if report is self._report:
            return self
        if self._guarantees:
            warn(
                "An update changes the fit that was calibrated, so its intervals and sets are only estimated. "
                "For a proof, fit again with reserve=."
            )
        return Fit(model, report)

    @own_settings()
    def monitor(self, rows: Any) -> Monitor:
        """Test whether later rows are still like the training rows, and whether the predictions still hold for them.

        Args:
            rows: all that have come so far, in the order in which they came. Any or all may lack a response.

        Returns:
            A `Monitor`. However often it is asked, the chance that it ever raises a false alarm is at most 5%.

        Example:
            >>> fit.monitor(new.assign(x=1000 * new["x"])).table["column"][0]
            'x'
        """
        return monitor(self._model, self._report, self._frame(rows))

    @own_settings()
    def export(
        self, path: str | os.PathLike[str], *, quantiles: Sequence[float] | None = None, level: float = 0.9
    ) -> None:
        """Write one ONNX file that takes the table's own columns, and needs only onnxruntime. It holds no training row.

        Args:
            path: where. It may replace an earlier export, which a failure leaves intact, but no other file.
            quantiles: their levels. None is 0.05, 0.5 and 0.95, where the response has quantiles.
            level: of its intervals and label sets, which are conformal if the fit's are.

        Example:
            >>> fit.export("model.onnx", quantiles=[0.1, 0.9])
        """
        exporting.export(self._public()._model, self._report, path, quantiles, level)

    def summary(self, *, details: bool = False) -> Text:
        """One screen: the typical error beside a linear fit's and a constant's, what is proved, warnings and notes.

        Args:
            details: whether to add every warning and note, the references, the spread between groups and the stages.

        Returns:
            Text. A notebook shows its tables as tables.

        Example:
            >>> "typical error" in fit.summary()
            True
        """
        return render(self._model, self._whole_report.public(), claims_of(self), details=details)

    def save(self, path: str | os.PathLike[str], *, keep_rows: bool = False) -> None:
        """Write the model file, which `load` opens. It holds no training row, and no name of a level with few rows.

        Args:
            path: where. It may replace an earlier model, which a failure leaves intact, but no other file.
            keep_rows: must be True for a fit that predicts from its training rows, and so writes them: under "nngp" or
                "ntk", or with the nearest neighbours of effort="best".

        Example:
            >>> fit.save("model.anchornet")
        """
        contents.save(path, contents_of(self, keep_rows))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what a file does."""
        return vars(self._public())

    def __deepcopy__(self, memo: dict) -> "Fit":
        """It never changes, and a copy is not passed on as a pickle is."""
        return self

    def __copy__(self) -> "Fit":
        return self

    @own_settings()
    def _public(self) -> "Fit":
        model, report, guarantees = self._model, self._report, self._guarantees
        if report.holds_rows:
            model, report, guarantees = earlier.without_rows(Contents(model, report, guarantees))
        guarantees = guarantees and replace(guarantees, warnings=public(guarantees.warnings))
        return Fit(replace(model, encoder=model.encoder.public()), report.public(), guarantees)

    def __repr__(self) -> str:
        return f"Fit({self.formula!r}, family={self.family!r}, method={self.method!r})"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def _whole_report(self) -> Report:
        report, own = self._report, self._guarantees
        if own is None:
            return report
        return replace(report, warnings=[*report.warnings, *own.warnings], notes=[*own.notes, *report.notes])

    def _given(self, given: Any) -> Model:
        return self._model if given is None else updating.after(self._model, self._report, self._frame(given))[0]

    def _frame(self, data: Any) -> pd.DataFrame:
        return self._model.encoder.read(data)

    def _encode(self, new: Any) -> tuple[Any, pd.Index]:
        frame = self._frame(new)
        batch, _, remarks = self._model.encoder.encode(frame)
        _remark(remarks, "warn")
        return batch, frame.index


def model_of(fit: Fit) -> Model:
    """A fit's parts, for the layers that are built on it. Users have no need of them."""
    return fit._model


def report_of(fit: Fit) -> Report:
    return fit._report


def warnings_of(fit: Fit) -> list[str]:
    return public(fit._whole_report.warnings)


def contents_of(fit: Fit, keep_rows: bool) -> Contents:
    """What its file holds."""
    check_keeps_rows(method_of(fit._model.spec), keep_rows, by_stage=any(own.keeps_rows for own in fit._model.stages))
    shown = fit._public()
    return Contents(shown._model, shown._report, shown._guarantees)


def claims_of(fit: Fit) -> list[str]:
    """What is proved, and then the small print; or nothing."""
    if adaptation := fit._model.stage(Adaptation):
        return [adaptation.claim]
    coverage = fit._model.stage(Coverage)
    return fit._guarantees.claims(coverage) if fit._guarantees and coverage else []


def _remark(remarks: list[Remark], on_invalid: str) -> None:
    for remark in remarks:
        if on_invalid == "raise":
            raise InputError(f"{remark.text}, first in row {remark.rows.argmax() + 1}.")
        warn(f"{remark.text}. They get an average prediction with a wider interval. Mend any that are mistyped.")


@own_settings()
def finish(learnt: Learnt) -> Fit:
    return Fit(learnt.model, describe(*learnt))
