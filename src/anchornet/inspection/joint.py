"""`JointFit`: a fit for each of several responses, and the copula that joins them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from anchornet import display
from anchornet.data.io.files import as_frame
from anchornet.data.readings import Reading
from anchornet.errors import InputError, unknown, warned_once
from anchornet.inspection import tallies
from anchornet.inspection.evaluation.joint import JointEvaluation, evaluate
from anchornet.inspection.fit import Fit, contents_of, model_of, report_of, warnings_of
from anchornet.inspection.summary import Text, listed
from anchornet.model.joint.copula import Copula
from anchornet.model.joint.inputs import inputs_of
from anchornet.model.joint.predictive import JointPredictive
from anchornet.runtime import derive_seed, seed_or_fresh
from anchornet.storage import contents
from anchornet.threads import own_settings
from anchornet.training.copula import Dependence
from anchornet.training.report import errors
from anchornet.training.report.headline import OWN

PAIRS = 6  # in the summary, the strongest


@dataclass(frozen=True, repr=False, eq=False)
class JointFit:
    """A fit of several responses, as `fit` returns it for a formula such as "claims + cost ~ .".

    `joint[name]` is one response's `Fit`, the same as if it had been fitted alone. Ask that for anything else.

    Example:
        >>> joint["z"].formula
        'z ~ x + kind'
    """

    _margins: Sequence[Fit]
    _copula: Copula
    _dependence: Dependence

    @property
    def responses(self) -> list[str]:
        """Their names, in the order of every array."""
        return [model_of(own).encoder.outcome.name for own in self._margins]

    @property
    def family(self) -> dict[str, str]:
        """Each response's, with "auto" settled."""
        return {name: own.family for name, own in zip(self.responses, self._margins, strict=True)}

    @property
    def notes(self) -> list[str]:
        """Each response's `Fit.notes`, after its name."""
        return [f"{name}: {note}" for name in self.responses for note in self[name].notes]

    def __getitem__(self, response: str) -> Fit:
        if response not in self.responses:
            raise unknown("response", response, self.responses)
        return self._margins[self.responses.index(response)]

    def __getattr__(self, name: str) -> Any:
        hint = f" That is for one response, as in fit[NAME].{name}." if name[0] != "_" and hasattr(Fit, name) else ""
        raise AttributeError(f"A fit of several responses has no {name!r}.{hint}")

    @own_settings()
    def predict(self, new: Any, *, on_invalid: str = "warn") -> JointPredictive:
        """The joint distribution of the responses for each row.

        Args:
            new: the rows. They need no response.
            on_invalid: as in `Fit.predict`.

        Returns:
            A `JointPredictive`.

        Example:
            >>> joint.predict(new).correlation().shape
            (40, 2, 2)
        """
        frame, models = self._frame(new), [model_of(own) for own in self._margins]
        with warned_once():
            margins = [own.predict(frame, on_invalid=on_invalid) for own in self._margins]
        first = models[0].encoder.encode(models[0].encoder.read(frame)).rows
        angles = self._copula.at(inputs_of(models, margins, first))
        return JointPredictive(
            margins, [own.encoder.outcome for own in models], readings_of(self), self._copula, angles
        )

    @own_settings()
    def sample(self, new: Any, draws: int, *, seed: int | None = None) -> np.ndarray:
        """Joint draws of all the responses. Use them for a total over rows, which share what they do in `Fit.sample`.

        Args:
            new: the rows.
            draws: how many.
            seed: of the draws. With None, every call draws afresh.

        Returns:
            An array (draws, rows, responses), of objects if some labels are text.

        Example:
            >>> totals = joint.sample(new, 1000).sum(axis=(1, 2))
        """
        frame, seed = self._frame(new), seed_or_fresh(seed)
        with warned_once():
            pool = (predictive := self.predict(frame)).pool_for(draws)
            each = [own.sample(frame, pool, seed=derive_seed(seed, at)) for at, own in enumerate(self._margins)]
        return predictive.joined(each, seed)[:draws]

    @own_settings()
    def effects(self, data: Any, **options: Any) -> pd.DataFrame:
        """What each column does to each response.

        Args:
            data: the rows to average over.
            options: those of `Fit.effects` that suit every response.

        Returns:
            Their `Fit.effects`, one below another, with a first column `response`.

        Example:
            >>> list(joint.effects(data, columns=["x"])["response"])
            ['y', 'z']
        """
        frame = self._frame(data)
        each = {name: self[name].effects(frame, **options) for name in self.responses}
        return pd.concat(each, names=["response", None]).reset_index(0).reset_index(drop=True)

    @own_settings()
    def evaluate(self, data: Any, *, by: str | None = None) -> JointEvaluation:
        """Score the joint distribution, and each response's own, on your test rows.

        Args:
            data: rows with some or all of the responses, which the fit has not seen.
            by: as in `Fit.evaluate`.

        Returns:
            A `JointEvaluation`.

        Example:
            >>> gain = -joint.evaluate(new).table.loc["nll", "diff"]
        """
        frame = self._frame(data)
        present = [name for name in self.responses if tallies.has_responses(model_of(self[name]), frame)]
        if not present:
            raise InputError(f"The table has none of the responses {', '.join(map(repr, self.responses))}.")
        with warned_once():
            each = {name: self[name].evaluate(frame, by=by) for name in present}
            return evaluate(self.predict(frame), frame, tallies.weights_in(model_of(self[present[0]]), frame), each)

    @own_settings()
    def update(self, rows: Any) -> "JointFit":
        """Take in later rows without a refit, as `Fit.update` does for each response. The copula stays as it is.

        Args:
            rows: with every response's column.

        Returns:
            A new `JointFit`.

        Example:
            >>> later = an.fit("y + z ~ x", data, group="kind", method="linear").update(new)
        """
        frame = self._frame(rows)
        with warned_once():
            return replace(self, _margins=[own.update(frame) for own in self._margins])

    def summary(self, *, details: bool = False) -> Text:
        """How the responses go together, each one's typical error, and the warnings.

        Args:
            details: whether to give each response's whole `Fit.summary` in place of the last two.

        Returns:
            Text. A notebook shows its tables as tables.

        Example:
            >>> "correlation" in joint.summary()
            True
        """
        names, found = self.responses, self._dependence
        pairs = [f"{names[b]} and {names[a]}" for a, b in zip(*np.tril_indices(len(names), -1), strict=True)]
        table = pd.DataFrame(
            {"mean correlation": found.mean, "5% of rows below": found.low, "5% above": found.high}, pairs
        )
        shown = table.loc[table.abs().max(axis=1).nlargest(PAIRS).index].round(2) + 0.0
        how = "vary clearly with the columns" if self._copula.variation else "are the same for every row"
        blocks: list[display.Section] = [
            f"{len(names)} responses: {', '.join(f'{name} ({family})' for name, family in self.family.items())}.",
            display.cells(shown if self._copula.variation else shown.iloc[:, :1], 2),
            f"The correlations of their normal scores {how}. They are estimated, on {found.rows:,} rows.",
        ]
        fits = dict(zip(names, self._margins, strict=True))
        if details:
            for name, own in fits.items():
                blocks += [display.Heading(name), *own.summary(details=True).blocks]
            return Text.of(blocks)
        tops = {name: report_of(own).headline for name, own in fits.items()}
        if figures := {name: top.figures[OWN] for name, top in tops.items() if top and top.figures}:
            blocks += [errors.table(figures), "These are estimates. joint[NAME].summary() says from which rows."]
        warnings = [f"{name}: {warning}" for name, own in fits.items() for warning in warnings_of(own)]
        return Text.of([*blocks, listed(warnings, [], details=False)])

    def save(self, path: str | os.PathLike[str], *, keep_rows: bool = False) -> None:
        """Write one model file, which `load` opens.

        Args:
            path, keep_rows: as in `Fit.save`.

        Example:
            >>> joint.save("model.anchornet")
        """
        each = [contents_of(own, keep_rows) for own in self._margins]
        contents.save(path, contents.Joint(each, self._copula, self._dependence))

    def __repr__(self) -> str:
        return f"JointFit({self.family!r})"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _frame(self, data: Any) -> pd.DataFrame:
        """Read once, since standard input can be no more."""
        return as_frame(data, readings_of(self))


def readings_of(fit: JointFit) -> dict[str, Reading]:
    return {key: own for name in fit.responses for key, own in model_of(fit[name]).encoder.readings.items()}
