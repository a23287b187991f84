"""From intervals that suit one fold's held-out rows to intervals that suit the whole ensemble's new rows.

The model of error: a fold's members miss the truth by an amount that all folds share, plus a deviation whose
variance B is seen as the spread between the folds. Calibration fits a fold's predictive variance to its held-out rows,
so that variance, V, already holds B. The ensemble averages the deviations away and needs V - B, but as a mixture it
has V + B. docs/benchmarks.md has the ablation of each step here.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.predictors.ensemble.calibration import Calibration
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.problem import Problem
from anchornet.model.scoring import Predicted, pit
from anchornet.training.methods.erm.calibration import Calibrated
from anchornet.training.methods.erm.held_out import HeldOut
from anchornet.training.methods.erm.plan import Plan

ROWS = 1_000  # over which B is averaged
WILD = 9.0  # the most that one row's squared standardised error counts
LEVEL = 0.9  # of the intervals that are made to cover
FACTORS = (0.5, 1.4)  # a guard on each step's factor, which a few wild rows could make 0 or infinite
# The rows that "no change" is worth. On n rows the log of a covering factor has a standard error of 0.88 / sqrt(n),
# so this is a prior with an sd of an eighth.
PRIOR_ROWS = 50
# No held-out row shows its own slope, so nothing calibrates the members' disagreement about slopes, which misses the
# smoothing that they share. In simulated trials, this factor on it is what a per-row effect with a step needs.
SLOPE_WIDENING = 1.5


def rescaled(plan: Plan, networks: Networks, held: HeldOut, calibrated: Calibrated) -> tuple[Calibration, Calibration]:
    """For the ensemble, and for one fold's members alone.

    Only a located family is rescaled. In any other, a wider spread also moves the mean or changes the shape.
    """
    problem, calibration, once, covers = held.problem, calibrated.calibration, 1.0, 1.0
    if problem.family.located and held.rows.weight.any():
        parts = list(held.by_fold(calibration.shares, calibrated.mean))
        once, covers = _once(plan, networks, held, calibration, parts), covering(parts)
    return widened(calibration, problem, once * covers), widened(calibration, problem, covers)


def _once(plan: Plan, networks: Networks, held: HeldOut, calibration: Calibration, parts: list[Predicted]) -> float:
    problem, family = held.problem, held.problem.family.latent
    rows = Rows.concatenate([own for _, own in parts])
    rows = rows[:: max(1, len(rows) // ROWS)]
    mean, _ = calibration.networks(networks).at(plan.function, rows)
    eta = problem.eta(calibration.latent(mean, None).mean, rows)
    middle = eta[..., 0] if _is_mean(problem) else family.mean(eta)
    replicate = torch.tensor([member.replicate for member in held.members])
    trains = plan.split.holdout([held.members[own[0]].fold for own in held.replicates]).trains(rows)
    pulls = problem.score(mean, rows)[..., 0] / problem.unit[0]
    return counting_once(calibration.shares, replicate, middle, family.variance(eta), trains, pulls)


def counting_once(
    shares: Tensor, replicate: Tensor, mean: Tensor, variance: Tensor, trains: Tensor, pulls: Tensor
) -> float:
    """The root of (V - B) / (V + B), from each member's mean and variance of y and its score: (members, rows).

    B is wanted at new rows. Where several folds train on a row, as `trains` says, it draws them together as much as it
    shrinks their errors. So their spread is scaled up by the held-out errors' size over theirs.
    """
    of_fold = torch.nn.functional.one_hot(replicate).T * shares
    of_fold = of_fold / of_fold.sum(1, keepdim=True)
    centres, folds = of_fold @ mean, len(of_fold)
    within = shares @ (variance + (mean - centres[replicate]).square())
    alike, growth = torch.ones_like(centres), centres.new_ones(())
    if trains.sum(0).min() >= 2:
        squares = ((of_fold @ pulls).square() * within).clamp_max(WILD)
        alike, growth = trains.double(), (squares[~trains].mean() / squares[trains].mean()).nan_to_num(1.0).clamp_min(1)
    count = alike.sum(0)
    spread = (alike * (centres - (alike * centres).sum(0) / count).square()).sum(0) / (count - 1).clamp_min(1)
    between = growth * spread * (folds - 1) / folds
    ratio = ((within - between) / (within + between)).clamp_min(0).mean()
    return float(ratio.clamp_min(FACTORS[0] ** 2).sqrt())


def covering(parts: list[Predicted]) -> float:
    """The factor on the width with which 90% intervals would hold 90% of these rows, shrunk towards 1.

    The likelihood fits the variance. Where errors have heavy tails, that makes central intervals too wide.
    """
    tails = np.abs(np.concatenate([pit(*part) for part in parts]) - 0.5)
    weights = np.concatenate([rows.weight.numpy() for _, rows in parts])
    reached = special.ndtri(0.5 + np.quantile(tails, LEVEL, weights=weights, method="inverted_cdf"))
    factor = np.clip(reached / special.ndtri(0.5 + LEVEL / 2), *FACTORS)
    return float(factor ** (len(tails) / (len(tails) + PRIOR_ROWS)))


def _is_mean(problem: Problem) -> bool:
    """Whether the first parameter means the same in every member, as a mixture's first location does not."""
    return problem.family.latent.parameters[0].role == "mean"


def widened(calibration: Calibration, problem: Problem, factor: float) -> Calibration:
    """With the scales, and the members' distances from their mean, multiplied by the factor; and with wider slopes.

    The distances are taken at the mean of t, where the rows hold each member's line, and the line turns about that.
    """
    shifts, disagreement, p = calibration.shifts.clone(), torch.eye(problem.q, dtype=torch.float64), problem.p
    shifts[:, problem.family.scales] += np.log(factor)
    of_mean = factor if _is_mean(problem) else 1.0
    disagreement[0, 0] = of_mean
    disagreement[p:, p:] *= SLOPE_WIDENING
    disagreement[p:, 0] = (of_mean - SLOPE_WIDENING) * torch.tensor(problem.slope_means, dtype=torch.float64)
    return replace(calibration, shifts=shifts, disagreement=disagreement)
