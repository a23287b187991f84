"""Group inference, pooling and the sampling error, against dense algebra and statsmodels."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import statsmodels.formula.api as smf
import torch
from erm_cases import planned
from hypothesis import given, settings
from hypothesis import strategies as st
from simulations import anchored

from anchornet import InputError, failures
from anchornet.model.predictors.neural.networks import Networks
from anchornet.training.methods.erm import budget, debiasing
from anchornet.training.methods.erm.pooling import FINAL, Pooling
from anchornet.training.methods.neural.sampling_error import learn_sampling_error
from anchornet.training.references import links
from anchornet.training.references.elimination import Elimination
from anchornet.training.references.precision import Precision, conditional_root
from anchornet.training.references.spread import determined
from anchornet.training.references.statistics import Cells, by_group, for_groups

ONE = torch.ones(1, dtype=torch.float64)


class Encoder:
    """Random rows whose predictor is shared @ beta + own @ (the sum of their groups' references)."""

    def __init__(self, sizes, q, terms=2, seed=0, rows=60, nested=False):
        random = torch.Generator().manual_seed(seed)
        self.shared, self.own = (torch.randn(rows, size, generator=random, dtype=torch.float64) for size in (terms, q))
        ends = np.cumsum([0, *sizes]).tolist()
        self.factors, self.groups = [range(*pair) for pair in pairwise(ends)], ends[-1]
        places = torch.rand(rows, 1 if nested else len(sizes), generator=random)
        self.group = (places * torch.tensor(sizes)).long() + torch.tensor(ends[:-1])
        self.spread = torch.rand(len(sizes), q, generator=random, dtype=torch.float64) + 0.1
        self.z = (torch.eye(self.groups)[self.group].sum(1)[..., None] * self.own[:, None]).flatten(1)
        self.prior = for_groups(self.factors, self.spread).flatten() ** -2
        self.covariance = torch.linalg.inv(self.z.T @ self.z + torch.diag(self.prior))

    def precision(self, dense):
        information, cells = self.own[..., None] * self.own[:, None], Cells(self.factors, self.group)
        if len(self.factors) == 1:
            information = by_group(information, self.group, self.groups)
        with mock.patch.object(links, "QUICK_ENTRIES", links.QUICK_ENTRIES if dense else 0):
            return Precision(cells, information, self.spread)


SIZES = st.lists(st.integers(1, 7), min_size=1, max_size=3)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(SIZES, st.integers(1, 3), st.integers(1, 4), st.integers(0, 99), st.booleans(), st.booleans())
def test_elimination_is_the_inverse_of_the_whole_matrix(sizes, q, terms, seed, nested, dense):
    case = Encoder(sizes, q, terms, seed, nested=nested)
    encoder, prior = torch.cat([case.shared, case.z], 1), torch.cat([torch.zeros(terms), case.prior])
    whole, precision = torch.linalg.inv(encoder.T @ encoder + torch.diag(prior)), case.precision(dense)
    cross = by_group(case.own[..., None] * case.shared[:, None], case.group, case.groups)
    coupling, absorbed = Elimination.of(precision, cross)
    of_shared = torch.linalg.inv(case.shared.T @ case.shared - absorbed)
    np.testing.assert_allclose(of_shared, whole[:terms, :terms], atol=1e-7)
    np.testing.assert_allclose(-coupling.flatten(0, 1) @ of_shared, whole[terms:, :terms], atol=1e-6)
    np.testing.assert_allclose(precision.variances.flatten(), case.covariance.diagonal(), atol=1e-5)


@pytest.mark.parametrize("nested", [False, True])
def test_probes_and_draws_stand_for_a_large_inverse(nested, monkeypatch):
    monkeypatch.setattr(links, "EXACT_ENTRIES", 0)
    case = Encoder([12, 500, 90], 1, rows=3_000, nested=nested)
    precision, exact = case.precision(dense=False), case.covariance.diagonal()[:, None]
    prior = 1 / case.prior[:, None]
    np.testing.assert_allclose(*(determined(case.factors, own, prior) for own in (precision.variances, exact)), 0.03)
    root, shared = precision.errors()
    of_rows = shared[case.group, 0].sum(1).square().sum(1) + root[case.group, 0, 0].square().sum(1)
    indicators = torch.eye(case.groups).double()[case.group].sum(1)
    for ratio in (of_rows / (indicators @ case.covariance * indicators).sum(1), _variances(root, shared) / exact):
        assert ratio.mean() == pytest.approx(1, abs=0.03) and 0.7 < ratio.min() < ratio.max() < 1.4


def _variances(root, shared):
    return root.square().sum(-1) + shared.square().sum(-1)


def test_small_factors_keep_their_errors_exactly():
    case = Encoder([4, 9, 3], 2)
    root, shared = case.precision(dense=True).errors()
    found = torch.block_diag(*(root @ root.mT)) + shared.flatten(0, 1) @ shared.flatten(0, 1).T
    torch.testing.assert_close(found, case.covariance)


def test_independent_roots_do_not_count_a_parent_twice():
    case = Encoder([30, 45], 1, rows=400, nested=True)
    precision, exact = case.precision(dense=True), (case.z @ case.covariance * case.z).sum()
    leverages = [
        (root[case.group, 0] * case.own[:, None]).square().sum()
        for root in (precision.root, precision.independent_root)
    ]
    assert leverages[0] > 1.2 * exact and leverages[1] == pytest.approx(exact)


def test_cells_are_the_same_however_the_rows_come():
    case, problem = Encoder([5, 7], 1, rows=200), SimpleNamespace(factors=[range(5), range(5, 12)], q=1)
    cells = Cells.of(problem, (SimpleNamespace(group=part) for part in case.group.split(7)))
    assert len(cells) == len(case.group.unique(dim=0))
    assert torch.equal(cells.group[cells.position(case.group)[:, 0]], case.group)
    with pytest.raises(InputError, match="over 8 combinations of groups"):
        Cells.of(problem, [case], members=2**25)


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
        networks = Pooling(plan.function, plan.cells, lambda batch: batch.weight, counted, FINAL)(
            networks, plan.source.chunks(500)
        )
    return networks


@pytest.fixture(scope="module")
def data():
    table = anchored(1_200, 80, 0, b=0, w=0, noise_columns=1)
    return table.assign(y=table.y - table.additive + 2 * table.z0 + 0.1 * table.x1)


@pytest.mark.slow
def test_pooling_gives_a_mixed_model(data):
    plan, networks = silent("y ~ z0", data, group="g")
    mixed = smf.mixedlm("y ~ z0", data, groups="g").fit()
    found, unit = pooled(plan, networks, mixed), plan.function.problem.unit[0]
    assert unit * found.spread[0, 0, 0] == pytest.approx(mixed.cov_re.iloc[0, 0] ** 0.5, rel=0.02)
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
    error, unit = learn_sampling_error(plan.function, networks, ONE, plan.source, 10_000), plan.function.problem.unit[0]
    scales = np.array([1, *(data[["x1", "x2"]].std() / plan.source.sample.x.std(0).numpy())])
    np.testing.assert_allclose(unit * error.root[:, 0].norm(dim=1).numpy() / scales, mixed.bse_fe, rtol=0.03)
    error = error.times(debiasing.loosening(plan.function.problem, error))
    e = debiasing.correction(debiasing.Fitted(plan.function, networks, plan.source), error)[0]
    shrunk = (unit * networks.offsets[0, 1:, 0]).numpy() / scales[1:]
    assert 0.002 < mixed.fe_params.x1 - shrunk[0] < 0.01
    np.testing.assert_allclose(
        shrunk + (unit * error.root[1:, 0] @ e).numpy() / scales[1:], mixed.fe_params[1:], atol=5e-4
    )


def test_references_are_solved_again_only_once_the_descent_has_read_the_rows():
    assert budget.poolings({10, 30, 100, 150, 200, 220}, 1_000, 10) == {0: 6, 100: 1, 200: 1, 220: 1}
