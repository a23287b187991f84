"""The numba loops against the torch definitions, and those against torch's own optimisers."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from erm_cases import planned
from simulations import layered, lifetimes, response_for

import anchornet as an
from anchornet.families import FAMILIES, resolve
from anchornet.features.bends import Bends
from anchornet.features.rows import Rows
from anchornet.model.predictors.neural.anchored import Anchored, Architecture
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.predictors.neural.parts import Hyperparameters
from anchornet.model.problem import Problem
from anchornet.spec.spec import COMPONENTS
from anchornet.training.methods.erm.fused import SCORES, FusedStepper
from anchornet.training.methods.erm.pooling import FINAL, Pooling
from anchornet.training.methods.erm.training import Run
from anchornet.training.methods.neural import descent
from anchornet.training.methods.neural.descent import Schedule, Stepper
from anchornet.training.methods.neural.fused.member import FusedAdam, FusedMember, features


@pytest.mark.parametrize(
    ("inputs", "waves", "depth", "rows", "slopes", "grouped"),
    [(8, 4, 2, 96, 0, False), (1, 3, 1, 5, 0, False), (70, 0, 3, 33, 1, True), (19, 2, 4, 130, 9, True)],
)
def test_z_and_its_gradient_match_torch(inputs, waves, depth, rows, slopes, grouped):
    """The second member has its sines and its ramps switched off."""
    random, level = torch.Generator().manual_seed(0), [2] if grouped else []
    problem = Problem(
        family=resolve("normal"),
        network=None,
        origin=[0, 0],
        unit=[1, 1],
        inputs=inputs,
        numeric=list(range(0, inputs, 2)),
        groups=3 if grouped else 0,
        group_level=level,
        slope_means=[0.5] * slopes,
        constant=[1] if slopes == 9 else [],
        components=list(COMPONENTS if grouped else COMPONENTS[:1]),
        shrink=True,
    )
    skewed = Rows(x=torch.randn(200, inputs, generator=random).exp(), row=torch.arange(200), weight=torch.ones(200))
    bends = Bends.learn(skewed, [index for index in problem.numeric if index not in level])
    network = an.Network(width=32, depth=depth)
    function = Anchored(
        problem, Architecture(network, waves, extras=True, level=level, bends=bends, solved=[0] * grouped)
    )
    ramps = slice(function.fixed - len(bends.ramped), function.fixed)
    assert bends.scored and bends.ramped
    weights, frozen = 2 * torch.randn(3, function.size, generator=random) * function.scales, ("frequency", "phase")
    for name in frozen if waves else ():
        function.weights(weights).views[name][1] = 0
    function.weights(weights).views["stretch"][1, 0, ramps] = 0
    on = Hyperparameters(adam=True, rate=1.0, frequency=1.0, scores=True, ramps=1.0, shortcut=1.0)
    weights, x = weights.requires_grad_(), torch.randn(rows, inputs, generator=random)
    deviation, b_mean = (grouped * torch.randn(3, size, problem.q, generator=random) for size in (rows, 1))
    outputs = function.outputs(function.weights(weights.double()), x.double()).centred(b_mean)
    members = [FusedMember(function, own, rows) for own in (on, on._replace(frequency=0.0, ramps=0.0), on)]
    expected, direction = outputs.z(deviation.double()), torch.randn(3, rows, problem.q, generator=random)
    ours, theirs = torch.zeros(weights.shape), torch.autograd.grad((expected * direction).sum(), weights)[0]
    for m, (member, flat) in enumerate(zip(members, weights.detach().numpy(), strict=True)):
        member.head.deviation[:], member.head.b_mean[:] = deviation[m].numpy(), b_mean[m, 0].numpy()
        assert (member.z(flat, features(function, x).numpy()) - expected[m]).abs().max() < 2e-5 * expected.abs().max()
        member.backward(flat, direction[m].numpy(), ours[m].numpy())
    with torch.no_grad():
        evaluated = replace(Networks.plain(weights.detach(), function), b_mean=b_mean).outputs(function, x)
        assert evaluated.fused and (evaluated.z(deviation) - expected).abs().max() < 2e-5 * expected.abs().max()
        gates = 0.5 + torch.rand(3, 1, 3, problem.q, generator=random)
        fused, plain = evaluated.gated(gates).linearised(deviation), outputs.gated(gates).linearised(deviation.double())
        torch.testing.assert_close(fused, plain, rtol=1e-4, atol=1e-3, check_dtype=False)
        torch.testing.assert_close(plain[0], outputs.gated(gates).z(deviation.double()))
    moved = (outputs.z(deviation + 1e-6 * direction.double()) - expected) / 1e-6
    np.testing.assert_allclose(
        moved.detach(), (outputs.linearised(deviation.double())[1] * direction[:, :, None]).sum(-1).detach(), atol=1e-3
    )
    function.weights(theirs).views["stretch"][1, 0, ramps] = 0
    for name, block in function.weights(theirs).views.items():
        members = [0, 2] if name in frozen else [0, 1, 2]  # switched off, they have a step size of 0
        tolerance = 1e-4 * (1 + block.abs().sum() / max(block.numel(), 1)).item()
        torch.testing.assert_close(
            function.weights(ours).views[name][members], block[members], rtol=1e-5, atol=tolerance
        )


@pytest.mark.parametrize("family", ["normal", "normal_mixture", "flexible", "bernoulli", "tweedie"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "offset": "o"}, {"constant": [-1]}, {"components": []}])
def test_the_closed_form_gradient_matches_autograd(family, options):
    options = options | {"constant": [resolve(family).parameters[index].name for index in options.get("constant", [])]}
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.lognormal(size=(45, 5)) * [100, 1, 1, 1, 30], columns=["y", "a", "b", "w", "o"])
    y = data.y > 100 if family == "bernoulli" else data.y.round(-2).clip(upper=200) + data.y * (data.y > 250)
    offset = data.o / 100 if family in ("bernoulli", "tweedie") else data.o
    check_closed_form(*planned("y ~ a + b", data.assign(y=y, o=offset), family=family, **options))


def test_the_closed_form_gradient_of_many_classes():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(45, 2)), columns=["a", "b"])
    check_closed_form(*planned("y ~ a + b", data.assign(y=list("pqrst") * 9)))


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "categorical"])
def test_the_gradient_of_every_family_with_groups_and_slopes(family):
    data = layered(45, [3, 5], 0, nested=False)
    data = data.assign(y=response_for(family, data.y.to_numpy() / 3), n=9)
    roles = {"group": ["g0", "g1"], "varying": ["x2"], "trials": "n" if FAMILIES[family].needs_trials else None}
    check_closed_form(*planned("y ~ x1", data, family=family, **roles), closed_form=FAMILIES[family] in SCORES)


@pytest.mark.parametrize(
    ("family", "formula", "roles", "closed_form"),
    [
        ("weibull", "time ~ x", {"event": "event"}, True),
        ("lognormal", "low ~ x", {"upper": "high"}, True),
        ("normal", "time ~ x", {"event": "event"}, True),
        ("flexible", "time ~ x", {"event": "event"}, True),
        ("weibull", "low ~ x", {"upper": "high"}, False),
    ],
)
def test_the_gradient_of_censored_rows(family, formula, roles, closed_form):
    check_closed_form(*planned(formula, lifetimes(45, 0), family=family, **roles), closed_form=closed_form)


def check_closed_form(plan, members, closed_form=True):
    """The loops' gradient is read from the momentum after one step."""
    random = np.random.default_rng(1)
    with mock.patch(
        "anchornet.training.methods.erm.plan.CLIP", 1e9
    ):  # which would hide an error in the gradient's length
        run, rows = Run(plan, members[:4], "cpu"), plan.source.sample
    stepper, moving = run.stepper, run.stepper.schedule.rates > 0
    with torch.no_grad():
        run.check(0)
        stepper.weights += torch.tensor(random.normal(0, 0.1, stepper.weights.shape)) * moving
    assert isinstance(stepper, FusedStepper) and bool(stepper.score) == closed_form
    plain = Stepper(stepper.weights.detach(), run.objective.loss, stepper.schedule)
    plain.step(0, rows)
    fed = stepper.feed(plan.source).sample
    assert list(stepper.run(0, 1, lambda _: fed)) == [1]
    torch.testing.assert_close(
        stepper.first * moving, plain.first * moving, rtol=1e-3, atol=1e-5 * plain.first.abs().max().clamp(min=1).item()
    )


