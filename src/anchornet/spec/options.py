"""A method as the user chooses it: its options, and what it declares about itself."""

from dataclasses import dataclass
from typing import ClassVar, Literal

# What a method wants done with far-out numbers: "squashed" always, "straight" never, and "guarded" only in a column
# whose training rows have outliers.
Tails = Literal["squashed", "guarded", "straight"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """A frozen dataclass of JSON values, checked on construction.

    Nothing outside a method asks which one it has, only what it declares here.
    """

    name: ClassVar[str]
    title: ClassVar[str] = "fit"  # what the audit calls it, after "the"
    theory: ClassVar[str | None] = None  # which theory of networks describes it; a key of the audit's THEORY
    linear: ClassVar[bool] = False  # whether z is linear in x, so that the audit has nothing simpler to compare it with
    interacts: ClassVar[bool] = True  # whether it finds interactions itself, so that a:b needs no inputs
    random: ClassVar[bool] = False  # whether the seed changes the fit
    stops_early: ClassVar[bool] = False  # whether it is stopped and calibrated on held-out rows, and so has no prior
    streams: ClassVar[bool] = False  # whether it can fit a table that is not in memory
    threaded: ClassVar[bool] = False  # whether its operations are large enough to gain from torch's threads
    resumes: ClassVar[bool] = False  # whether it uses Runtime.checkpoint
    pools_levels: ClassVar[bool] = False  # whether it reads Rows.levels, so that rare levels need no columns of x
    readable: ClassVar[bool] = False  # whether its terms are read on the link scale, so that "auto" keeps to named ones
    picks_terms: ClassVar[bool] = False  # whether it heeds s(), and can give each parameter terms of its own
    tails: ClassVar[Tails] = "squashed"  # what it wants done with far-out numbers
