"""Grouping factors: from the names in `group=` to each row's group in each factor."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from anchornet.data import disclosure, labels
from anchornet.data.columns import words
from anchornet.errors import InputError, Notes, unknown
from anchornet.features.blocks.levels import (
    MAX_LEVELS,
    hidden,
    is_rare,
    level_codes,
    levels_of,
    named_by,
    note_lookalikes,
)
from anchornet.spec.formula import parse_term
from anchornet.spec.terms import Grouping

GroupName = tuple[str, ...]  # its factor's, and then its label in each of that one's terms


@dataclass(frozen=True)
class Factor:
    sources: list[str]  # of its grouping's terms
    labels: list[list]  # for each of those, its label in each group
    parents: list[str]  # the other factors in which every group of this one has a single group
    rare: list[int] = field(default_factory=list)  # as a `LevelBlock` has them. Only a factor of one term may
    salt: str = ""

    def __len__(self) -> int:
        return len(self.labels[0])

    @property
    def grouping(self) -> Grouping:
        return Grouping(tuple(map(parse_term, self.sources)))

    @property
    def name(self) -> str:
        return self.grouping.name

    @property
    def groups(self) -> list:
        """As a table shows them."""
        if len(self.labels) == 1:
            return self.labels[0]
        return ["/".join(map(str, path)) for path in zip(*self.labels, strict=True)]

    @cached_property
    def _levels(self) -> list[list]:
        return [list({repr(label): label for label in own}.values()) for own in self.labels]

    @cached_property
    def _paths(self) -> pd.MultiIndex:
        pairs = zip(self.labels, self._levels, strict=True)
        return pd.MultiIndex.from_arrays([labels.codes(own, levels) for own, levels in pairs])

    def positions(self, values: pd.DataFrame) -> np.ndarray:
        """Among its groups, negative where unseen. `values` has a column for each term."""
        if len(self.labels) == 1:
            return level_codes(values.iloc[:, 0], named_by(values.iloc[:, 0], self.labels[0], self.rare, self.salt))
        codes = [level_codes(values.iloc[:, at], levels) for at, levels in enumerate(self._levels)]
        return self._paths.get_indexer(pd.MultiIndex.from_arrays(codes))

    def with_rare(self, rows: pd.DataFrame) -> "Factor":
        counts = np.bincount(self.positions(self.grouping.evaluate(rows)), minlength=len(self))
        rare = [at for at, label in enumerate(self.labels[0]) if is_rare(label, counts[at])]
        return replace(self, rare=rare, salt=disclosure.salt_of(repr((self.labels, counts.tolist()))))

    def public(self) -> "Factor":
        return replace(self, labels=[hidden(self.labels[0], self.rare, self.salt), *self.labels[1:]])

    def names_of_unseen(self, values: pd.DataFrame) -> list[GroupName]:
        """One for each group, however its labels are spelt. A factor that hides rare names hides these too."""
        keys = [list(map(_key, words(column))) for _, column in values.items()]
        if self.salt:
            keys = [[disclosure.hidden_name(key, self.salt, of_text=True) for key in own] for own in keys]
        return [(self.name, *path) for path in zip(*keys, strict=True)]

    @classmethod
    def learn(cls, grouping: Grouping, values: pd.DataFrame, notes: Notes) -> "Factor":
        levels = [levels_of(column) for _, column in values.items()]
        note_lookalikes(grouping.name, levels[-1], notes)
        if labels.MISSING in levels[-1]:
            beside = "" if len(levels) == 1 else f" in each {grouping.terms[-2].name!r}"
            notes.note(f"Rows where {grouping.terms[-1].name!r} is missing form one group{beside}.")
        if len(levels) > 1:
            codes = [level_codes(values.iloc[:, at], own) for at, own in enumerate(levels)]
            paths = np.unique(np.column_stack(codes), axis=0).T
            levels = [[own[code] for code in path] for own, path in zip(levels, paths, strict=True)]
        if len(levels[0]) < 2:
            raise InputError(
                f"group={grouping.name!r} has one group, and pooling needs at least two. Leave it out of group=."
            )
        if len(levels[0]) > MAX_LEVELS:
            raise InputError(f"{grouping.name!r} has {len(levels[0]):,} groups; the limit is {MAX_LEVELS:,}.")
        return cls([term.source for term in grouping.terms], levels, parents=[])


def _key(value: object) -> str:
    return labels.MISSING if pd.isna(value) else labels.key(value)


def learn(
    groupings: Sequence[Grouping], values: Sequence[pd.DataFrame], rows: pd.DataFrame, notes: Notes
) -> list[Factor]:
    """The factors. `values` has all the groups of each, and `rows` shows which lie within which."""
    bare = [Factor.learn(grouping, own, notes) for grouping, own in zip(groupings, values, strict=True)]
    codes = {factor.name: factor.positions(factor.grouping.evaluate(rows)) for factor in bare}
    parents = {
        name: [other for other in codes if other != name and lies_within(codes[name], codes[other])] for name in codes
    }
    for at, name in enumerate(codes):
        for twin in (other for other in list(codes)[:at] if other in parents[name] and name in parents[other]):
            notes.warn(
                f"{twin!r} and {name!r} group the rows alike, so their effects cannot be told apart. "
                "Leave one out of group=."
            )
    return [Factor(factor.sources, factor.labels, parents[factor.name]) for factor in bare]


def constant_within(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Whether each column of values never changes inside a group."""
    _, first, inverse = np.unique(group, return_index=True, return_inverse=True)
    return (values == values[first][inverse]).all(0)


def lies_within(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Whether the rows of each inner group are all in one outer group."""
    return bool(constant_within(outer, inner))


def encode(
    factors: Sequence[Factor], frame: pd.DataFrame, met: Mapping[GroupName, int]
) -> tuple[np.ndarray, list[GroupName]]:
    """As `Rows.group`, and the names of the groups that are neither the factors' nor `met`, which are numbered on."""
    start, known, columns = 0, sum(map(len, factors)) + len(met), []
    new: dict[GroupName, int] = {}
    for factor in factors:
        values = factor.grouping.evaluate(frame)
        positions = factor.positions(values)
        codes = start + positions
        if (strange := positions < 0).any():
            names = factor.names_of_unseen(values[strange])
            codes[strange] = [met[own] if own in met else new.setdefault(own, known + len(new)) for own in names]
        columns.append(codes)
        start += len(factor)
    return np.column_stack(columns), list(new)


def find(factors: Sequence[Factor], name: object) -> int:
    """The position of the factor with this name. "school" will do for "district/school"."""
    names = [factor.name for factor in factors]
    own = [factor.grouping.terms[-1].name for factor in factors]
    if name in names:
        return names.index(str(name))
    if own.count(str(name)) == 1:
        return own.index(str(name))
    raise unknown("grouping factor", name, names)


def with_children(factors: Sequence[Factor], chosen: Collection[int]) -> list[bool]:
    """The chosen factors and those that lie within them, since a new district has new schools."""
    names = {factors[at].name for at in chosen}
    return [factor.name in names or bool(names & set(factor.parents)) for factor in factors]


def groups_of(factor: Factor, frame: pd.DataFrame) -> np.ndarray:
    """Numbered from 0, whether or not a fit has seen them."""
    return pd.factorize(encode([factor], frame, {})[0][:, 0])[0]
