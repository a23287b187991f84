"""The certificate and its command, as users meet them."""

import argparse
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from fit_cases import allow

import anchornet as an
from anchornet.cli import network, width

SQUARE = an.Network(width=100, depth=1, activation=an.Polynomial([0, 0, 1]))
X = np.random.default_rng(0).normal(size=(12, 5))


@pytest.mark.parametrize(
    ("net", "where", "missing"),
    [
        (SQUARE, X, set()),
        (SQUARE, an.Ball([1, 0], 0.5), set()),
        (an.Network(width=(16, 8)), X, {"published", "lower"}),
        (replace(SQUARE, depth=2), X, {"published", "lower"}),
        (replace(SQUARE, activation="relu", width=8), an.Box([0, 0], 1), {"published", "bound", "estimate"}),
        (an.Network(width=8), an.Box(0, 1), {"published", "bound", "estimate", "lower"}),
        (replace(SQUARE, activation=torch.sin), X, {"published", "bound", "lower"}),
        (replace(SQUARE, width=10**15), an.Box([0] * 60, 1), {"published", "coupling"}),
    ],
)
def test_each_figure_has_a_value_or_a_reason(net, where, missing):
    c = an.certify_width(net, where)
    record = c.to_dict()
    assert json.loads(json.dumps(record, allow_nan=False)) == record
    assert set(c.reasons) == missing
    for name in ("published", "bound", "estimate", "coupling", "lower"):
        assert (record[name] is None) == (name in missing) == (name not in record["status"])
    text = " ".join(str(c).split())
    assert "prior" in text and all(reason in text for reason in c.reasons.values())


def test_plot_passes_through_the_figures():
    c = an.certify_width(replace(SQUARE, activation="gelu", width=1000), X)
    lines = {line.get_label(): dict(zip(*line.get_data(), strict=True)) for line in c.plot().axes[0].lines}
    labels = ("published upper bound", "best upper bound", "sampled upper bound", "simulated coupling")
    assert [lines[label][1000] for label in labels] == [c.published, c.bound, c.estimate, c.coupling]
    assert 0.5 * c.lower < lines["lower bound"][1000] <= c.lower


@pytest.mark.parametrize(("net", "by"), [(SQUARE, "bound"), (SQUARE, "published"), (an.Network(), "estimate")])
def test_required_width_is_the_least_that_suffices(net, by):
    needed = an.certify_width(net, X).required_width(0.05, by=by)
    at, below = (getattr(an.certify_width(replace(net, width=m), X), by) for m in (needed, needed - 1))
    assert at <= 0.05 < below


def test_required_width_can_be_out_of_reach():
    assert an.certify_width(an.Network(), X).required_width(1e-14) is None
    assert an.certify_width(an.Network(), an.Box(0, 1)).required_width(1.0) is None


def test_only_sampled_figures_depend_on_the_seed():
    first, again, other = (an.certify_width(an.Network(width=9), X, seed=seed) for seed in (0, 0, 1))
    assert [first.coupling, first.estimate] == [again.estimate, again.coupling][::-1]  # in either order of use
    assert first.bound == other.bound and first.estimate != other.estimate and first.coupling != other.coupling


def test_output_bias_lowers_only_the_lower_bound():
    plain, biased = (an.certify_width(replace(SQUARE, output_bias_var=v), X) for v in (0, 4))
    assert (plain.bound, plain.published, plain.coupling) == (biased.bound, biased.published, biased.coupling)
    assert biased.lower < plain.lower


def test_a_ball_is_tighter_than_its_box_and_needs_no_matrix():
    ball, box = (an.certify_width(SQUARE, region) for region in (an.Ball([0] * 1000, 1), an.Box([-1] * 1000, 1)))
    assert ball.result == box.result == "any-set bound"
    assert ball.bound / box.bound == pytest.approx(0.101 / 1.1)


def test_custom_activation_with_its_constants():
    net = an.Network(width=10**4, activation=lambda z: torch.tanh(z))
    assert "lipschitz=" in an.certify_width(net, X).reasons["estimate"]
    promised = an.certify_width(net, X, growth=(1, 0), lipschitz=1)
    assert 1 <= promised.bound / an.certify_width(replace(net, activation="tanh"), X).bound < 1.01


