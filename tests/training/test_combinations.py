"""Options go together, unless statistics says otherwise."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import QUICK, allow, base, coverage, noted

import anchornet as an


def series(rows=260):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"t": np.arange(rows), "x": random.normal(size=rows)})
    return data.assign(y=data.x + 0.05 * data.t + random.normal(0, 0.3, rows))


@pytest.mark.slow
@allow("chains have not converged", "diverge")
@pytest.mark.parametrize(
    "method",
    [
        QUICK["nngp"],
        QUICK["ntk"],
        an.SVI(steps=600, draws=30),
        pytest.param(an.HMC(chains=2, warmup=150, draws=60), marks=pytest.mark.slow),
    ],
    ids=lambda method: method.name,
)
def test_every_method_forecasts(method):
    data = series()
    fit, later = an.fit("y ~ x", data[:200], time="t", method=method), data[200:]
    linear = an.fit("y ~ x", data[:200], time="t", method="linear").predict(later).mean()
    assert np.abs(fit.predict(later).mean() - linear).mean() < 0.15 and coverage(fit, later[:20]) > 0.75


@pytest.mark.parametrize("method", ["linear", "nngp"])
def test_validation_rows_score_a_method_that_has_nothing_to_stop(method):
    new = base(100, 1)
    plain, fit = (an.fit("y ~ a + b", base(), method=QUICK[method], validation=own) for own in (None, new))
    np.testing.assert_array_equal(fit.predict(new).to_frame(), plain.predict(new).to_frame())
    assert f"(NLL) is {-fit.predict(new).log_prob(new.y).mean():.3f}" in fit.summary(details=True)


def test_a_checkpoint_keeps_the_seed_that_reserved_the_rows(tmp_path):
    first, again, other = (
        an.fit("y ~ a + b", base(), method="linear", reserve=0.3, checkpoint=tmp_path / name) for name in "aab"
    )
    assert (
        first.guarantees == again.guarantees
        and first._model.spec.seed == again._model.spec.seed != other._model.spec.seed
    )
    assert noted(first, "keeps no checkpoints")


@allow("go against monotone=")
@pytest.mark.parametrize("options", [{"formula": "y ~ a * b"}, {"formula": "y ~ b", "varying": ["a"]}])
def test_a_column_is_monotone_also_in_an_interaction_or_with_a_varying_slope(options, tmp_path):
    data = base(600).assign(y=lambda rows: rows.y - rows.a + rows.a * rows.b)  # it falls with a where b is below -1
    an.fit(data=data, method="linear", monotone={"a": 1}, **options).save(tmp_path / "model")
    grid = pd.DataFrame({"a": np.tile(np.linspace(-4, 4, 41), 2), "b": np.repeat([-2.0, 1.0], 41)})
    falling, rising = an.load(tmp_path / "model").predict(grid).mean().reshape(2, -1)
    assert np.diff([falling, rising]).min() >= -1e-9 and np.ptp(falling) < 0.01
    assert rising[25] - rising[15] == pytest.approx(2 * 2, rel=0.1)
