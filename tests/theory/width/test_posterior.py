"""The posterior's figures, against finite networks that are really drawn."""

import json

import numpy as np
import pytest
import torch
from scipy import stats
from width_truths import evidence_and_mean, kernels, sampled_shift, shallow

import anchornet as an
from anchornet.cli import main
from anchornet.theory.width.posterior import _quartic

SQUARE = an.Polynomial([0, 0, 1])


def rows(count, noise):
    x = np.linspace(-1, 1, count)
    return x, np.sin(2 * x) + noise * np.random.default_rng(0).normal(size=count)


@pytest.mark.parametrize(
    ("phi", "width", "bias", "batches"),
    [
        ("tanh", 64, 0.0, 25),
        pytest.param("tanh", 256, 0.0, 100, marks=pytest.mark.slow),
        pytest.param("relu", 256, 0.0, 40, marks=pytest.mark.slow),
        pytest.param("relu", 256, 0.1, 150, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_the_shift_is_that_of_drawn_networks(phi, width, bias, batches):
    net, (x, y) = shallow(phi, width, output_bias_var=bias), rows(20, 0.3)
    found = an.certify_width(net, [1.8], given=(x, y), noise=0.3).posterior.shift.iloc[0]
    assert found["mean"] == pytest.approx(evidence_and_mean(an.nngp(net, np.r_[x, 1.8]), y, 0.3)[1])
    assert found["shift"] == pytest.approx(sampled_shift(net, np.r_[x, 1.8], y, 0.3, batches), rel=0.15)
    assert found["error"] < 0.03 * abs(found["shift"])


@pytest.mark.parametrize(("phi", "bias"), [(an.Polynomial([0, 1]), 0.0), (an.Polynomial([0, 1]), 2.0), ("tanh", 0.0)])
def test_the_bound_on_total_variation_at_one_input(phi, bias):
    """There the prior is a scale mixture of normals, whose cumulants give its density to the order 1 / width^2."""
    width, noise = 10**6, 0.5
    net = shallow(phi, width, bias_var=0.0, output_bias_var=bias)
    z, weights = np.polynomial.hermite_e.hermegauss(150)
    squares = net.phi.function(torch.tensor(z)).numpy() ** 2
    variance, f = np.average(squares, weights=weights), np.linspace(-10, 10, 20_001)
    excess = 3 * (np.average(squares**2, weights=weights) / variance**2 - 1) / width
    limit = stats.norm.pdf(f) * stats.norm.pdf(1.2, f * np.sqrt(variance), np.sqrt(noise**2 + bias))
    finite = limit * (1 + excess * (f**4 - 6 * f**2 + 3) / 24)
    distance = np.abs(finite / finite.sum() - limit / limit.sum()).sum() / 2
    found = an.certify_width(net, [1.0], given=([1.0], [1.2]), noise=noise).posterior
    assert distance < found.total_variation < 2.5 * distance


@pytest.mark.slow
def test_the_bound_on_total_variation_is_above_a_simulation():
    """A quadratic is known by its values at three inputs."""
    net, (x, y), knots = shallow(SQUARE, 10**4), rows(8, 1.0), np.array([-1.0, 0.0, 1.0])
    limit, through = an.nngp(net, knots), np.vander(x, 3) @ np.linalg.inv(np.vander(knots, 3))
    covariance = np.linalg.inv(np.linalg.inv(limit) + through.T @ through)
    f = np.random.default_rng(0).multivariate_normal(covariance @ through.T @ y, covariance, 2_000)
    drawn = np.vstack([kernels(net, knots, 100, seed) for seed in range(80)])
    ratios = np.array([stats.multivariate_normal.pdf(f, cov=own) for own in drawn]) / stats.multivariate_normal.pdf(
        f, cov=limit
    )
    controls = (drawn - limit)[:, *np.triu_indices(3)]
    ratio = np.linalg.lstsq(np.column_stack([np.ones(len(drawn)), controls]), ratios)[0][0]
    distance = np.abs(ratio / ratio.mean() - 1).mean() / 2
    found = an.certify_width(net, an.Box(-1, 1), given=(x, y), noise=1.0).posterior.total_variation
    assert 1e-5 < distance < found < 0.01


def test_the_moments_of_the_correction():
    random = np.random.default_rng(0)
    directions, root, centre = random.normal(size=(3, 2)), random.normal(size=(2, 2)), random.normal(size=2)
    z, weights = np.polynomial.hermite_e.hermegauss(6)
    x = centre + np.dstack(np.meshgrid(z, z)).reshape(-1, 2) @ root.T
    along, norms = x @ directions.T, (directions**2).sum(1)
    h = (along**4 - 6 * norms * along**2 + 3 * norms**2).sum(1) / 8
    weights = np.outer(weights, weights).ravel()
    found = _quartic(np.einsum("ai,aj,ap,aq->ijpq", *[directions] * 4), centre, root @ root.T)
    assert found == pytest.approx((np.average(h, weights=weights), np.sqrt(np.cov(h, aweights=weights, ddof=0))))


@pytest.mark.parametrize(
    ("net", "where", "count", "noise", "missing"),
    [
        (shallow(SQUARE, 10**5), an.Box(-1, 1), 8, 1.0, {}),
        (shallow("relu", 10**7), [0.3], 2, 1.0, {}),
        (shallow(SQUARE, 100), [0.3], 8, 1.0, {"total_variation": "says nothing"}),
        (shallow("relu", 500), [0.3], 40, 1.0, {"total_variation": "20 points and rows"}),
        (shallow("tanh", 500), [0.3], 15, 1.0, {"total_variation": "lie so close"}),
        (shallow(torch.sin, 500), [0.3], 4, 1.0, {"total_variation": "low rank"}),
        (shallow("relu", 2), an.Box(0, 1), 40, 0.05, {"total_variation": "low rank", "shift": "needs a width of"}),
        (shallow("relu", 50, depth=2), [0.3], 4, 1.0, dict.fromkeys(["total_variation", "shift"], "one hidden layer")),
    ],
)
def test_each_figure_has_a_value_or_a_reason(net, where, count, noise, missing):
    found = an.certify_width(net, where, given=rows(count, 1.0), noise=noise).posterior
    record = found.to_dict()
    assert json.loads(json.dumps(record, allow_nan=False)) == record and found.reasons.keys() == missing.keys()
    for name, status in {"total_variation": "proved", "shift": "estimated"}.items():
        assert (record[name] is None) == (name in missing) == (f"({status})" not in str(found))
        assert missing.get(name, "") in found.reasons.get(name, "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": 1.0}, "needs given="),
        ({"given": rows(3, 1.0)}, "as noise="),
        ({"given": rows(3, 1.0), "noise": 0}, "noise"),
        ({"given": (np.ones((3, 2)), np.ones(3)), "noise": 1}, "1 input"),
        ({"given": (np.ones(3), [1, np.nan, 1]), "noise": 1}, "row 2"),
        ({"given": rows(1_001, 1.0), "noise": 1}, "1 to 1,000 rows"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(an.InputError, match=message):
        an.certify_width(shallow(SQUARE, 10), [0.0], **options)


def test_the_command(tmp_path, capsys):
    np.savetxt(tmp_path / "rows.csv", np.column_stack(rows(8, 1.0)), delimiter=",", header="x,y", comments="")
    flags = ["--activation", "0,0,1", "--bias-var", "1", "--width", "1e12", "--box", "-1,1", "--noise", "1", "--json"]
    assert main(["width", *flags, "--given", str(tmp_path / "rows.csv")]) == 0
    expected = an.certify_width(shallow(SQUARE, 10**12), an.Box(-1, 1), given=rows(8, 1.0), noise=1).posterior
    assert json.loads(capsys.readouterr().out)["posterior"]["total_variation"] == pytest.approx(
        expected.total_variation
    )
