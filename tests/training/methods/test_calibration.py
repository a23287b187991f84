"""Each correction of the default method, on predictions whose faults are known."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from erm_cases import planned
from scipy import stats

from anchornet.features.rows import Rows
from anchornet.model.predictors.ensemble.calibration import Calibration
from anchornet.model.predictors.neural.networks import Networks
from anchornet.training.methods.erm import width
from anchornet.training.methods.erm.calibration import by_likelihood
from anchornet.training.methods.erm.held_out import HeldOut
from anchornet.training.methods.erm.objective import Objective
from anchornet.training.methods.erm.rates import Rates
from anchornet.training.methods.erm.training import Run

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["x", "y"]).assign(t=np.arange(300) % 3)


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def held_out(y, a, b=None, log_scale=0.0):
    """One fold. Its three members predict the mean a + b, each (3, rows) or the same for all, with this log scale."""
    plan, members = planned("y ~ x", TABLE)
    problem = replace(plan.function.problem, origin=[0.0, 0.0], unit=[1.0, 1.0])
    rows = Rows(x=0 * y[:, None], row=torch.arange(len(y)), weight=torch.ones_like(y), y=y)
    components = y.new_zeros(3, 1 if b is None else 3, len(y), 2)
    components[:, 0, :, 0] = a
    if b is not None:
        components[:, 1, :, 0] = b
    mean = components.sum(1) + torch.tensor([0.0, log_scale])
    rows = rows.apply(lambda tensor: tensor.expand(3, *tensor.shape))
    return HeldOut(
        problem, members[:3], rows, mean, torch.zeros_like(mean), components, y.new_zeros(3, 2), Rates(problem, None)
    )


def test_a_gate_and_a_shift_mend_an_overfitted_mean_and_an_overconfident_scale():
    signal = normal(4_000, seed=1)
    found = by_likelihood(held_out(0.6 * signal + 2 * normal(4_000), signal)).calibration
    assert found.gates[0, 0] == pytest.approx(0.6, abs=0.06)
    assert found.shifts[:, 1].exp().tolist() == pytest.approx([2, 2, 2], rel=0.05)
    assert not found.shifts[:, 0].any()


def test_the_shares_follow_the_setting_that_predicts():
    truth = normal(1_000, seed=1)
    found = by_likelihood(held_out(truth + normal(1_000), torch.stack([0 * truth, truth, -truth]))).calibration
    assert found.shares[1] > 0.9 and found.shares.sum() == pytest.approx(1)


def test_a_component_must_pay_its_price_unless_the_user_asked_for_it():
    """This one gains about one nat, as noise often does on the rows that stopped the member."""
    y, noise = normal(500), normal(500, seed=1)
    noise -= y * (noise @ y) / (y @ y)
    held = held_out(y, 0 * y, b=0.06 * noise + 0.004 * y)
    asked = replace(held, problem=replace(held.problem, shrink=False))
    assert by_likelihood(held).calibration.gates[1, 0] == 0
    assert by_likelihood(asked).calibration.gates[1, 0] > 0.8
    assert by_likelihood(held_out(y + noise, 0 * y, b=noise)).calibration.gates[1, 0] > 0.9


@pytest.mark.parametrize("leverage", [None, 0.0, 0.7])
def test_counting_once_gives_the_ensemble_the_variance_of_its_own_errors(leverage):
    """The model of error, simulated: four folds, each off by its own deviation, whose variance V is right for it.

    With a leverage, three of them train on each row and move so far towards it.
    """
    deviations, y = 0.5 * normal(4, 50_000, seed=1), normal(50_000)
    shares, variance = torch.full((4,), 0.25).double(), torch.full_like(deviations, 1.25)
    needed, as_mixture = (y - deviations.mean(0)).square().mean(), 1.25 + deviations.var(0, correction=0).mean()
    assert as_mixture / needed > 1.3
    trains = (torch.arange(50_000) % 4 != torch.arange(4)[:, None]) & (leverage is not None)
    means = deviations + trains * (leverage or 0) * (y - deviations)
    rest = means, variance, trains, (y - means) / variance
    assert width.counting_once(shares, torch.arange(4), *rest) ** 2 * as_mixture == pytest.approx(
        needed.item(), rel=0.03
    )
    one = means, variance, trains[:1] & False, rest[3]
    assert width.counting_once(shares, torch.zeros(4, dtype=torch.int64), *one) == pytest.approx(1)


@pytest.mark.parametrize(("rows", "trust"), [(20_000, 1.0), (50, 0.5)])
def test_covering_narrows_a_variance_that_heavy_tails_inflated(rows, trust):
    noise = stats.t(3, scale=3**-0.5)  # of variance 1
    y = torch.tensor(noise.ppf((np.arange(rows) + 0.5) / rows))
    held = held_out(y, 0 * y)
    found = width.covering(list(held.by_fold(torch.full((3,), 1 / 3).double(), held.mean)))
    assert found == pytest.approx((noise.ppf(0.95) / stats.norm.ppf(0.95)) ** trust, rel=0.04)


def test_rescaling_multiplies_the_whole_mixture_about_its_mean():
    held = held_out(normal(9), normal(3, 9, seed=1))
    before = by_likelihood(held).calibration
    after = width.widened(before, held.problem, 0.7)

    def moments(calibration):
        latent = calibration.latent(held.mean + calibration.shifts[:, None], None)
        (mean, log_scale), shares = latent.mean.unbind(-1), latent.weights
        return shares @ mean, shares @ ((2 * log_scale).exp() + (mean - shares @ mean).square())

    torch.testing.assert_close(moments(after), (moments(before)[0], 0.49 * moments(before)[1]))


def test_wider_slopes_turn_each_line_about_the_mean_of_t():
    problem = planned("y ~ x", TABLE, varying=("t",))[0].function.problem
    z = normal(5, 3)
    plain = Calibration(torch.ones(1), torch.ones(3, 3), torch.zeros(1, 3), torch.eye(3))
    turned, at_mean = (
        z @ width.widened(plain, problem, 0.7).disagreement,
        torch.tensor([1.0, 0.0, *problem.slope_means]).double(),
    )
    assert problem.slope_means[0] != 0
    torch.testing.assert_close(turned[:, 2], width.SLOPE_WIDENING * z[:, 2])
    torch.testing.assert_close(turned @ at_mean, 0.7 * z @ at_mean)


def test_beta_nll_weighs_each_row_by_a_power_of_its_scale():
    plan, members = planned("y ~ x", TABLE)
    members, batch = members[:3], plan.source.sample[:64]
    weights = plan.start(members) + 0.1 * normal(3, plan.function.size).float()
    objective = Objective(plan, members, Networks.plain(weights, plan.function), "cpu")
    z = plan.function.outputs(plan.function.weights(weights), batch.x).z()
    beta_weights = z[..., 1].exp() ** torch.tensor([[member.configuration.beta] for member in members])
    rows = objective.shares(batch) * plan.function.problem.log_likelihood(z, batch)
    expected = -(rows * beta_weights / beta_weights.mean(1, keepdim=True)).sum()
    assert objective.loss(weights, batch, None).item() == pytest.approx(expected.item(), rel=1e-5)
    assert expected.item() != pytest.approx(-rows.sum().item(), rel=1e-3)


def test_an_overconfident_scale_does_not_stop_a_member():
    plan, members = planned("y ~ x", TABLE)

    def best_score(change):
        run = Run(plan, members[:1], "cpu")
        run.current.offsets[:, 0, 1] += change
        with torch.no_grad():
            run.check(0)
        return run.best_score.item()

    assert best_score(-0.8) >= best_score(0.0) - 1 > best_score(math.log(0.1))
