"""Full Bayes by Hamiltonian Monte Carlo, with diagnostics of the fitted functions."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.errors import InputError, check_number, check_whole
from anchornet.methods.base import Method
from anchornet.methods.bayes import Prior, linear_prior
from anchornet.methods.descent import Descent
from anchornet.methods.ensemble import Ensemble, evenly
from anchornet.methods.problem import Problem
from anchornet.methods.sampler import Chains, sample
from anchornet.networks import Network
from anchornet.runtime import Runtime, generator, single_thread

MAX_ROWS = 100_000
UNUSABLE = 99.0  # reported for an R-hat or a Pareto k that cannot be computed, since JSON has no infinity
CLIMB = 150  # steps of Adam before the warm-up
MAX_RHAT, MIN_ESS, MAX_DIVERGENT = 1.05, 100, 0.01  # the last is a share of the draws
# Bounded units keep the curvature bounded, so that one step size suits the whole posterior.
NETWORK = Network(width=32, depth=1, activation="tanh", weight_var=4.0, bias_var=2.0, output_weight_var=3.0)


@dataclass(frozen=True, kw_only=True)
class HMC(Method):
    """`chains` chains of `draws` draws after `warmup`. A trajectory has at most `max_steps` leapfrog steps."""

    name: ClassVar[str] = "hmc"
    random: ClassVar[bool] = True

    chains: int = 8
    warmup: int = 120
    draws: int = 150
    max_steps: int = 128
    target_acceptance: float = 0.85

    def __post_init__(self) -> None:
        for name, low, high in (("chains", 2, 256), ("warmup", 0, 10**6), ("draws", 8, 10**5), ("max_steps", 1, 10**5)):
            check_whole(name, getattr(self, name), low, high)
        check_number("target_acceptance", self.target_acceptance, 0, 1)

    @property
    def posterior(self) -> type[Ensemble]:
        return Ensemble

    def may_overfit_noise(self, problem: Problem) -> bool:
        return False

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Ensemble:
        return self.explore(Prior(problem, problem.network or NETWORK), source, seed, runtime)

    def explore(self, prior: Prior, source: Source, seed: int, runtime: Runtime) -> Ensemble:
        if source.rows > MAX_ROWS or len(source.sample) < source.rows:
            raise InputError(f"Sampling takes at most {MAX_ROWS:,} rows, not {source.rows:,}. Use 'svi' or 'erm'.")
        count, task = self.chains * self.draws, partial(self._chains, prior, source.sample, seed)
        prior.model.check_size(count)
        if runtime.client is None:
            chains = task(list(range(self.chains)), runtime)
        else:
            blocks = runtime.map(task, [[index] for index in range(self.chains)], "chains")
            chains = Chains(*map(torch.cat, zip(*blocks, strict=True)))
        members = prior.to("cpu").members(chains.draws.flatten(0, 1))
        tensors = evenly(prior.model, members, source, runtime)
        report = _report(_diagnostics(prior, chains, source), source.rows, count)
        return Ensemble.of(prior.model, members, tensors, {"sampled_references": True, **report})

    @single_thread()
    def _chains(self, prior: Prior, rows: Batch, seed: int, indices: list[int], runtime: Runtime) -> Chains:
        prior, rows = prior.to(runtime.device), rows.to(runtime.device)

        def log_density(u: Tensor) -> Tensor:
            fit = prior.problem.log_likelihood(prior.z(u, rows), rows) @ rows.weight
            return fit - 0.5 * u.square().sum(1, dtype=torch.float64)

        start = torch.stack([prior.start(seed, index) for index in indices]).to(runtime.device)
        rate = start.new_tensor(0.03 / max(1.0, float(prior.scales.max()) / 3))
        climb = Descent(start, lambda u, *_: -log_density(u).sum(), CLIMB, rate, 0, capture=False)
        for step in range(CLIMB):
            climb.step(step, rows)
        randoms = [generator(seed, 6, index) for index in indices]
        options = (self.warmup, self.draws, self.max_steps, self.target_acceptance)
        return sample(log_density, climb.weights.detach(), randoms, *options, runtime)


def sample_linear(problem: Problem, source: Source, seed: int, runtime: Runtime, *, flat: bool) -> Ensemble:
    return HMC(max_steps=48, draws=150, target_acceptance=0.9).explore(
        linear_prior(problem, flat=flat), source, seed, runtime
    )


def _diagnostics(prior: Prior, chains: Chains, source: Source) -> dict[str, Any]:
    from arviz_stats.base import array_stats

    draws, rows = chains.draws.flatten(0, 1), source.subset(2_000)
    chunks = list(rows.chunks(prior.model.chunk_rows(len(draws))))
    z = torch.cat([prior.z(draws, chunk) for chunk in chunks], 1)
    functions = z[:, :: max(1, len(rows) // 50)].flatten(1).T.unflatten(1, chains.draws.shape[:2]).double().numpy()
    log_likelihood = prior.problem.log_likelihood(z, rows).T
    with np.errstate(all="ignore"):
        rhat, ess = array_stats.rhat(functions), array_stats.ess(functions)
        loo, pareto = leave_one_out(log_likelihood.numpy(), rows.weight.numpy())
    return {
        "divergences": int(chains.divergent.sum()),
        "acceptance": float(chains.acceptance.mean()),
        "rhat": float(np.nan_to_num(rhat, nan=99.0, posinf=99.0).max()),
        "ess": float(np.nan_to_num(ess).min()),
        "median_ess": float(np.median(np.nan_to_num(ess))),
        "loo_nll": float(-np.average(loo, weights=rows.weight.numpy())),
        "loo_rows": len(rows),
        "pareto_k": float(pareto.max()),
        "pareto_k_above_0.7": int((pareto > 0.7).sum()),
    }


def leave_one_out(log_likelihood: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's PSIS-LOO log density and Pareto k, from log likelihoods of shape (rows, draws)."""
    from arviz_stats.base import array_stats
    from scipy.special import logsumexp

    raw = -log_likelihood * weight[:, None]
    try:
        log_weights, pareto = array_stats.psislw(-raw, axis=-1)
    except ValueError:
        log_weights, pareto = raw, np.full(len(weight), np.inf)
    # Where draws are tied no tail can be fitted. The raw ratios still give an estimate, which a large k disowns.
    smoothed = np.isfinite(pareto) & ~np.isnan(log_weights).any(1)
    log_weights = np.where(smoothed[:, None], log_weights, raw)
    loo = logsumexp(log_weights + log_likelihood, axis=1) - logsumexp(log_weights, axis=1)
    return loo, np.where(smoothed, pareto, UNUSABLE)


def _report(found: dict[str, Any], rows: int, draws: int) -> dict[str, Any]:
    state = f"R-hat up to {found['rhat']:.3f}, ESS down to {found['ess']:.0f}, {found['divergences']:,} divergence(s)"
    notes = [
        f"The chains' fitted functions: {state}.",
        f"PSIS-LOO (estimated, on {found['loo_rows']:,} of {rows:,} rows): NLL {found['loo_nll']:.3f}, with Pareto k "
        f"up to {found['pareto_k']:.2f}, and above 0.7 in {found['pareto_k_above_0.7']:,} row(s).",
    ]
    remedies = ["warmup, draws or max_steps"] * (found["rhat"] > MAX_RHAT or found["ess"] < MIN_ESS)
    remedies += ["target_acceptance"] * (found["divergences"] > MAX_DIVERGENT * draws)
    advice = f"The chains have not converged ({state}). In an.HMC, raise {', and '.join(remedies)}; or use 'erm'."
    return {"diagnostics": found, "notes": notes, "warnings": [advice] * bool(remedies)}
