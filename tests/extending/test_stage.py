"""A stage and its learner, written outside the package."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from fit_cases import base

import anchornet as an
from anchornet.model.model import Stage
from anchornet.training import fitting

SHIFT = 3.0


@dataclass(frozen=True, eq=False)
class Recentred(Stage):
    """Adds a line in the first input to the mean."""

    title = "recentring"

    line: torch.Tensor

    def apply(self, before, rows, query):
        found, shift = before.run(rows, query), torch.zeros(len(rows), before.problem.q, dtype=torch.float64)
        shift[:, 0] = (self.line[0] + self.line[1] * rows.x[:, 0]) / before.problem.unit[0]
        return found._replace(latent=found.latent.moved(shift))


def learn_recentred(model, training):
    ((predictive, rows),) = training.out_of_fold(model)
    slope, intercept = np.polyfit(rows.x[:, 0], rows.y.numpy() - predictive.mean(), 1)
    return Recentred(torch.tensor([intercept, slope]))


def later(rows, seed):
    """Since training, the response has risen, and `a` has gained a slope of 1."""
    return base(rows, seed).assign(y=lambda own: own.y + SHIFT + own.a)


@pytest.fixture(scope="module")
def fit():
    with pytest.MonkeyPatch.context() as patch, pytest.warns(an.FitWarning, match="mean prediction"):
        patch.setattr(fitting, "LEARNERS", [*fitting.LEARNERS[:-1], learn_recentred, fitting.LEARNERS[-1]])
        return an.fit("y ~ a + b", base(), family="normal", method="linear", validation=later(300, 1))


def test_predictions_draws_and_components_pass_through_it(fit):
    new = later(200, 2)
    mean = fit.predict(new).mean()
    assert np.abs(mean - (SHIFT + 3 * new.a + new.b)).max() < 0.4
    np.testing.assert_allclose(fit.sample(new, 4_000, seed=0).mean(0), mean, atol=0.05)
    np.testing.assert_allclose(fit.components(new).sum(axis=1), mean, atol=1e-6)


def test_effects_and_the_summary_do(fit):
    assert fit.effects(later(200, 2)).effect.tolist() == pytest.approx([3, 1], abs=0.15)
    nll = fit.evaluate(later(2_000, 3)).table.loc["nll", "fit"]
    assert (
        "recentring" in fit.summary(details=True)
        and fit._report.headline.nll == pytest.approx(nll, abs=0.1)
        and nll < 0.85
    )


def test_it_is_saved(fit, tmp_path):
    fit.save(tmp_path / "model")
    with pytest.raises(an.InputError, match=r"custom stage.*'Recentred'"):
        an.load(tmp_path / "model")
    loaded = an.load(tmp_path / "model", custom={"Recentred": Recentred})
    np.testing.assert_array_equal(loaded.predict(base()).to_frame(), fit.predict(base()).to_frame())
