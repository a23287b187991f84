"""The step across members: shrink, widen and weigh them by the likelihood of the rows that they held out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.families import Family
from anchornet.methods.base import Field
from anchornet.methods.fields import marginals, pit, row_scores
from anchornet.methods.holdout import log_predictive
from anchornet.methods.model import Members, Model
from anchornet.methods.problem import Problem
from anchornet.methods.training import VARIANTS
from anchornet.predictive import Marginals, Predictive

# What a component must gain on held-out rows to be kept whole, in nats. Stopping on those rows flatters every one.
PRICE, PRICE_IF_OPTIONAL = 1.0, 4.0


@dataclass(frozen=True)
class Calibrated:
    members: Members
    shares: Tensor  # (members,)
    noise: Tensor  # (q,): a variance of each row's spread parameters, which makes the tails as heavy as they proved
    mean: Tensor  # z at the scored rows, (members, rows, q)
    variance: Tensor


def calibrate(model: Model, members: Members, scored: Batch, a_mean: Tensor, variance: Tensor) -> Calibrated:
    """`variance` is that of z at the scored rows, apart from their references'."""
    problem, count, kinds = model.problem, len(members.weights), len(VARIANTS)
    q, variant = problem.q, torch.arange(count) % kinds
    parts = members.parts(model, scored.x)
    mean, loading = members.moments(parts, scored.group)
    pieces = [parts.a - a_mean[:, None]]
    if scored.group is not None and loading is not None:
        deviation = members.reference(scored.group)[0]
        pieces += [deviation * (0 if parts.b is None else parts.b), parts.modulated(deviation)]
        variance = variance + loading.square().sum(-1)
    stacked = torch.stack(pieces, 2).double()
    spreads = problem.spreads.double()
    noisy = spreads * problem.varies
    prices = torch.tensor([PRICE] + [PRICE_IF_OPTIONAL if problem.shrink else 0.0] * (len(pieces) - 1))[:, None]
    sizes = [len(pieces) * q, kinds * q, q, kinds]
    padding = -count % kinds
    weight = scored.weight[::kinds] / scored.weight[scored.weight > 0].mean().nan_to_num(1.0)
    # Where noise is slight, a location's gate is far stiffer than the rest, and L-BFGS would stall at its start.
    units = torch.ones(sum(sizes), dtype=torch.float64)
    units[: sizes[0]] = _stiffness(problem, mean, variance, stacked, scored).flatten().clamp_min(1).sqrt()

    def unpack(values: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        gates, shifts, noise, logits = (values / units).split(sizes)
        return gates.view(-1, q), shifts.view(kinds, q) * spreads, noise * noisy, logits

    def moments(gates: Tensor, shifts: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return mean + ((gates - 1) * stacked).sum(2) + shifts[variant, None], variance + noise.square()

    @torch.enable_grad()
    def objective(array: np.ndarray) -> tuple[float, np.ndarray]:
        values = torch.tensor(array, requires_grad=True)
        gates, shifts, noise, logits = unpack(values)
        rows = log_predictive(problem, *moments(gates, shifts, noise), scored).nan_to_num(-1e4, -1e4, -1e4)
        # Members that share a fold form the mixture that predicts its rows.
        shares = torch.cat([logits[variant], logits.new_full((padding,), -1e4)]).view(-1, kinds).log_softmax(1)
        rows = torch.cat([rows, rows[-1:].expand(padding, -1)]).view(-1, kinds, rows.shape[1])
        gain = (weight * (rows + shares[..., None]).logsumexp(1)).sum()
        penalty = (prices * gates).sum() + 4 * shifts.square().sum() + 8 * noise.square().sum() + logits.square().sum()
        loss = (penalty - gain) / (1 + weight.sum())
        return loss.item(), torch.autograd.grad(loss, values)[0].nan_to_num(0.0, 0.0, 0.0).numpy()

    start = np.repeat([1.0, 0.0, 0.1, 0.0], sizes) * units.numpy()
    bounds = np.repeat([[0.0, 1.2], [-2.0, 3.0], [0.0, 0.8], [-5.0, 5.0]], sizes, axis=0) * units.numpy()[:, None]
    options = {"maxfun": 40, "maxiter": 30, "ftol": 1e-6}
    found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    gates, shifts, noise, logits = unpack(torch.tensor(found.x))
    weights, all_gates = members.weights.clone(), members.gates.clone()
    all_gates[:, : len(pieces)] = gates
    model.weights(weights).views["origin"] += ((1 - gates[0]) * a_mean + shifts[variant]).float()[:, None]
    shares = (logits[variant] - variant.bincount()[variant].log()).softmax(0)
    return Calibrated(
        replace(members, weights=weights, gates=all_gates), shares, noise.square(), *moments(gates, shifts, noise)
    )


@torch.enable_grad()
def _stiffness(problem: Problem, mean: Tensor, variance: Tensor, pieces: Tensor, scored: Batch) -> Tensor:
    """The mean squared score of each gate, (pieces, q), which estimates the curvature of the loss along it."""
    z = mean.detach().requires_grad_()
    score = torch.autograd.grad(log_predictive(problem, z, variance, scored).sum(), z)[0].nan_to_num(0.0, 0.0, 0.0)
    return (score[:, :, None] * pieces)[scored.weight > 0].square().mean(0).nan_to_num(1.0, 1.0)


def _folds(problem: Problem, calibrated: Calibrated, scored: Batch) -> Iterator[tuple[Predictive, Batch]]:
    """Each fold's held-out rows, predicted by the members that did not train on them."""
    for start in range(0, len(scored), len(VARIANTS)):
        fold, kept = slice(start, start + len(VARIANTS)), scored.weight[start] > 0
        rows, shares = scored[start][kept], calibrated.shares[fold]
        jacobian = problem.jacobian(rows)
        covariance = (jacobian * calibrated.variance[fold, kept, None]) @ jacobian.mT
        found = Marginals(shares / shares.sum(), problem.eta(calibrated.mean[fold, kept], rows), covariance)
        yield Predictive(problem.family, found, np.zeros(len(rows), dtype=bool), trials=rows.trials), rows


def stopping_scores(problem: Problem, calibrated: Calibrated, scored: Batch) -> dict[str, Any]:
    folds = list(_folds(problem, calibrated, scored))
    weight = torch.cat([rows.weight for _, rows in folds])
    values = torch.cat([torch.stack(row_scores(*fold)) for fold in folds], 1)
    return {"rows": len(weight), "scores": (values @ (weight / weight.sum())).tolist()}


def located(family: Family) -> bool:
    """Whether y has a location and a scale, so that the members' disagreement can outweigh the noise."""
    scaled = any(item.name.startswith("scale") for item in family.parameters)
    return scaled and family.bounds[0] == -math.inf and family.parameters[0].link == "identity"


def sharpen(model: Model, calibrated: Calibrated, scored: Batch, reserved: Batch) -> tuple[Members, Tensor, Tensor]:
    """Rescale so that 90% intervals cover 90%. Gives the members, their noise, and a factor for their disagreement.

    A held-out row's error includes its one fold's own noise v. For a new row v averages out of the error, yet joins
    the variance as the folds' disagreement. So the folds' factor is corrected for v, and on a large table it gives way
    to that of the rows which every member left out. Errors that v causes are now and then huge, which rows that also
    stopped the training understate, so the tails grow with it.
    """
    problem, members, shares = model.problem, calibrated.members, calibrated.shares
    if not located(problem.family) or not scored.weight.any():
        return members, calibrated.noise, shares.new_ones(())

    def predict(rows: Batch) -> Marginals:
        chunks = rows.chunks(model.chunk_rows(len(shares)))
        means, loadings = zip(*(members.moments(members.parts(model, c.x), c.group) for c in chunks), strict=True)
        loading = None if rows.group is None else torch.cat(loadings, 1).double()
        return marginals(problem, Field(shares, torch.cat(means, 1), torch.diag(calibrated.noise), loading), rows)

    rows = Batch.concatenate([rows for _, rows in _folds(problem, calibrated, scored)])
    eta, fold = predict(rows[:: max(1, len(rows) // 1_000)]).mean, torch.arange(len(shares)) // len(VARIANTS)
    # Members of a mixture differ in which component its location belongs to, so their locations cannot be compared.
    comparable = problem.family.parameters[0].name == "mean"
    middle = eta[..., 0] if comparable else problem.family.mean(eta)
    of_fold = torch.nn.functional.one_hot(fold).T * shares
    centres = (of_fold @ middle / of_fold.sum(1, keepdim=True))[fold]
    between = shares @ (centres - shares @ centres).square()
    within = shares @ (problem.family.variance(eta) + (middle - centres).square())
    unsure = (between / (within + between)).nan_to_num(0.0).mean()
    unsure = unsure * (14 * unsure).clamp_max(1)  # a small share only offsets the optimism of the stopping rows
    scales = torch.tensor([item.name.startswith("scale") for item in problem.family.parameters])
    tails = torch.nn.functional.pad(scales, (0, problem.q - problem.p)) * problem.varies * (2 * unsure).clamp_max(0.2)
    calibrated = replace(calibrated, noise=calibrated.noise + tails, variance=calibrated.variance + tails)
    factor = (1 - 3 * unsure).clamp_min(0.25).sqrt()  # 2 by the argument above; validation rows preferred 3
    factor = factor * _covering(list(_folds(problem, calibrated, scored))) ** (len(rows) / (len(rows) + 50))
    if len(reserved):
        predictive = Predictive(problem.family, predict(reserved), np.zeros(len(reserved), dtype=bool))
        factor = factor * (_covering([(predictive, reserved)]) / factor) ** (len(reserved) / (len(reserved) + 100))
    weights = members.weights.clone()
    model.weights(weights).views["origin"][..., : problem.p] += factor.log().float() * scales
    return replace(members, weights=weights), calibrated.noise, factor if comparable else torch.ones_like(factor)


def _covering(parts: list[tuple[Predictive, Batch]]) -> float:
    """The factor on the width with which 90% intervals would hold 90% of these rows."""
    tails = np.abs(np.concatenate([pit(*part) for part in parts]) - 0.5)
    weights = np.concatenate([rows.weight.numpy() for _, rows in parts])
    reached = special.ndtri(0.5 + np.quantile(tails, 0.9, weights=weights, method="inverted_cdf"))
    return float(np.clip(reached / special.ndtri(0.95), 0.5, 1.4))
