"""Whether the chains have converged, judged on the fitted functions, since the weights are not identified."""

import numpy as np
import torch

from anchornet.features.sources import Source
from anchornet.model.predictor import Findings
from anchornet.training.methods.bayes.prior import Prior
from anchornet.training.methods.bayes.sampler import Chains

ROWS, WATCHED_ROWS = 2_000, 50  # for PSIS-LOO; for R-hat and ESS
MAX_RHAT, MIN_ESS, MAX_DIVERGENT = 1.05, 100, 0.01  # the last is a share of the draws
UNUSABLE = 99.0  # reported for an R-hat or a Pareto k that cannot be computed, since JSON has no infinity


def diagnose(prior: Prior, chains: Chains, source: Source) -> Findings:
    found = _figures(prior, chains, source)
    state = f"R-hat up to {found['rhat']:.3f}, ESS down to {found['ess']:.0f}, {found['divergences']:,} divergence(s)"
    notes = [
        f"The chains' fitted functions: {state}.",
        f"PSIS-LOO (estimated, on {found['loo_rows']:,} of {source.rows:,} rows): NLL {found['loo_nll']:.3f}, with "
        f"Pareto k up to {found['pareto_k']:.2f}, and above 0.7 in {found['pareto_k_above_0.7']:,} row(s).",
    ]
    remedies = []
    if found["rhat"] > MAX_RHAT or found["ess"] < MIN_ESS:
        remedies.append("warmup, draws or max_steps")
    if found["divergences"] > MAX_DIVERGENT * chains.divergent.numel():
        remedies.append("target_acceptance")
    advice = f"The chains have not converged ({state}). In an.HMC, raise {', and '.join(remedies)}; or use 'erm'."
    return Findings(diagnostics=found, notes=notes, warnings=[advice] if remedies else [])


def _figures(prior: Prior, chains: Chains, source: Source) -> dict[str, float]:
    from arviz_stats.base import array_stats

    draws, rows = chains.draws.flatten(0, 1), source.subset(ROWS)
    z = torch.cat([prior.z(draws, chunk) for chunk in rows.chunks(prior.function.chunk_rows(len(draws)))], 1)
    watched = z[:, :: max(1, len(rows) // WATCHED_ROWS)].flatten(1).T
    functions = watched.unflatten(1, chains.draws.shape[:2]).double().numpy()
    log_likelihood = prior.problem.log_likelihood(z, rows).T
    with np.errstate(all="ignore"):
        rhat, ess = array_stats.rhat(functions), array_stats.ess(functions)
        loo, pareto = leave_one_out(log_likelihood.numpy(), rows.weight.numpy())
    ess = np.where(np.isnan(ess), 0.0, ess)  # a chain that never moved
    return {
        "divergences": int(chains.divergent.sum()),
        "acceptance": float(chains.acceptance.mean()),
        "rhat": float(np.where(np.isfinite(rhat), rhat, UNUSABLE).max()),
        "ess": float(ess.min()),
        "median_ess": float(np.median(ess)),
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
