import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import anchornet as an
from anchornet.theory.networks import ACTIVATIONS

X = np.array([[0.5, -1.0], [2.0, 0.3]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 0}, "width must be a whole number"),
        ({"width": 2.5}, "width must be a whole number"),
        ({"width": True}, "width must be a whole number"),
        ({"width": [4, 4], "depth": 3}, "width lists 2 layers"),
        ({"depth": -1}, "depth"),
        ({"weight_var": -1}, "weight_var"),
        ({"bias_var": float("nan")}, "bias_var"),
        ({"output_weight_var": float("inf")}, "output_weight_var"),
        ({"activation": "gelo"}, "Did you mean 'gelu'"),
        ({"activation": 3}, "a name, a Polynomial or a torch function"),
        ({"parametrization": "meanfield"}, "Did you mean 'mean_field'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(an.InputError, match=message):
        an.Network(**options)


@pytest.mark.parametrize("coefficients", [[], [1, float("nan")], [1] * 14, ["a"], 3])
def test_bad_polynomials_are_refused(coefficients):
    with pytest.raises(an.InputError, match="polynomial takes"):
        an.Polynomial(coefficients)


def test_layers_scale_by_fan_in():
    net = an.Network(width=[4, 16], weight_var=9, bias_var=0.25, output_weight_var=4)
    assert net.layers(9, 2) == [(9, 4, 1.0, 0.5), (4, 16, 1.5, 0.5), (16, 2, 0.5, 0.0)]
    assert an.Network(width=16, output_weight_var=4, parametrization="mean_field").layers(9)[-1].weight_scale == 1 / 8


@pytest.mark.parametrize("activation", ["tanh", an.Polynomial([0, 1, 2]), torch.sin])
def test_json_round_trip(activation):
    net = an.Network(width=[3, 5], activation=activation, bias_var=0.3)
    assert an.Network.from_json(json.loads(json.dumps(net.to_json())), {"sin": torch.sin}) == net


def test_a_custom_activation_must_be_supplied_again():
    with pytest.raises(an.InputError, match="custom="):
        an.Network.from_json(an.Network(activation=torch.sin).to_json(), {})


@pytest.mark.parametrize("phi", ACTIVATIONS.values(), ids=ACTIVATIONS)
def test_stated_constants_hold(phi):
    z = torch.linspace(-60, 60, 24_001, dtype=torch.float64)
    value, (size, power) = phi.function(z), phi.growth
    assert (value.abs() <= size * (1 + z.abs()) ** power).all()
    assert (value.diff() / z.diff()).abs().max() <= phi.lipschitz + 1e-9


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-50, 50), min_size=1, max_size=13))
def test_polynomials_match_numpy_and_their_growth_bound(coefficients):
    phi, z = an.Network(activation=an.Polynomial(coefficients)).phi, np.linspace(-4, 4, 17)
    value, (size, power) = phi.function(torch.tensor(z)).numpy(), phi.growth
    np.testing.assert_allclose(value, np.polynomial.Polynomial(coefficients)(z))
    assert (abs(value) <= size * (1 + abs(z)) ** power * (1 + 1e-12)).all()


def test_samples_depend_on_the_seed_alone():
    net, state = an.Network(width=8), torch.get_rng_state()
    first = net.sample(X, 5, seed=1)
    assert first.shape == (5, 2)
    assert (first == net.sample(X, 5, seed=1)).all() and (first != net.sample(X, 5, seed=2)).all()
    assert torch.equal(state, torch.get_rng_state())


def test_samples_have_the_type_of_the_rows():
    assert an.Network(width=8).sample(torch.ones(3, 2), 4).dtype == torch.float32
    assert an.Network(width=8).sample(np.ones((0, 2)), 4).shape == (4, 0)


def test_mean_field_output_shrinks_with_width():
    options = {"width": 64, "depth": 1}
    shrunk = an.Network(**options, parametrization="mean_field").sample(X, 3, seed=0)
    np.testing.assert_allclose(8 * shrunk, an.Network(**options).sample(X, 3, seed=0))


def test_impossible_samples_are_refused():
    with pytest.raises(an.InputError, match="narrower"):
        an.Network(width=10**6).sample(X, 1)
    with pytest.raises(an.InputError, match="draws"):
        an.Network().sample(X, 0)