def test_a_kink_costs_accuracy_and_not_validity():
    net = an.Network(width=10**4, depth=1, activation="relu")
    custom = an.certify_width(replace(net, activation=lambda z: z.clamp(min=0)), X, growth=(1, 1), lipschitz=1)
    assert 1 <= custom.bound / an.certify_width(net, X).bound < 1.05


@pytest.mark.parametrize("where", [X, an.Box(-1, 1)])
@pytest.mark.parametrize(
    "change", [{"output_weight_var": 0}, {"activation": an.Polynomial([0])}, {"weight_var": 0, "bias_var": 0}]
)
def test_a_network_that_is_zero(change, where):
    c = an.certify_width(replace(SQUARE, **{"width": 3, **change}), where)
    assert (c.published, c.bound, c.estimate, c.coupling, c.lower, c.required_width(1e-9)) == (0, 0, 0, 0, 0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: an.certify_width("gelu", X), "an.Network"),
        (lambda: an.certify_width(an.Network(parametrization="mean_field"), X), "mean_field"),
        (lambda: an.certify_width(an.Network(depth=0), X), "depth 0"),
        (lambda: an.certify_width(SQUARE, np.zeros((0, 2))), "at least one row"),
        (lambda: an.certify_width(SQUARE, [[1.0], [np.nan]]), "row 2"),
        (lambda: an.certify_width(SQUARE, np.zeros(4001)), "up to 4,000 points"),
        (lambda: an.certify_width(an.Network(depth=1000), np.zeros(500)), "up to 178 points"),
        (lambda: an.certify_width(SQUARE, X * 1e9), "Scale the inputs down"),
        (lambda: an.certify_width(replace(SQUARE, bias_var=0), X * 1e-20), "Rescale"),
        (lambda: an.certify_width(SQUARE, X, lipschitz=1), "custom activations"),
        (lambda: an.certify_width(an.Network(activation=torch.sin), X, growth=1), "a pair"),
        (lambda: an.certify_width(an.Network(), an.Box(0, 1), alpha=4), "go together"),
        (lambda: an.certify_width(SQUARE, X).required_width(0), "tolerance"),
        (lambda: an.certify_width(SQUARE, X).required_width(1, by="lower"), "no figure"),
        (lambda: an.certify_width(SQUARE, X).effective_rank(3), "needs a box"),
        (lambda: an.certify_width(SQUARE, an.Box([0] * 9, 1)).effective_rank(3), "exceeds the limit"),
        (lambda: an.Box([0, 1], [1, 1]), "input 2"),
        (lambda: an.Box([0, 0], [1, 1, 1]), "upper has 3"),
        (lambda: an.Box(0, np.inf), "finite"),
        (lambda: an.Ball([0], -1), "radius"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(an.InputError, match=message):
        call()


def command(text):
    parser = argparse.ArgumentParser()
    width.configure(parser)
    width.run(parser.parse_args(text.split()))


@pytest.mark.parametrize(
    ("flags", "where"),
    [
        ("--box -1,1 -.5,2", an.Box([-1, -0.5], [1, 2])),
        ("--box -1,1 --inputs 2", an.Box([-1, -1], 1)),
        ("--ball 2 --center -1,0", an.Ball([-1, 0], 2)),
        ("--points x.csv", [[1, 2], [0.5, -1]]),
    ],
)
def test_command_gives_the_library_figures(flags, where, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.csv").write_text("a,b\n1,2\n0.5,-1\n")
    command(f"--activation -1,0,1 --width 4 --bias-var 1 --tolerance 0.1 --json {flags}")
    record = json.loads(capsys.readouterr().out)
    c = an.certify_width(an.Network(width=4, depth=1, activation=an.Polynomial([-1, 0, 1]), bias_var=1), where)
    assert (record["bound"], record["required_width"]["bound"]) == (c.bound, c.required_width(0.1))


def test_command_prints_the_width_needed(capsys):
    command("--activation 0,0,1 --width 4 --box 0,1 --tolerance 0.01")
    assert f"{an.certify_width(SQUARE, an.Box(0, 1)).required_width(0.01):,}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--box 1", "LOW,HIGH"),
        ("--box 0,1 0,1 --inputs 3", "2 inputs are listed"),
        ("--box 0,1 --center 1", "goes with --ball"),
        ("--box 0,1 --width 2.5", "whole number"),
        ("--box 0,1 --activation 1,x", "numbers separated by commas"),
        ("--box 0,1 --activation rlu", "Did you mean 'relu'"),
        ("--points x.csv", "column 'b'"),
    ],
)
def test_command_refusals(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.csv").write_text("a,b\n1,left\n2,right\n")
    with pytest.raises(an.InputError, match=message):
        command(flags)


def test_network_flags():
    parser = argparse.ArgumentParser()
    network.add_network_arguments(parser)
    assert network.network_from(parser.parse_args([])) is None
    assert network.network_from(parser.parse_args(["--width", "8,1e3"])) == an.Network(width=(8, 1000))


def spike(z):
    return torch.relu(1 - (z - 0.7).abs() / 0.005)


def test_a_spike_between_the_nodes_does_not_escape_the_bound():
    net, random = an.Network(width=16, depth=1, activation=spike, bias_var=0), np.random.default_rng(0)
    variances = spike(torch.tensor(random.normal(size=(400_000, 16)))).square().mean(1).numpy()
    outputs, limit = (np.sort(np.sqrt(own) * random.normal(size=400_000)) for own in (variances, variances.mean()))
    distance = np.sqrt(np.mean((outputs - limit) ** 2))
    found = an.certify_width(net, [[1.0]], growth=(1, 0), lipschitz=200)
    assert 0.03 < distance < found.bound < 3 * distance
    assert found.size == pytest.approx(np.sqrt(variances.mean()), rel=0.02)
    assert [name for name, status in found.to_dict()["status"].items() if status == "proved"] in (
        ["bound"],
        ["bound", "estimate"],
    )


@allow("kink")
def test_a_spike_that_every_node_misses_is_not_estimated_as_nothing():
    net = an.Network(width=100, depth=1, activation=lambda z: (1 - 1e4 * z.abs()).relu(), weight_var=1.0, bias_var=0.0)
    found = an.certify_width(net, [[1.0]], growth=(1, 0), lipschitz=1e4)
    assert found.estimate >= found.lower > 0


@pytest.mark.parametrize(
    ("activation", "depth", "point", "promise", "cause"),
    [
        (lambda z: 1e-170 * z, 1, 1.0, {"growth": (1e-170, 1), "lipschitz": 1e-170}, "Rescale"),
        ("relu", 1, 1e-170, {}, "Rescale"),
        (lambda z: 2e6 + z.sin(), 1, 0.1, {"growth": (3e6, 0), "lipschitz": 0}, "slope is 1"),
        (lambda z: z + (z.abs() - 13).relu() ** 2, 3, 0.1, {"growth": (1, 2), "lipschitz": 1}, "is false"),
        (lambda z: z.softmax(-1), 1, 0.1, {"growth": (1, 0), "lipschitz": 1}, "each entry alone"),
    ],
)
@allow("kink")
def test_what_could_make_a_bound_false_is_refused(activation, depth, point, promise, cause):
    with pytest.raises(an.InputError, match=cause):
        net = an.Network(width=4, depth=depth, activation=activation, weight_var=100.0, bias_var=0.0)
        assert an.certify_width(net, [[point]], **promise).bound is None


@allow("kink")
def test_growth_alone_proves_nothing():
    found = an.certify_width(an.Network(width=16, depth=1, activation=spike), [[1.0]], growth=(1, 0))
    assert "lipschitz=" in found.reasons["bound"] and "proved" not in found.to_dict()["status"].values()


@pytest.mark.parametrize(
    ("promise", "cause"),
    [({"growth": (1, 0), "lipschitz": 0}, "slope is 5"), ({"growth": (0.5, 0)}, "growth=.* is false")],
)
@pytest.mark.parametrize("where", [X, an.Box(-1, 1)])
def test_a_false_promise_is_refused(promise, cause, where):
    with pytest.raises(an.InputError, match=cause):
        an.certify_width(an.Network(activation=lambda z: torch.tanh(5 * z)), where, **promise)


@pytest.mark.parametrize(("activation", "promise"), [("tanh", {}), (torch.sin, {"growth": (1, 0), "lipschitz": 1})])
def test_no_alpha_holds_for_a_smooth_activation(activation, promise):
    net = an.Network(depth=1, activation=activation, bias_var=1)
    assert "o alpha holds" in an.certify_width(net, an.Box(-1, 1), alpha=20, nu=1e-3, **promise).reasons["published"]
