"""How large the default network is, how long it trains and how many rows it holds out, from the table's size."""

import math
from typing import NamedTuple

from anchornet.features.bends import Bends
from anchornet.features.sources import Source
from anchornet.model.predictors.neural.anchored import Architecture
from anchornet.model.problem import Problem
from anchornet.theory.networks import Network
from anchornet.training.folds.stopping import TIME_BLOCKS, Split, rows_to_score
from anchornet.training.methods.erm.grouped import Arrangement


class Size(NamedTuple):
    rows: float  # the most that it is for
    width: int  # a multiple of 16, as the fused loops need
    depth: int
    waves: int
    batch: int


# Chosen on validation rows, as the best score for the time. Depth pays sooner than width does.
SIZES = (
    Size(rows=2_000, width=48, depth=2, waves=4, batch=96),
    Size(rows=20_000, width=32, depth=3, waves=8, batch=128),
    Size(rows=200_000, width=64, depth=3, waves=8, batch=256),
    Size(rows=math.inf, width=64, depth=3, waves=8, batch=512),
)


class Effort(NamedTuple):
    replicates: int  # of the set of configurations
    steps: float  # a factor
    checks: int
    varied: bool = False  # whether that set is the larger one


# Beside the nearest neighbours, twice the width, the steps or the configurations gained nothing.
# One quick replicate lost twice what two do.
EFFORTS = {
    "quick": Effort(replicates=2, steps=0.2, checks=6),
    "normal": Effort(replicates=4, steps=1.0, checks=20),
    "best": Effort(replicates=8, steps=1.0, checks=20, varied=True),
}
MUON_INPUTS = 48  # on validation rows it gained on tables of up to 26, and lost from 71
MUON_BATCH, MUON_STEPS = 2, 0.4  # over Adam's, with which a fit takes as long
MAX_SINES = 48  # over all inputs, beyond which they cost more time than the rest of the network
BENDING_ROWS = 10_000  # place the quantiles of an input well enough
FEWEST_STEPS, MOST_STEPS = 300, 12_000
SMALL_TABLE = 4_000  # rows, below which a fit is so quick that it may take up to twice the steps
HELD_OUT_ROWS = 4_000  # in one fold, unless more are scored
TINY_TABLE = 250  # rows, below which the four folds of a default fit hold out every row between them


def size_for(rows: int) -> Size:
    return next(size for size in SIZES if rows <= size.rows)


def optimizer(problem: Problem, source: Source, effort: Effort) -> str:
    """Muon pays where there is fine detail to learn: in a measurement, from many rows and few inputs.

    Its steps never shrink with the gradient, so it learns the noise of rare inputs and events sooner than Adam.
    Groups and times keep Adam, with which their checkpoints were spaced.
    """
    is_plain = problem.network is None and not problem.groups and source.sample.time is None
    has_detail = problem.family.located and source.rows > SIZES[0].rows and problem.inputs <= MUON_INPUTS
    return "muon" if is_plain and has_detail and not effort.varied else "adam"


def batch_size(rows: int, optimizer: str) -> int:
    return size_for(rows).batch * (MUON_BATCH if optimizer == "muon" else 1)


def architecture(problem: Problem, source: Source, arrangement: Arrangement, derived: int) -> Architecture:
    """A network that the user gives is used exactly as it is."""
    level, size = arrangement.hidden, size_for(source.rows)
    if problem.network is not None:
        return Architecture(problem.network, level=level, derived=derived)
    waves = min(size.waves, MAX_SINES // max(len(problem.numeric), 1))
    bends = Bends.learn(source.subset(BENDING_ROWS), [index for index in problem.numeric if index not in level])
    network = Network(width=size.width, depth=size.depth)
    return Architecture(
        network, waves=waves, extras=True, level=level, bends=bends, derived=derived, solved=arrangement.solved
    )


def steps(problem: Problem, source: Source, batch_size: int, effort: Effort, optimizer: str) -> int:
    """About 1,000 steps for 1,000 rows and 7,000 for 100,000, where validation scores level off on the two.

    Past MOST_STEPS they only make sure that every row is seen once. A measured quantity can be all but free of noise,
    and then keeps gaining, so a small table of one trains for longer.
    """
    count = 62 * source.rows**0.41
    if problem.family.located and not problem.groups and not problem.slope_means and source.sample.censored is None:
        count *= min(2, max(1, math.sqrt(SMALL_TABLE / source.rows)))
    factor = effort.steps * (MUON_STEPS if optimizer == "muon" else 1.0)
    return int(max(factor * min(max(FEWEST_STEPS, count), MOST_STEPS), source.rows / batch_size))


def split(source: Source, arrangement: Arrangement, seed: int) -> Split:
    """An eighth of the rows in a fold, on all but the smallest and the largest tables."""
    if (fold := source.sample.fold) is not None:
        latest = float((fold == 0).double().mean())
        return Split(share=latest, seed=seed, assigned=min(int(fold.max()) + 1, TIME_BLOCKS // 2))
    whole = arrangement.held_out is not None or source.sample.unit is not None  # groups or units, which are fewer
    wanted = max(HELD_OUT_ROWS, rows_to_score(source.rows))
    share = 0.25 if source.rows < TINY_TABLE or whole else max(0.01, min(0.125, wanted / source.rows))
    return Split(share=share, seed=seed, factor=arrangement.held_out)


def checks(passes: float, effort: Effort, *, grouped: bool) -> int:
    """With groups a check reads every row, so there is one for about three `passes` over them."""
    return int(min(14, effort.checks, max(4, passes / 3))) if grouped else effort.checks


def poolings(checkpoints: set[int], rows: int, batch_size: int) -> dict[int, int]:
    """How many passes solve for the references at each step where any do.

    A pass reads every row, so the next waits until the descent has too. Many rows make the first ones, which reach the
    linear mixed model, both surer and dearer.
    """
    passes, last = {0: 6 if rows <= SIZES[1].rows else 3}, 0
    for step in sorted(checkpoints):
        if (step - last) * batch_size >= rows or step == max(checkpoints):
            passes[step], last = 1, step
    return passes


def checkpoints(steps: int, count: int) -> set[int]:
    """The steps after which members are scored: close together at first, since noisy tables overfit early."""
    found, step = {steps}, max(8, steps // count**2)
    while step < steps:
        found.add(step)
        growth = step // 2 if count > 8 else 2 * step  # few checkpoints must get to the end sooner
        step += max(1, min(growth, steps // count))
    return found
