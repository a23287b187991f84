"""The special functions of a graph, against SciPy."""

import numpy as np
import onnxruntime
import pytest
import torch
from scipy import special

from anchornet.families.numerics import on_host, trigamma
from anchornet.model.export import operations  # noqa: F401
from anchornet.model.export.graph import Graph, as_model, declared
from anchornet.model.export.tracing import for_each_row


def in_graph(function, *columns):
    graph = Graph(rough=False)
    ((found, _),) = for_each_row(
        graph, lambda row: [function(*row.unbind(1))], {"table": torch.ones(1, len(columns)).double() / 2}
    )
    body = graph.closed(
        [declared("table", float, [len(columns), "rows"])], [(found, declared("found", float, ["rows"]))]
    )
    return onnxruntime.InferenceSession(as_model(body, {}).SerializeToString()).run(None, {"table": np.array(columns)})[
        0
    ]


POSITIVE, SIGNED = np.geomspace(1e-6, 1e7, 200), np.r_[-np.geomspace(1e-9, 0.9, 50), np.geomspace(1e-9, 30, 50)]


@pytest.mark.parametrize(
    ("ours", "theirs", "x"),
    [
        (torch.lgamma, special.gammaln, POSITIVE),
        (torch.digamma, special.digamma, POSITIVE),
        (trigamma, lambda x: special.polygamma(1, x), POSITIVE),
        (torch.erfc, special.erfc, np.linspace(-8, 12, 999)),
        (torch.log1p, np.log1p, SIGNED),
        (torch.expm1, np.expm1, SIGNED),
        (torch.asinh, np.arcsinh, SIGNED),
    ],
)
def test_of_one_number(ours, theirs, x):
    np.testing.assert_allclose(in_graph(ours, x), theirs(x), rtol=1e-8, atol=5e-9)


def test_the_incomplete_gamma_and_beta_functions():
    random = np.random.default_rng(0)
    (a, b), levels = 10 ** random.uniform(-1.5, 6, (2, 1_000)), special.expit(random.uniform(-12, 12, 1_000))
    for function, given in (
        (special.gammainc, (a, special.gammaincinv(a, levels))),
        (special.betainc, (a, b, special.betaincinv(a, b, levels).clip(1e-290, 1 - 1e-9))),
        (special.stdtr, (2 + a, special.stdtrit(2 + a, levels))),
    ):
        found, expected = in_graph(lambda *own, function=function: on_host(function, *own), *given), function(*given)
        assert (np.abs(found - expected) < 2e-5 * np.minimum(expected, 1 - expected) + 1e-12).all(), function
