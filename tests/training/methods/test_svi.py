import numpy as np
import pytest
import torch
from bayes_cases import KnownScale, fitted, frame, grouped, linear_kernel, posterior
from fit_cases import allow
from latent_cases import case
from scipy import linalg, stats

import anchornet as an
from anchornet.runtime import generator
from anchornet.training.methods.bayes.prior import Prior


@pytest.mark.parametrize(("weight", "batch_size"), [(1.0, 512), (4.0, 8)])
@allow("only .* rows")
def test_it_matches_the_closed_form_on_an_orthogonal_design(weight, batch_size):
    x = linalg.hadamard(16)[:, 1:4].astype(float)
    y = 1 + x @ [1.0, -0.5, 0.0] + 0.5 * np.random.default_rng(0).normal(size=16)
    data, method = frame(x, y).assign(w=weight), an.SVI(steps=1_200, draws=2_000, batch_size=batch_size)
    fit = an.fit("y ~ .", data, family=KnownScale(), method=method, network=an.Network(depth=0), weights="w")
    (mean, sd), (exact_mean, exact_sd) = fitted(fit, data), posterior(linear_kernel(x), y, weight)
    assert np.abs((mean - exact_mean) / exact_sd).max() < 0.2
    assert sd == pytest.approx(exact_sd, rel=0.1)


def test_fresh_weights_for_each_row_have_the_law_of_whole_draws():
    random, count = np.random.default_rng(0), 20_000
    columns = {"group": np.arange(12) % 3, "t": random.normal(1, 1, (12, 1))}
    problem, batch = case(random.normal(size=(12, 2)), random.normal(size=12), **columns)
    prior = Prior(problem, an.Network(width=3, depth=2, bias_var=1.0, output_bias_var=0.5))
    mean, sd = torch.randn(1, prior.size, generator=generator(0)), torch.rand(1, prior.size, generator=generator(1))
    # Large references and components, and a sure intercept, so that an error in any part would show.
    mean[:, prior.sizes[0] : -prior.sizes[3]], sd[:, : problem.q] = 1.5, 0.01
    sd[:, prior.sizes[0] : -prior.sizes[3]] *= 0.2
    u = mean + sd * torch.randn(count, prior.size, generator=generator(2))
    copies = batch[torch.full((count,), 2)]

    def agree(whole, fresh):
        directions = torch.cat([torch.eye(3), torch.randn(3, 3, generator=generator(4))]).T
        return stats.ks_2samp(whole[:, 0] @ directions, fresh[0] @ directions).pvalue.min() > 1e-3

    fresh = prior.fresh_z(mean, sd, copies, generator(3))
    assert agree(prior.z(u, copies[:1]), fresh)
    assert abs(stats.spearmanr(fresh[0, 1:, 0], fresh[0, :-1, 0]).statistic) < 0.03
    copies.group[:] = 7
    unseen = prior.fresh_z(mean, sd, copies, generator(3))
    assert not agree(prior.z(u, batch[2:3]), unseen)
    u[:, -problem.q :] = torch.randn(count, problem.q, generator=generator(5))
    assert agree(prior.z(u, batch[2:3]), unseen)


@pytest.mark.slow
def test_it_recovers_the_references_of_groups():
    data, truth = grouped()
    references = an.fit("y ~ x", data, group="g", method=an.SVI(steps=500)).references
    assert np.sqrt(np.mean((references["mean"].iloc[2:] - truth) ** 2)) < 0.4
    assert references["mean"].iloc[1] == pytest.approx(truth.std(), rel=0.35)


@pytest.mark.slow
def test_it_learns_a_curve_with_honest_intervals():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (2_400, 1))
    data = frame(x, np.sin(2 * x[:, 0]) + 0.3 * random.normal(size=len(x)))
    fit, test = an.fit("y ~ x0", data[:400], method="svi"), data[400:]
    predictive = fit.predict(test)
    assert -predictive.log_prob(test["y"]).mean() < stats.norm(0, 0.3).entropy() + 0.12
    assert 0.86 < (np.abs(predictive.cdf(test["y"]) - 0.5) < 0.45).mean() < 0.95
