"""Which theory describes the fit: the spectrum of its tangent kernel, and how far training moved it."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet import kernels
from anchornet.auditing.finding import Finding, Picture, skipped
from anchornet.auditing.subject import Subject
from anchornet.data.batches import MemorySource
from anchornet.methods import ERM
from anchornet.methods.bayes import Prior
from anchornet.methods.ensemble import Ensemble
from anchornet.methods.model import Model, Weights
from anchornet.plots import structure
from anchornet.runtime import generator

SPECTRUM_ROWS, FEATURE_ROWS = 500, 200
LEADING = 10
UNITS = 2**14  # hidden units, over all networks, in a feature kernel
LAZY = 0.2  # the relative change of the feature kernel

THEORY = {
    "infinite width, Bayesian": "The prior is exactly a Gaussian process with the NNGP kernel.",
    "infinite width, gradient descent": (
        "Training is kernel regression with the NTK. With more rows it tends to the truth's projection on the "
        "kernel's function space."
    ),
    "mean field": "Features move, and no result says that the fit tends to the truth.",
    "fixed size": (
        "Training tends to a stationary point, which need be neither the best in its class nor the truth. "
        "The two gaps measure how much that matters here."
    ),
    "fixed size, Bayesian": "The posterior is that of a finite network, and neither infinite-width limit describes it.",
}


def described(subject: Subject) -> str:
    """Which network the spectrum and the width certificate are about."""
    net, posterior = subject.network, subject.fit._fitted.posterior
    assert net is not None
    text = f"the plain {net.phi.name} network of widths {list(net.widths)} on the scaled inputs"
    if not isinstance(posterior, Ensemble):
        return f"{text}, without any input scales that the fit learnt for that network's infinitely wide limit"
    return text + ", without the input scales, sines and linear path that the fit adds" * posterior.model.extras


def spectrum(subject: Subject) -> Finding:
    net, rows = subject.network, MemorySource(subject.rows).subset(SPECTRUM_ROWS, subject.seed)
    if net is None:
        return skipped(f"The {subject.name} has no network.")
    assert rows.y is not None
    x, finite = rows.x.double(), isinstance(subject.fit._fitted.posterior, Ensemble)
    kernel = kernels.empirical_ntk(net, x, seed=subject.seed) if finite else kernels.ntk(net, x)
    y = rows.y / (1 if rows.trials is None else rows.trials.clamp_min(1))
    target = torch.nn.functional.one_hot(y.long()).double() if subject.fit.classes else y[:, None]
    values, explained = decompose(kernel, target)
    if len(values) < 3:
        return skipped("The kernel has fewer than three directions on these rows.")
    fitted = max(3, min(len(values), len(rows) // 4))
    decay = -np.polyfit(np.log(np.arange(1, fitted + 1)), np.log(values[:fitted]), 1)[0]
    dimension, leading = float((values / (values + 1 / len(rows))).sum()), min(LEADING, len(values))
    share = explained[leading - 1]
    text = (
        f"At initialisation the NTK's eigenvalues on {len(rows)} rows fall as rank to the power -{decay:.2f}, and its "
        f"effective dimension is {dimension:.0f}. The first {leading} directions hold {share:.0%} of the response's "
        f"variance, where noise would put {leading / (len(rows) - 1):.0%}. This is about {described(subject)}."
    )
    found = {"rows": len(rows), "decay": decay, "effective_dimension": dimension, "leading": leading}
    caption = f"Gradient descent learns the first directions soonest. This is about {described(subject)}."
    picture = Picture("Spectrum of the NTK", caption, partial(structure.spectrum, values, explained))
    return Finding("reported", text, {**found, "leading_share": share}, {}, {"spectrum": picture})


def decompose(kernel: Tensor, target: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The centred kernel's eigenvalues as shares of its trace, and the target's variance in directions up to each."""
    centred, target = kernel - kernel.mean(0), target - target.mean(0)
    values, vectors = (item.flip(-1) for item in torch.linalg.eigh(centred - centred.mean(1, keepdim=True)))
    kept = values > 1e-10 * kernel.trace()
    explained = (vectors[:, kept].T @ target).square().sum(1).cumsum(0) / target.square().sum()
    return (values[kept] / values[kept].sum()).numpy(), explained.numpy()


