"""The inequalities behind the bounds, on random functions, and the eigenvalues that they depend on."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import anchornet as an
from anchornet.theory.width import hermite, published, sobolev
from anchornet.theory.width.christoffel import christoffel_maximum
from anchornet.theory.width.gaussian import panels
from anchornet.theory.width.regions import grid

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)
seeds, inputs = st.integers(0, 10**6), st.integers(1, 2)


def random_box(rng, d):
    lower = rng.uniform(-2, 2, d)
    return an.Box(lower, lower + rng.uniform(0.1, 3, d))


def uniform(box):
    """Nodes and weights for the mean over the box."""
    axes = [panels(np.array(ends), 24) for ends in zip(box.lower, box.upper, strict=True)]
    return grid([axis.nodes for axis in axes]), grid([axis.weights for axis in axes]).prod(1) / box.sides.prod()


def dense(box):
    return box.lower + box.sides * grid([np.linspace(0, 1, 25)] * box.inputs)


def waves(rng, d):
    """A random smooth function, and its derivative along some axes."""
    frequency, phase, size = rng.normal(0, 2, (4, d)), rng.uniform(0, 7, 4), rng.normal(size=4)
    return lambda x, axes=(): (
        np.cos(x @ frequency.T + phase + len(axes) * np.pi / 2) @ (size * frequency[:, list(axes)].prod(1))
    )


def seminorm(h, box, g):
    x = dense(box)
    return (pdist(h(x)[:, None]) / pdist(x) ** g).max()


@quick
@given(seeds, inputs, st.integers(0, 4))
def test_norm_equivalence_is_attained_at_a_corner(seed, d, r):
    rng = np.random.default_rng(seed)
    box, powers = random_box(rng, d), hermite.exponents(d, r)
    (x, weights), maximum = uniform(box), christoffel_maximum("uniform", d, r)
    inside, anywhere = (((z - box.center)[:, None] ** powers).prod(2) for z in (x, dense(box)))
    q = rng.normal(size=len(powers))
    assert np.square(anywhere @ q).max() <= maximum * weights @ (inside @ q) ** 2 * (1 + 1e-9)
    orthonormal = anywhere @ np.linalg.inv(np.linalg.qr(inside * np.sqrt(weights)[:, None], mode="r"))
    assert np.square(orthonormal).sum(1).max() == pytest.approx(maximum)
    assert maximum <= (r + 1) ** (2 * d)


@quick
@given(seeds, inputs, st.integers(1, 9), st.floats(0.1, 1))
def test_discretisation(seed, d, k, g):
    rng = np.random.default_rng(seed)
    box, h = random_box(rng, d), waves(rng, d)
    x, weights = uniform(box)
    cell = np.linalg.norm(box.sides) / (2 * k)
    assert weights @ h(x) ** 2 <= 2 * np.mean(h(box.midpoints(k)) ** 2) + 2 * cell ** (2 * g) * seminorm(h, box, g) ** 2


@quick
@given(seeds, inputs, st.floats(0.1, 1))
def test_interpolation(seed, d, g):
    rng = np.random.default_rng(seed)
    box, h = random_box(rng, d), waves(rng, d)
    x, weights = uniform(box)
    rms, (theta, first, second) = np.sqrt(weights @ h(x) ** 2), published.interpolation_constants(box, g)
    rough = first * (rms * np.sqrt(box.sides.prod())) ** theta * seminorm(h, box, g) ** (1 - theta)
    assert np.abs(h(dense(box))).max() <= rough + second * rms


@quick
@given(seeds, inputs, st.floats(0.05, 20))
def test_sobolev_embedding(seed, d, scale):
    rng = np.random.default_rng(seed)
    box, h = random_box(rng, d), waves(rng, d)
    x, weights = uniform(box)
    norm = sum(scale ** (2 * len(axes)) * weights @ h(x, axes) ** 2 for axes in [(), (0,), (1,), (0, 1)][: 2**d])
    assert np.square(h(dense(box))).max() <= sobolev._embedding(box, scale) * box.sides.prod() * norm


@quick
@given(seeds, inputs, st.integers(1, 3), st.sampled_from([0.0, 0.5]))
def test_effective_rank_stays_above_nu(seed, d, r, bias):
    rng = np.random.default_rng(seed)
    net = an.Network(depth=1, activation=an.Polynomial(rng.normal(size=r + 1)), bias_var=bias)
    c = an.certify_width(net, random_box(rng, d))
    assert min(c.effective_rank(c.constants["k_1"] + more) for more in (0, 3)) >= c.constants["nu"]


def test_effective_rank_of_a_linear_activation():
    c = an.certify_width(an.Network(depth=1, activation=an.Polynomial([0, 1]), bias_var=1), an.Box(-1, 1))
    assert c.effective_rank(10) == pytest.approx((1 - 1 / 100) / 3)


def test_eigenvalue_far_below_rounding_is_exact():
    x = [0.0, 0.5, 0.5 + 2.0**-40]
    with mpmath.workdps(60):
        kappa = [[mpmath.mpf(a) * b + 1 for a in x] for b in x]
        kernel = [[kappa[i][i] * kappa[j][j] + 2 * kappa[i][j] ** 2 for i in range(3)] for j in range(3)]
        expected = float(min(mpmath.eigsy(mpmath.matrix(kernel), eigvals_only=True)))
    c = an.certify_width(an.Network(depth=1, activation=an.Polynomial([0, 0, 1]), bias_var=1), x)
    assert c.constants["lambda_plus"] == pytest.approx(expected, rel=1e-10, abs=0)
    assert expected < 1e-24 and c.bound < 1


def test_rank_of_points_on_a_line_in_the_plane():
    x = np.outer(np.arange(9) / 8, [1, 2])
    assert an.certify_width(an.Network(depth=1, activation=an.Polynomial([0, 0, 1])), x).constants["rank"] == 3


def test_interpolation_route_has_its_formula_and_its_rate():
    def certify(width, alpha=4):
        net = an.Network(width=width, depth=1, activation="relu", bias_var=1)
        return an.certify_width(net, an.Box(-1, 1), alpha=alpha, nu=1e-3)

    c = certify(10**15)
    g, k, q = c.constants["g"], c.constants["k"], 1 / (1 - c.constants["g"])
    holder, theta = 2 / g * 2 ** (1 - g) * (q - 1), 2 * g / (2 * g + 1)
    delta = np.sqrt(2 * 47.56758334191025 / 1e-3 * k**4 / 1e15 + 8 * holder**2 / k ** (2 * g))
    assert c.published == pytest.approx(2 * (2 * delta**2) ** (theta / 2) * (2 * holder) ** (1 - theta) + 2 * delta)
    assert -1 / 9 < np.log(c.published / certify(10**12).published) / np.log(1e3) < -0.04
    assert c.bound < c.published
    assert c.to_dict()["status"]["published"] == "sketched, if alpha and nu hold"
    assert "fails on the grid" in certify(100, alpha=1).reasons["published"]
