"""From intervals that suit one team's held-out rows to intervals that suit the whole ensemble's new rows."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special

from anchornet.data.batches import Batch
from anchornet.methods.erm.calibration import Calibrated, Calibration
from anchornet.methods.erm.held_out import HeldOut
from anchornet.methods.erm.plan import Plan
from anchornet.methods.inference import marginals_of, pit
from anchornet.methods.neural.networks import Networks
from anchornet.predictive import Marginals, Predictive


@dataclass(frozen=True)
class Widths:
    ramp: float = 14.0
    tails: float = 2.0
    twice: float = 3.0
    folds_rows: float = 50.0
    reserve_rows: float = 100.0
    contract: bool = True
    slopes: float = 1.5


def rescaled(plan: Plan, networks: Networks, held: HeldOut, calibrated: Calibrated, widths: Widths) -> Calibration:
    problem, calibration, shares = held.problem, calibrated.calibration, calibrated.calibration.shares
    disagreement = torch.eye(problem.q, dtype=torch.float64)
    disagreement[problem.p :, problem.p :] *= widths.slopes
    disagreement[problem.p :, 0] = -(widths.slopes - 1) * torch.tensor(problem.slope_means, dtype=torch.float64)
    if not problem.family.located or not held.rows.weight.any():
        return replace(calibration, disagreement=disagreement)

    def predict(rows: Batch) -> Marginals:
        mean, loading = calibration.networks(networks).at(plan.function, rows)
        return marginals_of(problem, calibration.field(mean, None if loading is None else loading.double()), rows)

    rows = Batch.concatenate([rows for _, rows in held.by_team(shares, calibrated.mean, calibrated.variance)])
    eta, fold = predict(rows[:: max(1, len(rows) // 1_000)]).mean, torch.tensor([own.team for own in held.members])
    comparable = problem.family.parameters[0].role == "mean"
    middle = eta[..., 0] if comparable else problem.family.mean(eta)
    of_fold = torch.nn.functional.one_hot(fold).T * shares
    centres = (of_fold @ middle / of_fold.sum(1, keepdim=True))[fold]
    between = shares @ (centres - shares @ centres).square()
    within = shares @ (problem.family.variance(eta) + (middle - centres).square())
    unsure = (between / (within + between)).mean()
    unsure = unsure * (widths.ramp * unsure).clamp_max(1)
    scales = torch.zeros(problem.q, dtype=torch.float64)
    scales[problem.family.scales] = 1
    tails = scales * problem.varies * (widths.tails * unsure).clamp_max(0.2)
    calibration = replace(calibration, noise=calibration.noise + tails)
    factor = (1 - widths.twice * unsure).clamp_min(0.25).sqrt()
    covering = _covering(list(held.by_team(shares, calibrated.mean, calibrated.variance + tails)))
    factor = factor * covering ** (len(rows) / (len(rows) + widths.folds_rows))
    reserved = plan.source.sample[plan.split.holdout([0]).reserves(plan.source.sample)]
    if len(reserved):
        predictive = Predictive(problem.family, predict(reserved), np.zeros(len(reserved), dtype=bool))
        trust = len(reserved) / (len(reserved) + widths.reserve_rows)
        factor = factor * (_covering([(predictive, reserved)]) / factor) ** trust
    if comparable and widths.contract:
        disagreement[0, 0] = factor
    return replace(calibration, shifts=calibration.shifts + factor.log() * scales, disagreement=disagreement)


def _covering(parts: list[tuple[Predictive, Batch]]) -> float:
    """The factor on the width with which 90% intervals would hold 90% of these rows."""
    tails = np.abs(np.concatenate([pit(*part) for part in parts]) - 0.5)
    weights = np.concatenate([rows.weight.numpy() for _, rows in parts])
    reached = special.ndtri(0.5 + np.quantile(tails, 0.9, weights=weights, method="inverted_cdf"))
    return float(np.clip(reached / special.ndtri(0.95), 0.5, 1.4))