def regime(subject: Subject) -> Finding:
    net, method = subject.network, subject.fit.method
    if net is None or not net.depth:
        return skipped(f"The {subject.name} has no hidden layers.")
    values: dict[str, Any] = {"lazy": True}
    if method in ("nngp", "ntk"):
        row = "infinite width, Bayesian" if method == "nngp" else "infinite width, gradient descent"
        text = "The kernel is fixed, so the fit is lazy by construction."
        assumptions = {"The width is infinite": "holds", "The truth is smooth enough for the kernel": "not checked"}
    else:
        kernel, alignment, weights = _movement(subject)
        if not np.isfinite(kernel):
            return skipped("The hidden layers give every row the same features.")
        row = "fixed size" if method == "erm" else "fixed size, Bayesian"
        row, lazy = "mean field" if net.parametrization == "mean_field" else row, kernel <= LAZY
        values = {"lazy": lazy, "kernel_change": kernel, "kernel_alignment": alignment, "weight_change": weights}
        text = (
            f"The fit {'is lazy' if lazy else 'learns features'}: the kernel of its last hidden layer differs from "
            f"{'its start' if method == 'erm' else 'that of the prior'} by {kernel:.0%} (alignment {alignment:.2f}), "
            f"and its hidden weights moved by {weights:.0%} of their size."
        )
        assumptions = {
            "The kernel stays fixed, as the infinite-width results need": "holds" if lazy else "does not hold",
            "Training ran until it converged": "not checked",
        }
    assumptions["The rows are independent draws"] = "not checked"
    table = pd.DataFrame(assumptions.items(), columns=["assumption", "state"])
    text += f' The theory that applies is "{row}". {THEORY[row]}'
    return Finding("reported", text, {"theory": row, **values}, {"assumptions": table})


class _Watched(Weights):
    """Remembers the input of each layer."""

    def __init__(self, model: Model, flat: Tensor) -> None:
        super().__init__(model.blocks, flat)
        self.inputs: dict[str, Tensor] = {}

    def linear(self, name: str, h: Tensor) -> Tensor:
        self.inputs[name] = h
        return super().linear(name, h)


def feature_kernel(model: Model, flat: Tensor, x: Tensor) -> Tensor:
    """The centred Gram matrix of the last hidden layer, summed over networks.

    It is the output layer's part of the tangent kernel. That layer starts at zero, which silences the layers below.
    """
    weights = _Watched(model, flat.double())
    model.parts(weights, x)
    features = weights.inputs[f"layer{model.network.depth}"].transpose(0, 1).flatten(1)
    features = features - features.mean(0)
    return features @ features.T


def _movement(subject: Subject) -> tuple[float, float, float]:
    """The relative change and the alignment of the feature kernel, then the relative change of the hidden weights."""
    fitted, source = subject.local._fitted, subject.prepared.source
    posterior, method, seed = fitted.posterior, fitted.recipe.method, fitted.recipe.seed
    assert isinstance(posterior, Ensemble)
    model, final = posterior.model, posterior.tensors["weights"]
    count = max(1, UNITS // max(model.network.widths))
    if isinstance(method, ERM):
        plan, final = method.plan(fitted.problem, source, seed), final[:count]
        before = start = torch.stack([plan.start(index) for index in range(len(final))])
        after = final
    else:
        # A draw forgets where it started even without data, so the posterior's kernel is set against the prior's.
        after, final = final[:: -(-len(final) // count)], final[:1]
        before = torch.randn(after.shape, generator=generator(subject.seed, 21)) * model.scales
        start = Prior(fitted.problem, model.network).start(seed, 0)[None, : model.size] * model.scales
    x = source.subset(FEATURE_ROWS, subject.seed).x
    first, last = feature_kernel(model, before, x), feature_kernel(model, after, x)
    hidden = model.per_weight({f"layer{index}": 1.0 for index in range(model.network.depth)})
    kernel = float((last - first).norm() / first.norm()), float((first * last).sum() / (first.norm() * last.norm()))
    return *kernel, float(((final - start) * hidden).norm() / (start * hidden).norm())
