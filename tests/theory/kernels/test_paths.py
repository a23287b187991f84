"""Every faster path against the plain definition."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import anchornet as an
from anchornet.kernels import both
from anchornet.theory.kernels import limit, tiles
from anchornet.theory.kernels.plain import KINDS, block, dual_of, prepare, propagate
from anchornet.theory.networks import ACTIVATIONS

EVERY = [*ACTIVATIONS, an.Polynomial([0.1, 0.5, -0.2, 0.02]), torch.sin]


def points(rows, inputs, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=(rows, inputs)))


def assert_like_plain(net, x1, x2, tolerance=1e-10):
    for kind, together in zip(KINDS, both(net, x1, x2), strict=True):
        expected = limit(net, x1, x2, kind)
        for result in (together, getattr(an, kind)(net, x1, x2)):
            torch.testing.assert_close(result, expected, rtol=0, atol=tolerance * float(expected.abs().max()))
            assert x2 is not None or torch.equal(result, result.T)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "SMALL", 0)
    monkeypatch.setattr(tiles, "SIDE", 35)


@pytest.mark.parametrize("activation", EVERY)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-6)])
def test_tuned_matches_plain_where_tiles_do_not_divide_the_rows(small_tiles, activation, dtype, tolerance):
    net = an.Network(depth=2, activation=activation, weight_var=1.5, output_weight_var=2.0, output_bias_var=0.3)
    x1, x2 = points(73, 11).to(dtype), points(41, 11, 1).to(dtype)
    assert_like_plain(net, x1, x2, tolerance)
    assert_like_plain(net, x1, None, tolerance)
    assert_like_plain(net, x2, points(301, 11, 2).to(dtype), tolerance)  # wider than a stretched tile


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    activation=st.sampled_from(list(ACTIVATIONS)),
    depth=st.integers(0, 3),
    shape=st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 9)),
    power=st.integers(-9, 9),
    bias_var=st.sampled_from([0.0, 0.1, 4.0]),
)
def test_tuned_matches_plain_at_any_scale(activation, depth, shape, power, bias_var):
    net = an.Network(depth=depth, activation=activation, bias_var=bias_var)
    n, m, inputs = shape
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "SMALL", 0)
        # Where rows are nearly parallel, arccos turns a rounding error of 1e-16 into one of 1e-8.
        assert_like_plain(net, points(n, inputs) * 10.0**power, points(m, inputs, 1) * 10.0**power, 1e-7)


def test_threads_change_no_number_and_their_count_is_restored(small_tiles):
    net, x, before = an.Network(activation="tanh"), 3 * points(120, 2), torch.get_num_threads()
    expected = an.ntk(net, x)
    torch.set_num_threads(3)
    try:
        torch.testing.assert_close(an.ntk(net, x), expected, rtol=0, atol=1e-12)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


def test_inference_mode(small_tiles):
    net, x = an.Network(activation="tanh"), 5 * points(40, 2)
    expected = an.ntk(net, x)
    with torch.inference_mode():
        assert torch.equal(an.ntk(net, x.clone()), expected)


def test_little_memory_is_held_beside_the_result(monkeypatch):
    monkeypatch.setattr(tiles, "SIDE", 64)
    net, x = an.Network(activation="relu"), points(2000, 4).float()
    an.ntk(net, x[:300])
    tracemalloc.start()
    result = an.ntk(net, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nbytes <= peak < 1.25 * result.nbytes + 2**18 * torch.get_num_threads()


def test_small_kernels_do_not_load_numba():
    code = "import sys, anchornet as an; an.ntk(an.Network(), [1.0, 2.0]); sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("activation", ["relu", "gelu", "tanh"])
def test_the_fused_recursion_traces_as_one_graph(monkeypatch, activation):
    traced = torch.compile(propagate, dynamic=True, fullgraph=True, backend="eager")
    monkeypatch.setattr(tiles, "_compiled", lambda: traced)
    net = an.Network(activation=activation)
    state = prepare(net, points(12, 3), None, dual_of(net, True))
    rows, columns = slice(0, 5), slice(5, 12)
    torch.testing.assert_close(tiles.fused_tiler(state)(rows, columns), block(state, rows, columns))


@pytest.mark.parametrize("size", [1e-12, 1.0, 30.0])
@pytest.mark.parametrize("activation", ["relu", "gelu", "erf"])
def test_float32_keeps_its_digits_also_between_rows_that_are_almost_alike(activation, size):
    random = np.random.default_rng(0)
    x = (size * random.normal(size=(150, 8)).repeat(2, 0) * (1 + 1e-3 * random.normal(size=(300, 8)))).astype(
        np.float32
    )
    for kernel in (an.nngp, an.ntk):
        found, expected = (kernel(an.Network(depth=3, activation=activation), own) for own in (x, x.astype(float)))
        assert found.dtype == np.float32 and np.abs(found - expected).max() < 5e-6 * np.abs(expected).max()
