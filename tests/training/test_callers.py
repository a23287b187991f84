"""A fit and the program around it leave each other alone."""

import functools
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from fit_cases import QUICK, allow, fit, numbers, table

pytestmark = allow("chains have not converged")

DATA = table(60).assign(site=np.arange(60) % 4)


def everything(method):
    model = fit(DATA, method=method, group="site")
    tables = (model.predict(DATA, given=DATA[:5]).to_frame(), model.parameters(DATA), model.components(DATA))
    return np.hstack([*tables, model.sample(DATA, 2, seed=0).T])


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def global_state():
    generators = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    modes = (torch.get_default_dtype(), torch.is_grad_enabled(), torch.is_inference_mode_enabled())
    return generators, modes, torch.get_num_threads()


@functools.cache
def usual(method):
    return everything(method)


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize("setting", [doubles, torch.no_grad, torch.inference_mode])
@pytest.mark.slow
def test_the_callers_torch_settings_change_nothing_and_are_kept(method, setting):
    expected = usual(method)
    with setting():
        before = global_state()
        found = everything(method)
        assert global_state() == before
    # Under another dtype the joint draws, in the last two columns, may be other draws.
    columns, tolerance = (slice(-2), 5e-3) if setting is doubles else (slice(None), 1e-9)
    np.testing.assert_allclose(found[:, columns], expected[:, columns], atol=tolerance)


def test_fits_in_two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        methods = ["erm", "erm", "svi", "linear"]
        alone = {method: numbers(fit(method=method), DATA) for method in set(methods)}
        with ThreadPoolExecutor(2) as pool:
            together = list(pool.map(lambda method: numbers(fit(method=method), DATA), methods))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_allclose(together, [alone[method] for method in methods], rtol=1e-9)


def test_another_seed_gives_other_numbers():
    assert not np.allclose(numbers(fit(method="erm"), DATA), numbers(fit(method="erm", seed=1), DATA))


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.table, lambda data: data.to_dict("list"), lambda data: data.to_dict("records"),
     lambda data: data.convert_dtypes(dtype_backend="pyarrow"), lambda data: data.astype({"kind": "category"})],
)  # fmt: skip
def test_every_kind_of_table_gives_the_same_fit(convert):
    data = DATA.assign(day=pd.date_range("2024-01-01", periods=60), flag=DATA["z"] > 2)
    data = data.assign(x=data["x"].mask(data.index == 3), kind=data["kind"].mask(data.index == 5))
    before, other = data.copy(), convert(data)
    np.testing.assert_array_equal(numbers(fit(other), other), numbers(fit(data), data))
    pd.testing.assert_frame_equal(data, before)


def test_one_row_may_be_a_dict_or_a_series():
    model = fit()
    for row in (DATA.iloc[3], DATA.iloc[3].to_dict()):
        np.testing.assert_array_equal(numbers(model, row), numbers(model, DATA[3:4]))


def test_columns_of_an_array_are_numbered():
    data = DATA[["y", "x", "z"]]
    np.testing.assert_array_equal(numbers(fit(data.to_numpy(), "x0 ~ ."), data.to_numpy()), numbers(fit(data), data))
