"""The figures beside the verdict, each against another way to get it."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import anchornet as an
from anchornet.inspection.audit import description, functions, gaps, regime
from anchornet.inspection.audit.subject import Subject
from anchornet.runtime import Runtime
from anchornet.training.methods.neural.movement import feature_kernel


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x, z, noise = random.normal(size=(3, 200))
    frame = pd.DataFrame({"x": x, "z": z, "g": (np.arange(200) % 8).astype(str)})
    frame["y"] = np.sin(2 * x) + 0.3 * noise
    frame["slopes"] = frame.g.astype(int) * (1 + 0.4 * x) + 0.3 * noise
    return frame


def subject(data, formula="y ~ z + x", rows=10**6, **options):
    return Subject.of(an.fit(formula, data, **options), data, rows, 0, Runtime())


def test_the_spectrum_of_a_linear_kernel_is_a_principal_component_analysis():
    x = torch.tensor(np.random.default_rng(0).normal(size=(50, 3)) * [3, 2, 1] + 5)
    u, singular, _ = np.linalg.svd(x.numpy() - x.numpy().mean(0), full_matrices=False)
    values, explained = regime.decompose(x @ x.T, torch.tensor(7 + u[:, 1:2] + 2 * u[:, 2:]))
    assert values == pytest.approx(singular**2 / (singular**2).sum())
    assert explained == pytest.approx([0, 0.2, 1])


def test_the_feature_kernel_is_the_output_layers_tangent_kernel(data):
    own = subject(data, method=an.ERM(members=1, steps=5))
    posterior, x = own.fit._model.predictor, own.rows.x[:6]
    function, flat = posterior.function, posterior.networks.weights.double()
    jacobian = torch.autograd.functional.jacobian(lambda w: function.outputs(function.weights(w), x).z()[0, :, 0], flat)
    last = function.per_weight(lambda name, _: name == function.layers.names[-1])
    jacobian = (jacobian[:, 0] - jacobian[:, 0].mean(0)) * last
    torch.testing.assert_close(feature_kernel(function, flat, x), jacobian @ jacobian.T)


def test_small_steps_are_lazy_and_large_ones_learn_features(data):
    network = an.Network(width=32, depth=1)
    slow, fast = (
        regime.regime(subject(data, network=network, method=an.ERM(members=1, steps=100, **options))).values
        for options in ({"learning_rate": 1e-5, "weight_decay": 0.0}, {"learning_rate": 0.1})
    )
    assert slow["lazy"] and slow["weight_change"] < 0.01 and slow["kernel_alignment"] > 0.999
    assert not fast["lazy"] and fast["weight_change"] > 0.3


def test_the_ratio_for_svi_is_that_of_the_reported_parameters(data):
    own = subject(
        data,
        family="normal",
        method=an.SVI(steps=40, draws=200),
        constant=["scale"],
        network=an.Network(width=8, depth=1),
    )
    options = {"family": "normal", "method": own.spec.method, "constant": ["scale"], "network": own.network}
    fits = [an.fit("y ~ z + x", data, seed=restart.spec.seed, **options) for restart in own.restarts]
    tables = [fit.parameters(data) for fit in fits]
    noise = (
        an.fit("y ~ z + x", data, family="normal", method="linear", constant=["scale"]).parameters(data).scale.mean()
    )
    # Fisher's information is 1 / scale^2 for the mean, and 2 for the log scale.
    between = np.var([t["mean"] for t in tables], 0, ddof=1) / noise**2 + 2 * np.log([t.scale for t in tables]).var(
        0, ddof=1
    )
    within = np.mean([t.mean_sd**2 / noise**2 + 2 * (t.scale_sd / t.scale) ** 2 for t in tables])
    assert functions.stability(own).values["ratio"] == pytest.approx((between.mean() / within) ** 0.5, rel=0.03)
    losses = [-fit.predict(data).log_prob(data.y).mean() for fit in fits]
    assert gaps.optimisation(own).tables["restarts"].gap.tolist() == pytest.approx(np.array(losses) - min(losses))


@pytest.mark.slow
def test_gains_are_found_where_the_line_fails(data):
    own = subject(data.assign(y=data.y - np.sin(2 * data.x) + 4 * (data.x - 1).clip(0)), method="spline")
    ranked = description.ranked_inputs(own)
    bins, scores = description.gains(own, ranked).tables["bins"], own.held_out
    assert ranked[0][0].term.name == "x"
    assert bins.rows.tolist() == [50] * 8
    gain = pd.Series(scores["linear fit"]["nll"] - scores["spline fit"]["nll"])
    quartiles = pd.qcut(own.frame.x.to_numpy(), 4)
    assert bins.gain[:4].tolist() == pytest.approx(gain.groupby(quartiles, observed=True).mean().tolist())


def test_an_untrained_network_has_an_architecture_gap(data):
    table = gaps.architecture(subject(data, method=an.ERM(members=1, steps=1))).tables["fits"].set_index("method")
    assert (table.gap[["nngp", "ntk"]] > 4 * table.se[["nngp", "ntk"]]).all()


@pytest.mark.slow
def test_subsets_find_slopes_that_follow_the_reference(data):
    found = gaps.subsets(subject(data, "slopes ~ x", method="linear", group="g", constant=["scale"]))
    assert len(found.tables["scores"]) == 8
    assert found.values["smallest"] == "additive + modulated"


def test_other_rows_mean_a_refit(data):
    own = subject(data, method="linear")
    other = Subject.of(own.fit, data.assign(y=data.y[::-1].to_numpy() * 2), 1000, 0, Runtime())
    assert own.local is own.fit
    assert other.local.references.loc["(population)", "mean"] == pytest.approx(2 * data.y.mean(), abs=0.02)


@pytest.fixture(scope="module")
def pairs():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.arange(2000) // 2, "x": random.normal(size=2000), "y": random.normal(size=2000)})
    return an.fit("y ~ x", frame.head(40), method="linear", group="g"), frame


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(200, 1999), st.integers(0, 99))
def test_a_large_table_is_cut_to_size_and_keeps_small_groups_whole(pairs, rows, seed):
    own = Subject.of(*pairs, rows, seed, Runtime())
    assert (len(own.frame), own.table_rows) == (rows, 2000)
    assert (own.frame.g.value_counts() == 1).sum() <= 1
