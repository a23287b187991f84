"""A method and a family written outside the package go through everything, as docs/architecture.md promises."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from fit_cases import base

import anchornet as an
from anchornet.model.latent import LatentGaussian
from anchornet.model.predictor import Predictor, References
from anchornet.spec.spec import COMPONENTS
from anchornet.training.methods import Method


class Logistic(an.Family):
    """No name here means anything to the package."""

    name = "logistic"
    parameters = (an.Parameter("middle", role="mean"), an.Parameter("width", "log", role="scale"))

    def log_prob(self, y, eta):
        z = (y - eta[..., 0]) / eta[..., 1].exp()
        return -z - 2 * torch.nn.functional.softplus(-z) - eta[..., 1]

    def cdf(self, y, eta):
        return ((y - eta[..., 0]) / eta[..., 1].exp()).sigmoid()


def features(x):
    return torch.cat([torch.ones(len(x), 1), x, x.square() - 1], 1).double()


@dataclass(frozen=True, kw_only=True, eq=False)
class Bagged(Predictor):
    slopes: torch.Tensor  # (bags, features, q)

    def latent(self, batch):
        return LatentGaussian(
            torch.full((len(self.slopes),), 1 / len(self.slopes)).double(), features(batch.x) @ self.slopes
        )

    def paths(self, batch, count, seed):
        chosen = torch.randint(len(self.slopes), (count,), generator=torch.Generator().manual_seed(seed))
        return LatentGaussian(torch.full((count,), 1 / count).double(), self.latent(batch).mean[chosen])

    def components(self, batch):
        z, reference = self.latent(batch).mean.mean(0), self.references().population
        return dict.fromkeys(COMPONENTS, 0 * z) | {"reference": reference.expand_as(z), "additive": z - reference}

    def references(self):
        intercepts, none = self.slopes[:, 0], self.slopes.new_zeros(0, self.problem.q)
        return References(intercepts.mean(0), intercepts.std(0), none, none, none)


@dataclass(frozen=True, kw_only=True)
class Quadratic(Method):
    """Each parameter is quadratic in each column, fitted to bootstrap weights by Fisher scoring."""

    name = "quadratic"
    title = "quadratic fit"
    random = True
    predictor = Bagged

    bags: int = 16

    def fit(self, problem, source, seed, runtime):
        rows, random = source.sample, torch.Generator().manual_seed(seed)
        x, weight = features(rows.x), rows.weight * torch.empty(self.bags, len(rows)).exponential_(generator=random)
        slopes = x.new_zeros(self.bags, x.shape[1], problem.q)
        for _ in range(12):
            z = x @ slopes
            score = problem.score(z, rows) * weight[..., None]
            information = problem.information(z[:1], rows, score).diagonal(0, -2, -1) * weight[..., None]
            gram = torch.einsum("ni,bnq,nj->bqij", x, information, x)
            slopes += torch.linalg.solve(gram, (x.T @ score).mT).mT.clamp(-0.3, 0.3)
        return Bagged(problem=problem, slopes=slopes)


DATA = base(400).assign(y=lambda rows: rows.a + rows.b**2 + np.random.default_rng(1).logistic(0, 0.3, 400))


@pytest.fixture(scope="module")
def fit():
    return an.fit("y ~ a + b", DATA, family=Logistic(), method=Quadratic())


def test_it_fits_and_gives_effects(fit):
    assert fit.parameters(DATA).width.median() == pytest.approx(0.3, rel=0.1)
    assert fit.predict(DATA).std().mean() == pytest.approx(0.3 * math.pi / math.sqrt(3), rel=0.1)
    effect = fit.effects(DATA).iloc[0]
    slope = np.linalg.lstsq(np.column_stack([DATA.a, DATA.b**2, np.ones(400)]), DATA.y)[0][0]
    assert effect.effect == pytest.approx(slope, abs=0.04) and slope - 0.15 < effect.lower < effect.upper < slope + 0.15
    assert "family logistic, method quadratic" in fit.summary()


def test_it_is_compared(fit):
    others = {"linear": an.fit("y ~ a + b", DATA, family=Logistic(), method="linear")}
    assert an.compare({"toy": fit, **others}, DATA, folds=3).best == "toy"


@pytest.mark.slow
def test_it_is_audited(fit, tmp_path):
    audit = an.audit(fit, DATA, seed=0)
    assert audit.verdict == "richer_structure" and audit.advice.startswith("Trust the quadratic fit")
    assert audit.to_dict()["risk"]["status"] == "reported" and audit.to_dict()["width"]["status"] == "skipped"
    audit.to_html(tmp_path / "audit.html")


def test_it_is_saved(fit, tmp_path):
    fit.save(tmp_path / "model")
    with pytest.raises(an.InputError, match="custom method"):
        an.load(tmp_path / "model", custom={"logistic": Logistic()})
    loaded = an.load(tmp_path / "model", custom={"logistic": Logistic(), "quadratic": Quadratic})
    np.testing.assert_array_equal(loaded.predict(DATA).mean(), fit.predict(DATA).mean())


def test_a_parameter_off_the_identity_link_needs_a_role():
    assert an.Parameter("mean").role == "location"
    with pytest.raises(an.InputError, match="Say what 'scale' is with role="):
        an.Parameter("scale", "log")
    with pytest.raises(an.InputError, match="Did you mean 'scale'"):
        an.Parameter("width", "log", role="scales")
