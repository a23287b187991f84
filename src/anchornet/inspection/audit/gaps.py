"""What other fits of the same rows achieve: other seeds, infinitely wide networks, and fewer components."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd

from anchornet.features.rows import Rows
from anchornet.inspection.audit.finding import Finding, skipped
from anchornet.inspection.audit.subject import FOLDS, SEEDS, Subject
from anchornet.inspection.comparison import Comparison
from anchornet.inspection.comparison.refits import cross_validate
from anchornet.model import metrics, scoring
from anchornet.model.model import Model
from anchornet.model.scoring import Scores
from anchornet.spec.spec import COMPONENTS
from anchornet.training.folds.folds import Folds
from anchornet.training.methods import NNGP, NTK

SCORED_ROWS = 2_000
KERNEL_ROWS = 400  # to train on: a kernel fit costs the cube of this
SUBSET_FOLDS = 5


def optimisation(subject: Subject) -> Finding:
    if not subject.spec.method.random:
        return skipped(f"The {subject.fit.method} method is deterministic, so every restart is the same.")
    rows = subject.prepared.source.subset(SCORED_ROWS, subject.seed)
    scores = (_nll(own, rows, 0)["nll"] for own in subject.restarts)
    losses = np.array([np.average(values, weights=rows.weight.numpy()) for values in scores])
    table = pd.DataFrame({"restart": range(1, SEEDS + 1), "training_nll": losses, "gap": losses - losses.min()})
    text = (
        f"Training NLL lies up to {table['gap'].max():.3f} nats a row above that of the best of {SEEDS} restarts. "
        "An optimum that no restart found would not show here."
    )
    if subject.spec.method.stops_early:
        text += " Stopping early is part of the gap, by design."
    return Finding("reported", text, {"largest": table["gap"].max()}, {"restarts": table})


def architecture(subject: Subject) -> Finding:
    net, method = subject.network, subject.fit.method
    if net is None:
        return skipped(f"The {subject.name} has no network.")
    if subject.spec.time:
        return skipped("This step holds rows out at random, which says nothing of a fit with time=.")
    given = subject.spec.network if net.depth and net.parametrization == "ntk" else None
    limits = {item.name: replace(subject.spec, method=item, network=given) for item in (NNGP(), NTK())}
    order = np.lexsort([np.random.default_rng(subject.seed).random(len(subject.frame)), subject.folds(FOLDS).fold])
    training = min(KERNEL_ROWS, len(order) * 7 // 10)
    rank = order.argsort()
    used = rank < training + SCORED_ROWS
    if (units := subject.clusters) is not None:  # the cut may fall inside a fold, and so inside its groups
        used &= (rank < training) | ~np.isin(units, units[rank < training])
    records, fold = subject.records.only(used), np.where(rank[used] < training, -1, 0)
    scores = cross_validate(limits | {method: subject.spec}, records, Folds(fold), subject.seed, subject.runtime, _nll)
    found = {name: metrics.mean(own["nll"], records.weight[fold == 0]) for name, own in scores.items()}
    gaps = {name: found[method].minus(own) for name, own in found.items()}
    lines = [(name, found[name].value, gap.value, gap.error()) for name, gap in gaps.items()]
    parts = [f"{gap:+.3f} ± {error:.3f} for {name}" for name, _, gap, error in lines if name != method]
    text = (
        f"This method's held-out NLL minus that of an infinitely wide network is {' and '.join(parts)}; below zero "
        f"favours this method. All were refitted to the same {training} rows and scored on {len(records) - training:,}."
    )
    if given is None and method not in limits:
        text += " The limits use their default kernels, not this network's."
    table = pd.DataFrame(lines, columns=["method", "nll", "gap", "se"])
    return Finding("reported", text, {"training_rows": training}, {"fits": table})


def subsets(subject: Subject) -> Finding:
    if subject.spec.group is None:
        return skipped("Without groups the model has only its additive component.")
    choices = [chosen for size in range(4) for chosen in itertools.combinations(COMPONENTS, size)]
    specs = {" + ".join(chosen) or "reference only": replace(subject.spec, components=chosen) for chosen in choices}
    scores = subject.cross_validate(specs, SUBSET_FOLDS, _nll)
    table = Comparison.of(scores, subject.scored_weight, "", subject.clusters).table
    enough = next(name for name in specs if not table["nll_diff"][name] > 2 * table["nll_se"][name])
    text = (
        f"In {SUBSET_FOLDS}-fold cross-validation the best subset is {table.index[0]!r}, and the smallest within two "
        f"standard errors of it is {enough!r}."
    )
    table = table.rename_axis("components").reset_index()
    return Finding("reported", text, {"best": table["components"][0], "smallest": enough}, {"scores": table})


def _nll(model: Model, rows: Rows, seed: int) -> Scores:
    return scoring.likelihoods(model.predictive(rows), rows)
