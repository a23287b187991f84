"""Which theory describes the fit: the spectrum of its tangent kernel, and how far training moved it."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet import kernels
from anchornet.features.sources import MemorySource
from anchornet.inspection.audit.finding import Finding, Picture, skipped
from anchornet.inspection.audit.subject import Subject
from anchornet.inspection.fit import model_of
from anchornet.inspection.plots import structure
from anchornet.training.methods import method_of

SPECTRUM_ROWS = 500
LEADING = 10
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
    assert subject.plain is not None
    net, additions = subject.plain.network, subject.plain.additions
    text = f"the plain {net.phi.name} network of widths {list(net.widths)} on the scaled inputs"
    return f"{text}, without {additions}" if additions else text


def spectrum(subject: Subject) -> Finding:
    plain, rows = subject.plain, MemorySource(subject.rows).subset(SPECTRUM_ROWS, subject.seed)
    if plain is None:
        return skipped(f"The {subject.name} has no network.")
    assert rows.y is not None
    net, x = plain.network, rows.x.double()
    kernel = kernels.empirical_ntk(net, x, seed=subject.seed) if plain.finite else kernels.ntk(net, x)
    y = rows.y / (1 if rows.trials is None else rows.trials.clamp_min(1))
    target = torch.nn.functional.one_hot(y.long()).double() if subject.fit.classes else y[:, None]
    values, explained = decompose(kernel, target)
    if len(values) < 3:
        return skipped("The kernel has fewer than three directions on these rows.")
    model = max(3, min(len(values), len(rows) // 4))
    decay = -np.polyfit(np.log(np.arange(1, model + 1)), np.log(values[:model]), 1)[0]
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
    plain, method = subject.plain, subject.spec.method
    if plain is None or not plain.network.depth:
        return skipped(f"The {subject.name} has no hidden layers.")
    if method.theory not in THEORY:
        return skipped(f"The {method.name} method names no theory that applies to it.")
    row = "mean field" if plain.finite and plain.network.parametrization == "mean_field" else method.theory
    moved = method_of(subject.spec).movement(
        model_of(subject.local).predictor, subject.prepared.source, subject.spec.seed
    )
    values: dict[str, Any] = {"lazy": True}
    if moved is None:
        text = "The kernel is fixed, so the fit is lazy by construction."
        assumptions = {"The width is infinite": "holds", "The truth is smooth enough for the kernel": "not checked"}
    elif not np.isfinite(moved.kernel_change):
        return skipped("The hidden layers give every row the same features.")
    else:
        lazy = moved.kernel_change <= LAZY
        values = {"lazy": lazy, **{name: value for name, value in moved._asdict().items() if name != "against"}}
        text = (
            f"The fit {'is lazy' if lazy else 'learns features'}: the kernel of its last hidden layer differs from "
            f"{moved.against} by {moved.kernel_change:.0%} (alignment {moved.kernel_alignment:.2f}), and its hidden "
            f"weights moved by {moved.weight_change:.0%} of their size."
        )
        assumptions = {
            "The kernel stays fixed, as the infinite-width results need": "holds" if lazy else "does not hold",
            "Training ran until it converged": "not checked",
        }
    assumptions["The rows are independent draws"] = "not checked"
    table = pd.DataFrame(assumptions.items(), columns=["assumption", "state"])
    text += f' The theory that applies is "{row}". {THEORY[row]}'
    return Finding("reported", text, {"theory": row, **values}, {"assumptions": table})
