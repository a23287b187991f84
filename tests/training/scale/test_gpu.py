"""Every CUDA path against the CPU. Without a GPU they are all skipped."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from simulations import anchored, drifting, layered, response_for, trial

import anchornet as an
from anchornet.families import FAMILIES
from anchornet.features import streaming
from anchornet.training.methods import METHODS
from anchornet.training.methods.neural.descent import Stepper

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore::anchornet.FitWarning"),
]
FORMULA = "y ~ x1 + x2 + x3"
TABLE = anchored(1_600, 20, 0, b=0, w=0)
SHORT = {"erm": an.ERM(members=6, steps=300), "svi": an.SVI(steps=300), "hmc": an.HMC(chains=4, max_steps=16)}


def agree(formula, table, *, tolerance=0.03, **options):
    """Fit the first half on each device, and compare the log likelihoods of the second."""
    train, test = table[: len(table) // 2], table[len(table) // 2 :]
    options["method"] = SHORT.get(options["method"], options["method"])
    fits = [an.fit(formula, train, device=device, **options) for device in ("cpu", "cuda")]
    assert b"cuda" not in pickle.dumps(fits[1]._model.predictor)
    event = test[options["event"]] if "event" in options else None
    cpu, cuda = (fit.predict(test).log_prob(test.y, event).mean() for fit in fits)
    assert cuda == pytest.approx(cpu, abs=tolerance)
    return fits[1]


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize("method", METHODS)
def test_each_method(method, group, tmp_path):
    fit = agree(FORMULA, TABLE[:800], group=group, method=method, tolerance=0.05)
    fit.save(tmp_path / "model")
    loaded = an.load(tmp_path / "model")  # which factorises a kernel's matrix afresh, on the CPU
    np.testing.assert_allclose(loaded.predict(TABLE).mean(), fit.predict(TABLE).mean(), rtol=0, atol=1e-8)


@pytest.mark.parametrize("method", ["erm", "linear"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(family, method):
    trials = "n" if FAMILIES[family].needs_trials else None
    agree(
        FORMULA,
        TABLE.assign(y=response_for(family, TABLE.additive.to_numpy() / 2), n=9),
        family=family,
        trials=trials,
        method=method,
    )


@pytest.mark.parametrize("method", ["erm", "svi", "linear", "nngp"])
@pytest.mark.parametrize("sizes", [(8, 30), (4, 12, 40), (400, 500)], ids=["crossed", "nested", "sparse"])
def test_several_factors(sizes, method):
    table, factors = layered(3_000, sizes, 0, nested=len(sizes) > 2), [f"g{at}" for at in range(len(sizes))]
    agree("y ~ x1 + x2", table, group=factors, method=method, tolerance=0.05)


@pytest.mark.parametrize("method", ["erm", "svi", "linear"])
def test_slopes_weights_offsets_and_censoring(method):
    table = trial(1_600, 0).assign(w=lambda own: 1.0 + own.t, o=lambda own: own.x5 / 4)
    table = table.assign(y=np.exp(table.y / 3).clip(upper=2), seen=table.y < 3 * np.log(2))
    roles = {"varying": ["t"], "weights": "w", "offset": "o", "event": "seen"}
    agree("y ~ x0 + x1 + x2 + x3", table, family="weibull", method=method, **roles)


@pytest.mark.parametrize("method", ["erm", "linear", "spline"])
def test_time(method):
    table = drifting(200, 0, groups=4, own=0.05).sort_values("t")
    agree("y ~ x", table, time="t", group="g", method=method, tolerance=0.1)


def test_many_levels():
    table = layered(4_000, (300,), 0, nested=False)
    agree("y ~ x1 + x2 + g0", table.assign(g0="level " + table.g0.astype(str)), method="erm")


@pytest.mark.parametrize("method", ["erm", "linear"])
def test_a_streamed_table(method, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "STREAM_FROM", 1_000)
    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 800)
    TABLE.to_parquet(path := tmp_path / "table.parquet", row_group_size=400)
    fits = [an.fit(FORMULA, path, group="g", method=SHORT.get(method, method), device=at) for at in ("cpu", "cuda")]
    cpu, cuda = (fit.predict(TABLE).log_prob(TABLE.y).mean() for fit in fits)
    assert cuda == pytest.approx(cpu, abs=0.03)


@pytest.mark.parametrize("method", ["erm", "svi"])
def test_a_fit_repeats_and_resumes_exactly(method, tmp_path, monkeypatch):
    def fit(**options):
        return an.fit(FORMULA, TABLE, group="g", method=SHORT[method], device="cuda", **options).predict(TABLE).mean()

    expected, step = fit(), Stepper.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stepper, "step", lambda self, index, batch: 1 / (index - 100) and step(self, index, batch))
        fit(checkpoint=tmp_path)
    np.testing.assert_array_equal(fit(checkpoint=tmp_path), expected)


def test_a_fit_gives_its_memory_back():
    def held():
        an.fit(FORMULA, TABLE, group="g", method=SHORT["erm"], device="cuda")
        return torch.cuda.memory_allocated()

    first = held()
    assert max(held() for _ in range(3)) <= first + 2**20


def test_comparison_backtest_certificate_and_audit():
    fits = {name: an.fit(FORMULA, TABLE, method=SHORT.get(name, name)) for name in ("erm", "linear")}
    cpu, cuda = (an.compare(fits, TABLE, folds=2, device=at).table.select_dtypes("number") for at in ("cpu", "cuda"))
    pd.testing.assert_frame_equal(cpu, cuda, atol=0.03)
    cpu, cuda = (
        an.certify_risk(fits["erm"], TABLE, loss="absolute", clip=4, seed=0, device=at) for at in ("cpu", "cuda")
    )
    assert cuda.bound == pytest.approx(cpu.bound, rel=0.1)
    cpu, cuda = (an.audit(fits["erm"], TABLE, seed=0, device=at) for at in ("cpu", "cuda"))
    assert cuda.verdict == cpu.verdict
    series = drifting(200, 0)
    fit = an.fit("y ~ x", series, time="t", method="linear")
    cpu, cuda = (an.backtest(fit, series, horizon=10, origins=2, device=at).table for at in ("cpu", "cuda"))
    pd.testing.assert_frame_equal(cpu, cuda, atol=1e-3)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("activation", ["relu", "gelu", "erf", "tanh"])
def test_kernels(activation, dtype, fused):
    net, x = an.Network(activation=activation), torch.randn(2_100, 8, generator=torch.manual_seed(0), dtype=dtype)
    for kernel in (an.nngp, an.ntk):
        result = kernel(net, x.cuda(), fused=fused)
        assert result.is_cuda
        torch.testing.assert_close(result.cpu(), kernel(net, x), rtol=0, atol=1e-9 if dtype == torch.float64 else 1e-4)


def test_the_empirical_kernel():
    net, x = an.Network(width=32), torch.randn(50, 3, generator=torch.manual_seed(0), dtype=torch.float64)
    torch.testing.assert_close(an.empirical_ntk(net, x.cuda()).cpu(), an.empirical_ntk(net, x))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_second_gpu_gives_the_same_fit_every_time():
    fits = [an.fit(FORMULA, TABLE, group="g", device=f"cuda:{index}") for index in (0, 1, 1)]
    first, second, third = (fit.predict(TABLE).log_prob(TABLE.y).mean() for fit in fits)
    assert second == third == pytest.approx(first, abs=0.01)