def test_the_references_sums_match_torch():
    plan, members = planned("y ~ x1 + x2", layered(300, [4, 9], 0, nested=False), group=["g0", "g1"])
    weights = plan.start(members[:3])
    weights += 0.1 * torch.randn(weights.shape, generator=torch.Generator().manual_seed(0))
    networks = Networks.plain(weights, plan.function)
    networks.mean.normal_(generator=torch.Generator().manual_seed(1))
    networks.root.copy_(0.2 * torch.eye(2))

    def sums(own):
        return Pooling(plan.function, plan.cells, lambda batch: batch.weight, None, FINAL).sums(
            own, plan.source.chunks(128)
        )

    for fused, plain in zip(sums(networks), sums(networks.apply(torch.Tensor.double)), strict=True):
        torch.testing.assert_close(fused, plain, rtol=0, atol=1e-5 * float(plain.abs().max()))


def bowl(weights, *_):
    return (weights - 3).pow(4).sum()


START = torch.rand(1, 50, generator=torch.Generator().manual_seed(0))
COURSE = Schedule(steps=40, rates=torch.full_like(START, 0.05), decay=torch.full_like(START, 0.01), clip=3.0)
COURSE = replace(COURSE, thinning=torch.zeros_like(START))


def fused_adam(start, loss, schedule):
    return FusedAdam(start, loss, schedule, torch.ones(len(start), dtype=torch.bool))


