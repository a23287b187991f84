"""The step across members: shrink, widen and weigh them by the likelihood of the rows that they held out."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.holdout import log_predictive
from anchornet.methods.model import Members, Model
from anchornet.methods.training import VARIANTS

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

    def unpack(values: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        gates, shifts, noise, logits = values.split(sizes)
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

    start = np.repeat([1.0, 0.0, 0.1, 0.0], sizes)
    bounds = np.repeat([[0.0, 1.2], [-2.0, 3.0], [0.0, 0.8], [-5.0, 5.0]], sizes, axis=0)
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
