"""Group inference, pooling and the sampling error, against dense algebra and statsmodels."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.formula.api as smf
import torch
from erm_cases import planned
from hypothesis import given, settings
from hypothesis import strategies as st
from simulations import anchored

from anchornet import failures
from anchornet.methods.erm import debiasing
from anchornet.methods.erm.pooling import FINAL, pool
from anchornet.methods.neural.networks import Networks
from anchornet.methods.neural.sampling_error import SamplingError
from anchornet.methods.references import Elimination, by_group, conditional_root

ONE = torch.ones(1, dtype=torch.float64)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(1, 5), st.integers(1, 3), st.integers(1, 4), st.integers(0, 99))
def test_elimination_is_the_inverse_of_the_whole_matrix(groups, q, terms, seed):
    random = torch.Generator().manual_seed(seed)
    shared, own = (torch.randn(40, size, generator=random, dtype=torch.float64) for size in (terms, q))
    group, spread = torch.arange(40) % groups, torch.rand(q, generator=random, dtype=torch.float64) + 0.1
    design = torch.cat([shared, (torch.eye(groups)[group][..., None] * own[:, None]).flatten(1)], 1)
    prior = torch.cat([torch.zeros(terms), spread.repeat(groups) ** -2])
    dense = torch.linalg.inv(design.T @ design + torch.diag(prior))
    information, cross = (by_group(own[..., None] * other[:, None], group, groups) for other in (own, shared))
    root, coupling, absorbed = Elimination.of(information, cross, spread)
    of_shared = torch.linalg.inv(shared.T @ shared - absorbed)
    torch.testing.assert_close(of_shared, dense[:terms, :terms])
    torch.testing.assert_close(-coupling.flatten(0, 1) @ of_shared, dense[terms:, :terms])
    torch.testing.assert_close(
        root[0] @ root[0].T + coupling[0] @ of_shared @ coupling[0].T, dense[terms:, terms:][:q, :q]
    )


def test_a_group_that_cannot_be_factorised_keeps_its_prior_and_is_counted():
    with failures.counting() as tally:
        root = conditional_root(torch.tensor([[[3.75]], [[torch.nan]], [[-9.0]]]), torch.tensor([2.0]))
    assert root.flatten().tolist() == [0.5, 2, 2] and tally.total() == 2


def silent(formula, data, **options):
    """One network whose outputs are all zero, so that only its intercept and references are left to find."""
    plan, members = planned(formula, data, constant=["scale"], components=["additive"], **options)
    return plan, Networks.plain(plan.start(members[:1]), plan.function)


def pooled(plan, networks, mixed, passes=30):
    """At the mixed model's scale, since pooling leaves a constant parameter to the descent."""
    offsets = networks.offsets.clone()
    offsets[0, 0, 1] = np.log(mixed.scale) / 2 - plan.function.problem.origin[1]
    networks = replace(networks, spread=networks.spread + 0.3, offsets=offsets)
    counted = torch.ones(1, plan.function.problem.groups, dtype=torch.bool)
    for _ in range(passes):
        networks = pool(plan.function, networks, plan.source.chunks(500), lambda batch: batch.weight, counted, FINAL)
    return networks


@pytest.fixture(scope="module")
def data():
    table = anchored(1_200, 80, 0, b=0, w=0, noise_columns=1)
    return table.assign(y=table.y - table.additive + 2 * table.z0 + 0.1 * table.x1)


def test_pooling_gives_a_mixed_model(data):
    plan, networks = silent("y ~ z0", data, group="g")
    mixed = smf.mixedlm("y ~ z0", data, groups="g").fit()
    found, unit = pooled(plan, networks, mixed), plan.function.problem.unit[0]
    assert unit * found.spread[0, 0] == pytest.approx(mixed.cov_re.iloc[0, 0] ** 0.5, rel=0.02)
    assert unit * found.offsets[0, 1, 0] * plan.source.sample.x.std() / data.z0.std() == pytest.approx(
        mixed.params.z0, rel=0.01
    )
    np.testing.assert_allclose(
        unit * found.mean[0, :, 0], [own.iloc[0] for own in mixed.random_effects.values()], atol=0.03
    )
    assert torch.equal(found.weights, networks.weights)


def test_the_sampling_error_is_that_of_a_mixed_model(data):
    plan, networks = silent("y ~ x1 + x2", data, group="g")
    mixed = smf.mixedlm("y ~ x1 + x2", data, groups="g").fit()
    networks = pooled(plan, networks, mixed)
    error, unit = SamplingError.learn(plan.function, networks, ONE, plan.source, 10_000), plan.function.problem.unit[0]
    scales = np.array([1, *(data[["x1", "x2"]].std() / plan.source.sample.x.std(0).numpy())])
    np.testing.assert_allclose(unit * error.root[:, 0].norm(dim=1).numpy() / scales, mixed.bse_fe, rtol=0.03)
    error = error.times(debiasing.loosening(plan.function.problem, error))
    e = debiasing.correction(plan.function, networks, error, plan.source.sample)[0]
    np.testing.assert_allclose((unit * error.root[:, 0] @ e).numpy()[1:] / scales[1:], mixed.fe_params[1:], atol=0.002)
