"""The bound that falls as 1 / width, against a table computed independently and against the true distance."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from width_truths import shallow, true_distance

import anchornet as an
from anchornet.theory.width import rate
from anchornet.theory.width.gaussian import Rule
from anchornet.theory.width.moments import Moments, polynomial_rule

SQUARE, CUBE = an.Polynomial([0, 0, 1]), an.Polynomial([0, 0, 0, 1])


@pytest.mark.parametrize(
    ("phi", "n", "expected"),
    [
        (SQUARE, 16, (0.00526, 2.01e-5)),
        ("tanh", 50, (0.00234, 4.08e-5)),
        ("gelu", 50, (0.00406, 6.28e-5)),
        ("relu", 50, (0.00464, 1.09e-4)),
    ],
)
@pytest.mark.slow
def test_points_on_a_line(phi, n, expected, monkeypatch):
    """The table has up to eight leading directions. Two more improve on it for relu."""
    monkeypatch.setattr(rate, "LEADING", 8)
    found = [an.certify_width(shallow(phi, m), an.Box(-1, 1).midpoints(n)) for m in (10**4, 10**6)]
    assert [own.bound for own in found] == pytest.approx(expected, rel=0.05)
    assert {own.result for own in found} == {"fourth-order bound"}


@pytest.mark.parametrize(
    ("phi", "d", "expected", "needed"),
    [
        (SQUARE, 1, (0.0159, 6.18e-5), 14_167),
        (SQUARE, 3, (0.185, 3.03e-4), 75_765),
        (CUBE, 1, (0.652, 0.0014), 204_210),
    ],
)
def test_polynomials_on_cubes(phi, d, expected, needed, monkeypatch):
    """The table is for equal weights, which the best mix of weights improves on."""

    def figures():
        found = [an.certify_width(shallow(phi, m), an.Box([-1] * d, 1)) for m in (10**4, 10**6)]
        return np.array([*(own.bound for own in found), found[0].required_width(0.01)])

    best = figures()
    monkeypatch.setattr("anchornet.theory.width.sets.MIXES", [0.0])
    assert figures() == pytest.approx([*expected, needed], rel=0.01)
    assert (best < 0.9 * figures()).all()


@pytest.mark.slow
@pytest.mark.parametrize("phi", [SQUARE, "relu", "leaky_relu", "tanh", "erf", "gelu", "sigmoid", "softplus", "silu"])
def test_at_one_input_it_is_within_three_times_the_true_distance(phi):
    for width in (10**4, 10**5, 10**6, 10**9, 10**15):
        net = shallow(phi, width)
        assert 1.99 < an.certify_width(net, [[1.0]]).bound / true_distance(net.phi.function, width) < 3, width


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([SQUARE, CUBE, an.Polynomial([1, 0.01]), "relu", "tanh", "gelu", "sigmoid", "softplus"]),
    st.lists(st.integers(-12, 12).map(lambda k: k / 4), min_size=1, max_size=5),
    st.sampled_from([0.0, 0.01, 1.0]),
    st.sampled_from([0.01, 1.0, 3.0]),
    st.integers(0, 12),
)
def test_the_lower_bound_is_never_above_it(phi, x, bias, weight, digits):
    c = an.certify_width(shallow(phi, 10**digits, bias_var=bias, weight_var=weight), x)
    assert c.lower <= c.bound


def test_the_moments_are_those_of_their_definitions():
    random = np.random.default_rng(0)
    rows = np.linalg.qr(random.normal(size=(6, 3)))[0].T
    (u, weights), values = polynomial_rule(rows, 2, 2), np.array([2.0, 0.5, 0.1])
    np.testing.assert_allclose(u.T @ (weights[:, None] * u), np.eye(3), atol=1e-12)
    found, d, eye = Moments.of(Rule(u, weights)), u[:, :, None] * u[:, None] - np.eye(3), np.eye(3)
    size = (d**2).sum((1, 2))
    np.testing.assert_allclose(found.sizes, [weights @ size**a for a in (1, 2, 3)])
    np.testing.assert_allclose(found.entries, [np.tensordot(weights * size**a, d**2, 1) for a in range(3)])
    pairings = sum(np.einsum(f"{own}->ijpq", eye, eye) for own in ("ij,pq", "ip,jq", "iq,jp"))
    s = np.einsum("n,ni,nj,np,nq->ijpq", weights, u, u, u, u) - pairings / 3
    total = sum(s[at] ** 2 / (1 / values[list(at)]).sum() for at in itertools.product(range(3), repeat=4))
    assert found.lead(values) == pytest.approx(np.sqrt(3 / 8 * total))


@pytest.mark.parametrize("width", [1, 2, 3])
def test_the_remainder_bounds_what_it_stands_for(width):
    """Exactly, for a neuron that takes five values."""
    random = np.random.default_rng(1)
    u, values = np.linalg.qr(random.normal(size=(5, 2)))[0] * np.sqrt(5), np.array([1.0, 0.3])
    found, d = Moments.of(Rule(u, np.full(5, 0.2))), u[:, :, None] * u[:, None] - np.eye(2)
    squares = d[np.array(list(itertools.product(range(5), repeat=width)))].mean(1) ** 2
    size, weighted = squares.sum((1, 2)), (squares / np.add.outer(1 / values, 1 / values)).sum((1, 2))
    assert np.mean(weighted * size**2) <= found.remainder(values) @ float(width) ** -np.arange(3, 6)
    second, fourth, sixth = found.averaged(width)
    assert size.mean() == pytest.approx(second) and np.mean(size**2) <= fourth and np.mean(size**3) <= sixth


def test_a_coupling_above_the_bound_is_explained():
    c = an.certify_width(shallow(SQUARE, 10**4), [[1.0]])
    assert c.coupling > 5 * c.bound and "a closer coupling exists" in str(c)


@pytest.mark.parametrize(("phi", "expected"), [("gelu", 0.08983), pytest.param("tanh", 0.068, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_smooth_activation_on_a_rectangle(phi, expected):
    c = an.certify_width(shallow(phi, 10**4), an.Box([-1, -1], 1))
    assert c.bound == pytest.approx(expected, rel=0.01)
    assert c.to_dict()["status"]["bound"] == "proved" and c.lower < c.coupling < c.bound
