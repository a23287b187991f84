"""Who is in the ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby


@dataclass(frozen=True)
class Configuration:
    """No one configuration suits every table, so each fold has a member of each, and the held-out rows weigh them."""

    rate: float  # a factor on the learning rate
    decay: float  # and on the weight decay
    frequency: float  # the sd of the sines' starting frequencies; 0 switches them off
    # Beta-NLL weights rows by their fitted scale to this power. The plain likelihood lets a network explain a row that
    # it misses by a wide scale, after which that row no longer pulls on the mean (Seitzer et al. 2022).
    beta: float
    scores: bool = False  # whether it sees skewed inputs by their scores
    ramps: float = 0.0  # their starting height; 0 switches them off
    shortcut: float = 1.0  # the linear path's factor on the learning rate
    sparsity: float = 0.0  # the standard errors that an input's pull on a weight must reach to move it from zero
    muon: bool = False  # whether it steps by Muon where the others take Adam


# Chosen on validation rows of real tables, and on simulations.
CONFIGURATIONS = (
    # For a smooth truth with little noise.
    Configuration(rate=1.0, decay=0.02, frequency=0.0, beta=1.0),
    # For steps and fine detail.
    Configuration(rate=1.0, decay=0.05, frequency=3.0, beta=0.5, scores=True, ramps=1.0, shortcut=0.1, sparsity=0.1),
    # For a few columns that matter, among many and in much noise.
    Configuration(rate=1.0, decay=0.05, frequency=4.0, beta=0.0, scores=True, ramps=1.0, shortcut=0.1, sparsity=0.6),
)
# A label tells less than a number does, so each of these holds its weights more firmly.
LABEL_CONFIGURATIONS = (
    # For a smooth truth that rests on many columns.
    Configuration(rate=0.4, decay=1.0, frequency=0.0, beta=0.0, scores=True),
    # For thresholds and their interactions.
    Configuration(rate=2.0, decay=0.5, frequency=3.0, beta=0.0, scores=True, ramps=1.0, shortcut=0.1, sparsity=0.5),
    # For a few columns that matter.
    Configuration(rate=1.0, decay=0.05, frequency=3.0, beta=0.0, scores=True, ramps=1.0, shortcut=0.1, sparsity=0.9),
)
# Nearly a logistic regression, which few and noisy labels often favour.
LINEAR = Configuration(rate=0.1, decay=3.0, frequency=0.0, beta=0.0, scores=True, shortcut=10.0)
PILOT = replace(CONFIGURATIONS[1], sparsity=0.3)  # alone, it must never be far from the best


def configurations(*, of_labels: bool, varied: bool) -> list[Configuration]:
    """Muon is some percent ahead on one table and behind on the next, which held-out rows can tell."""
    own = list(LABEL_CONFIGURATIONS if of_labels else CONFIGURATIONS)
    if not varied:
        return own
    own += [LINEAR] if of_labels else []
    return [*own, *(replace(each, muon=True) for each in own)]


@dataclass(frozen=True)
class Member:
    """The members that hold out one fold predict its rows together, as the ensemble predicts new ones."""

    seed: int  # its own, within the fit's
    configuration: Configuration
    replicate: int  # of the set of configurations. Several share a fold where there are too few folds
    fold: int


def line_up(count: int, configurations: Sequence[Configuration], folds: int) -> list[Member]:
    places = (divmod(index, len(configurations)) for index in range(count))
    return [
        Member(index, configurations[place], replicate, replicate % folds)
        for index, (replicate, place) in enumerate(places)
    ]


def replicates(members: Sequence[Member]) -> list[list[Member]]:
    return [list(replicate) for _, replicate in groupby(members, lambda member: member.replicate)]
