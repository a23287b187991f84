"""Who is in the ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby


@dataclass(frozen=True)
class Setting:
    """No one setting suits every table, so each team has a member of each, and the held-out rows weigh them."""

    rate: float  # a factor on the learning rate
    decay: float  # and on the weight decay
    frequency: float  # the sd of the sines' starting frequencies; 0 switches them off
    # Rows are weighted by their fitted scale to this power. The plain likelihood lets a network explain a row that it
    # misses by a wide scale, after which that row no longer pulls on the mean (Seitzer et al. 2022).
    tempering: float
    scores: bool = False  # whether it sees skewed inputs by their scores
    ramps: float = 0.0  # their starting height; 0 switches them off
    shortcut: float = 1.0  # the linear path's factor on the learning rate
    sparsity: float = 0.0  # the standard errors that an input's pull on a weight must reach to move it from zero


# Chosen on validation rows of real tables, and on simulations.
SETTINGS = (
    # For a smooth truth with little noise.
    Setting(rate=1.0, decay=0.02, frequency=0.0, tempering=1.0),
    # For steps and fine detail.
    Setting(rate=1.0, decay=0.05, frequency=3.0, tempering=0.5, scores=True, ramps=1.0, shortcut=0.1, sparsity=0.1),
    # For a few columns that matter, among many and in much noise.
    Setting(rate=1.0, decay=0.05, frequency=4.0, tempering=0.0, scores=True, ramps=1.0, shortcut=0.1, sparsity=0.6),
)
# A label tells less than a number does, so each of these holds its weights more firmly.
LABEL_SETTINGS = (
    # For a smooth truth that rests on many columns.
    Setting(rate=0.4, decay=1.0, frequency=0.0, tempering=0.0, scores=True),
    # For thresholds and their interactions.
    Setting(rate=2.0, decay=0.5, frequency=3.0, tempering=0.0, scores=True, ramps=1.0, shortcut=0.1, sparsity=0.5),
    # For a few columns that matter.
    Setting(rate=1.0, decay=0.05, frequency=3.0, tempering=0.0, scores=True, ramps=1.0, shortcut=0.1, sparsity=0.9),
)
REHEARSING = replace(SETTINGS[1], sparsity=0.3)  # alone, it must never be far from the best


@dataclass(frozen=True)
class Member:
    """A team's members hold out the same fold, so together they predict its rows as the ensemble predicts new ones."""

    seed: int  # its own, within the fit's
    setting: Setting
    team: int
    fold: int


def line_up(count: int, settings: Sequence[Setting], folds: int) -> list[Member]:
    places = (divmod(index, len(settings)) for index in range(count))
    return [Member(index, settings[place], team, team % folds) for index, (team, place) in enumerate(places)]


def teams(members: Sequence[Member]) -> list[list[Member]]:
    return [list(team) for _, team in groupby(members, lambda member: member.team)]
