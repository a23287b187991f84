"""How a fit knows its training rows again, so that they never pass for new ones."""

from dataclasses import dataclass, field

import pandas as pd

from anchornet.data.overlap import Matcher, Neighbours, Overlap
from anchornet.errors import InputError, Notes
from anchornet.features.rows import Rows
from anchornet.model.model import Model
from anchornet.model.problem import UNSTORED
from anchornet.model.scoring import Predicted
from anchornet.training.preparation.prepared import Prepared
from anchornet.training.report import surprise
from anchornet.training.report.digest import Digest
from anchornet.training.report.surprise import Surprise

# Standard errors by which rows may lie nearer than unseen ones did. Beyond the first they are refused. Beyond the
# second a fit that cannot tell its rows one by one proves nothing.
CLEAR, SUSPECT = 3.3, 2.0
# The chance that honest rows fail those, with the other tests' own levels.
REFUSED, SUSPECTED = 1e-3, 0.025
COARSE = 0.5  # where more new rows than this equal a training row by chance, a leak would not show


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Only the process that fitted has the `matcher`, which knows each row."""

    digests: list[Digest]  # of the training table, and of any validation rows
    surprise: Surprise
    matcher: Matcher | None = field(default=None, metadata=UNSTORED)

    @classmethod
    def of(cls, model: Model, prepared: Prepared, trained_on: Predicted, held_out: list[Predicted]) -> "TrainingRows":
        tables, frames = [prepared.source.sample], [prepared.frame]
        if prepared.validation is not None:
            tables, frames = [*tables, prepared.validation.rows], [*frames, prepared.validation.frame]
        readings = {name: model.encoder.readings[name] for name in model.encoder.terms.telling}
        frame = pd.concat([own[list(readings)] for own in frames], ignore_index=True)
        return cls(
            digests=[*map(Digest.of, tables)],
            surprise=Surprise.learn(trained_on, held_out),
            matcher=Neighbours.of(frame, readings, copies=1 - prepared.source.rows / prepared.rows),
        )

    def overlap(self, frame: pd.DataFrame, rows: Rows) -> Overlap | None:
        """Each of the rows has its place in the frame as its `row`."""
        return self.matcher.overlap(frame.iloc[rows.row.numpy()]) if self.matcher else None

    def are_mostly(self, rows: Rows) -> bool:
        return any(digest.matches(rows) for digest in self.digests)

    @property
    def turned_away(self) -> float:
        """The chance that honest rows prove nothing, for which each promise makes up."""
        return SUSPECTED if self.matcher is None and self.surprise.overfits else REFUSED

    def without(self, frame: pd.DataFrame, rows: Rows, said: Notes, remedy: str) -> Rows:
        """Refuses training rows, but for as many as the table's own copies explain, which are left out."""
        if overlap := self.overlap(frame, rows):
            if overlap.is_plain:
                raise InputError(
                    f"The fit was trained on {overlap.matches.sum():,} or more of these {len(rows):,} rows or on "
                    f"copies of them, the first being row {int(rows.row[overlap.matches.argmax()]) + 1}. {remedy}"
                )
            if overlap.chance > COARSE:
                said.note("Rows like these often recur by chance, so it is taken on trust that the fit never saw them.")
            if not overlap.are_new_draws:
                said.warn(f"{overlap.matches.sum():,} row(s) equal a training row, and were left out.")
                rows = rows[~overlap.matches]
        return rows

    def caveats(self, model: Model, rows: Rows, remedy: str) -> list[str]:
        """By what a model file knows too, it refuses rows that are clearly training rows, and gives a caveat for
        those that may be. A row in a new group is neither.
        """
        rows = rows if rows.group is None else rows[(rows.group < model.problem.groups).all(1)]
        if not len(rows):
            return []
        if self.are_mostly(rows):
            raise InputError(f"The fit was trained on all or most of these {len(rows):,} rows. {remedy}")
        if model.encoder.clock or not self.surprise.overfits:
            return []
        some = rows[:: -(-len(rows) // surprise.ROWS)]
        if (lead := self.surprise.lead(model.predictive(some), some)) > CLEAR:
            raise InputError(
                f"The fit was trained on many of these {len(rows):,} rows, it seems: they lie clearly nearer to its "
                f"predictions than rows that it did not see. {remedy}"
            )
        suspect = lead > SUSPECT and self.matcher is None
        return ["the rows lie so near their predictions that some may be training rows"] if suspect else []
