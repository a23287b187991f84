"""The terms that a formula and its roles name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from anchornet.spec.formula import Term
from anchornet.spec.outcome import Outcome


@dataclass(frozen=True)
class Grouping:
    """The terms that name a group together: its parents' first, as in "district/school"."""

    terms: tuple[Term, ...]

    @property
    def source(self) -> str:
        return "/".join(term.source for term in self.terms)

    @property
    def name(self) -> str:
        return "/".join(term.name for term in self.terms)

    def evaluate(self, frame: pd.DataFrame) -> pd.DataFrame:
        return pd.concat([term.evaluate(frame) for term in self.terms], axis=1)


class Terms(NamedTuple):
    """What an encoder is to be learnt for."""

    outcome: Outcome
    covariates: Sequence[Term]
    varying: Sequence[Term]
    groupings: Sequence[Grouping]
    time: Term | None = None
    products: Sequence[Sequence[Term]] = ()  # of covariates

    @property
    def grouping_terms(self) -> list[Term]:
        return [term for own in self.groupings for term in own.terms]

    @property
    def columns(self) -> list[str]:
        return columns_of([*self.outcome.terms, *self.covariates, *self.varying, *self.grouping_terms, self.time])

    @property
    def describing(self) -> list[str]:
        """The columns that tell one row from another, beside the response. A weight only says how often it occurs."""
        first = 0 if self.outcome.upper else 1  # an upper end stands in for a response that is missing
        roles = replace(self.outcome, weights=None).terms[first:]
        return columns_of([*roles, *self.covariates, *self.varying, *self.grouping_terms, self.time])

    @property
    def telling(self) -> list[str]:
        """Those, and the response's."""
        return list(dict.fromkeys([*self.outcome.terms[0].columns, *self.describing]))


def columns_of(terms: Sequence[Term | None]) -> list[str]:
    return list(dict.fromkeys(name for term in terms if term for name in term.columns))
