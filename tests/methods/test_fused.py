"""The numba loops against the torch definitions."""

import numpy as np
import pandas as pd
import pytest
import torch

import anchornet as an
from anchornet.families import resolve
from anchornet.fitting.preparation import prepare
from anchornet.fitting.recipe import Recipe
from anchornet.methods import COMPONENTS, Problem
from anchornet.methods.descent import Descent
from anchornet.methods.fused import FusedAdam, Trunk
from anchornet.methods.model import Model
from anchornet.methods.training import Run
from anchornet.runtime import Runtime


@pytest.mark.parametrize(
    ("inputs", "waves", "depth", "rows", "slopes", "grouped"),
    [(8, 4, 2, 96, 0, False), (1, 3, 1, 5, 0, False), (70, 0, 3, 33, 1, True), (19, 2, 4, 130, 9, True)],
)
def test_trunk_and_its_gradient_match_torch(inputs, waves, depth, rows, slopes, grouped):
    random = torch.Generator().manual_seed(0)
    components = list(COMPONENTS if grouped else COMPONENTS[:1])
    numeric, level = list(range(0, inputs, 2)), [2] * grouped
    problem = Problem(
        resolve("normal"),
        None,
        [0, 0],
        [1, 1],
        inputs,
        numeric,
        3 * grouped,
        level,
        [0.5] * slopes,
        [],
        components,
        True,
    )
    model = Model(problem, an.Network(width=32, depth=depth), waves=waves, extras=True, level=level)
    weights = (2 * torch.randn(3, model.size, generator=random) * model.scales).requires_grad_()
    x = torch.randn(rows, inputs, generator=random)
    expected = model.trunk(model.weights(weights.double()), x.double())
    found = Trunk(model, [True] * 3, rows)(weights, x)
    assert (found - expected).abs().max() < 2e-5 * expected.abs().max()
    direction = torch.randn(found.shape, generator=random)
    ours, theirs = (torch.autograd.grad((value * direction).sum(), weights)[0] for value in (found, expected))
    for name, block in model.weights(theirs).views.items():
        torch.testing.assert_close(
            model.weights(ours).views[name],
            block,
            rtol=0,
            atol=1e-4 * (1 + block.abs().sum() / max(block.numel(), 1)).item(),
        )


@pytest.mark.parametrize("family", ["normal", "normal_mixture"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "offset": "o"}, {"constant": [1]}, {"components": []}])
def test_the_normal_gradient_matches_autograd(family, options):
    family = resolve(family)
    options = options | {"constant": [family.parameters[index].name for index in options.get("constant", [])]}
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.lognormal(size=(45, 5)) * [100, 1, 1, 1, 30], columns=["y", "a", "b", "w", "o"])
    prepared = prepare(Recipe("y ~ a + b", family, an.ERM(), **options), data.assign(y=data.y.round(-2)), Runtime())
    run = Run(an.ERM().plan(prepared.problem, prepared.source, 0), [0, 1, 2, 3], "cpu")
    with torch.no_grad():
        run.descent.weights += torch.tensor(random.normal(0, 0.1, run.descent.weights.shape))
    assert run.descent.gradient == run.normal_gradient
    rows = prepared.source.sample
    torch.testing.assert_close(run.normal_gradient(rows), run.descent.differentiate(rows), rtol=1e-3, atol=1e-5)


def test_adam_matches_torch():
    start, rates, decay = torch.rand(3, 2, 50, generator=torch.Generator().manual_seed(0))

    def loss(weights, *_):
        return (weights - 3).pow(4).sum() + weights[0, 0] * torch.nan

    runs = [kind(start, loss, 40, 0.1 * rates, 0, decay=0.01 * decay, clip=3.0) for kind in (Descent, FusedAdam)]
    for run in runs:
        for step in range(40):
            run.step(step, None)
    assert (runs[0].average - start).max() > 1
    torch.testing.assert_close(runs[1].average, runs[0].average, rtol=1e-4, atol=1e-5)