def taken(stepper):
    for step in range(stepper.schedule.steps):
        stepper.step(step, None)
    return stepper


@pytest.mark.parametrize(("kind", "optimizer"), [(Stepper, "adam"), (fused_adam, "adam"), (Stepper, "sgd")])
def test_steps_match_torch_optim(kind, optimizer):
    weights, schedule = START.clone().requires_grad_(), replace(COURSE, optimizer=optimizer)
    if optimizer == "adam":
        theirs = torch.optim.AdamW([weights], betas=(descent.MOMENTUM, descent.SMOOTHING), weight_decay=0.01 / 0.05)
    else:  # our momentum is an average, and torch's a sum
        theirs, schedule = torch.optim.SGD([weights], momentum=descent.MOMENTUM), replace(schedule, decay=None)
    for step in range(1, 41):
        size = min(step / 3, 1) * (0.51 + 0.49 * np.cos(np.pi * step / 40))
        theirs.param_groups[0]["lr"] = 0.05 * size * (1 if optimizer == "adam" else 1 - descent.MOMENTUM)
        theirs.zero_grad()
        bowl(weights).backward()
        torch.nn.utils.clip_grad_norm_([weights], 3.0)
        theirs.step()
    moved = (weights - START).detach()
    assert moved.min() > 0.05
    # AdamW decays before its step and we after ours, which differs by the decay's share of the step.
    torch.testing.assert_close(taken(kind(START, bowl, schedule)).weights.detach() - START, moved, rtol=0.01, atol=0)


def test_both_steppers_average_and_count_failures_alike():
    start, rates, decay = torch.rand(3, 2, 50, generator=torch.Generator().manual_seed(0))
    schedule = replace(COURSE, rates=0.1 * rates, decay=0.01 * decay, thinning=0.02 * decay)
    plain, fused = (
        taken(kind(start, lambda w, *_: bowl(w) + w[0, 0] * torch.nan, schedule)) for kind in (Stepper, fused_adam)
    )
    assert (plain.average - start).max() > 1 and plain.failed == fused.failed == 40
    torch.testing.assert_close(fused.average, plain.average, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", [Stepper, fused_adam])
def test_muon_steps_along_torchs_and_leaves_the_other_weights_to_adam(kind):
    start, target = torch.randn(2, 1, 5 + 21 * 16 + 7, generator=torch.Generator().manual_seed(0))
    schedule = Schedule(steps=6, rates=0 * start + 0.05, decay=0 * start, thinning=0 * start)
    with_muon = replace(schedule, optimizer="muon", matrices=torch.tensor([[[5, 21, 16]]]))
    ours, adam = (
        taken(kind(start, lambda w, *_: (w - target).square().sum(), own)).weights for own in (with_muon, schedule)
    )
    matrix = start[0, 5:-7].view(21, 16).clone().requires_grad_()
    theirs = torch.optim.Muon([matrix], weight_decay=0, momentum=descent.MOMENTUM, ns_steps=descent.ITERATIONS)
    for size in -schedule.factors()[:, 1]:
        before, matrix.grad = matrix.detach().clone(), 2 * (matrix.detach() - target[0, 5:-7].view(21, 16))
        theirs.step()
        matrix.data = before + (matrix - before) * (
            0.05 * size * descent.MUON_STEP / (matrix - before).square().mean().sqrt()
        )
    # torch's iterations are in bfloat16.
    torch.testing.assert_close(ours[0, 5:-7], matrix.flatten(), rtol=0, atol=0.01)
    assert (ours - adam)[0, 5:-7].abs().max() > 0.1
    torch.testing.assert_close(ours[0, [0, 4, -7, -1]], adam[0, [0, 4, -7, -1]])


@pytest.mark.parametrize("kind", [Stepper, fused_adam])
def test_thinning_leaves_at_zero_a_weight_whose_pull_is_mostly_noise(kind):
    """Each step's gradient is a signal plus noise of sd 1, and the threshold is half of that."""
    signal, start = torch.tensor([[0.1, 2.0]]), torch.zeros(1, 2)
    schedule = Schedule(steps=400, rates=start + 0.01, decay=start, thinning=start + 0.005)
    found = taken(kind(start, lambda w, _, random: -(w * (signal + torch.randn(2, generator=random))).sum(), schedule))
    assert found.weights[0, 0] == 0 and found.weights[0, 1] > 0.5
