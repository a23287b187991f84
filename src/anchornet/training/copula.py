"""Learning a copula from the margins' normal scores: one set of correlations, and then how they vary by row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads its parts only when they are used
import torch
from scipy import special
from torch import Tensor

from anchornet.errors import InputError
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.joint.copula import STEEPEST, Copula, Scores, Variation, correlations, log_density
from anchornet.model.joint.inputs import inputs_of
from anchornet.model.joint.predictive import ranks_of, seen_in
from anchornet.model.model import Model
from anchornet.runtime import Stream, generator
from anchornet.spec.terms import columns_of
from anchornet.threads import single_thread
from anchornet.training.stages.training import Training

FEWEST_ROWS, ROWS = 5, 10_000  # that it is learnt from. The most put a correlation within 0.01
POINTS = 8  # of the integral over several ranges, while learning
STRAYS = (0.001, 0.003, 0.01, 0.03, 0.1)  # that are tried
MEMBERS, WIDTH = 5, 16  # networks, each of which holds out a fold; and their hidden units
STEPS, BATCH, CHECK_EVERY, PATIENCE = 600, 512, 15, 6  # the last counts checks
RATE, DECAY = 0.01, 0.3
SPARSITY = 0.5  # standard errors by which the rows must pull on an input, to keep its weights off zero
CLEAR = 2.0  # standard errors of held-out likelihood that keep the networks
GATES = (0.4, 0.6, 0.8, 1.0, 1.2, 1.4)


class Margin(NamedTuple):
    model: Model
    held: list[tuple[Model, np.ndarray]]  # parts of it, with the rows of the table that each never saw

    @classmethod
    def of(cls, model: Model, training: Training, positions: np.ndarray) -> "Margin":
        """`positions` are those of its own table's rows. A drift has seen every row, and validation rows are others."""
        if model.encoder.clock or training.prepared.validation is not None:
            return cls(model, [])
        each = (positions[training.prepared.positions[fold.rows.row.numpy()]] for fold in training.folds)
        return cls(model, list(zip(training.models(model), each, strict=True)))


class Sample(NamedTuple):
    inputs: Tensor
    scores: Scores
    weight: Tensor
    fold: Tensor


@dataclass(frozen=True)
class Dependence:
    """Each pair's correlation over the training rows: its mean, and its 5th and 95th centiles."""

    rows: int
    mean: list[float]
    low: list[float]
    high: list[float]


def learn(margins: Sequence[Margin], table: pd.DataFrame, seed: int) -> tuple[Copula, Dependence]:
    with single_thread(), torch.inference_mode(False), torch.no_grad():
        sample, orders = _sample(margins, table)
        angles = _constant(sample, STRAYS[1])
        variation, held = _varying(sample, angles, STRAYS[1], seed)
        stray = max(
            STRAYS, key=lambda own: float(sample.weight @ log_density(angles + held, sample.scores, own, POINTS))
        )
        found = Copula(angles, variation, stray, orders)
        each = (1 - stray) * correlations(found.at(sample.inputs))[:, *np.tril_indices(len(margins), -1)].numpy()
    figures = np.vstack([each.mean(0), np.quantile(each, [0.05, 0.95], axis=0)]).round(3)
    return found, Dependence(len(each), *figures.tolist())


def _sample(margins: Sequence[Margin], table: pd.DataFrame) -> tuple[Sample, list[list[int]]]:
    """Rows with two responses or more, in an order that their values decide. Copies share a fold."""
    models = [own.model for own in margins]
    frames = [own.encoder.read(table) for own in models]
    weights = np.array([own.encoder.outcome.usable_weight(frame) for own, frame in zip(models, frames, strict=True)])
    columns = columns_of(
        [term for own in models for term in (*own.encoder.outcome.terms, *own.encoder.terms.covariates)]
    )
    names = pd.util.hash_pandas_object(table[columns], index=False).to_numpy()
    used = np.flatnonzero((weights > 0).sum(0) > 1)
    if len(used) < FEWEST_ROWS:
        raise InputError(
            f"Only {len(used)} rows have two of the responses, and {FEWEST_ROWS} must. Fit each by itself."
        )
    used = used[names[used].argsort(kind="stable")[:ROWS]]
    frames = [own.iloc[used] for own in frames]
    rows = [model.encoder.encode(frame).rows for model, frame in zip(models, frames, strict=True)]
    whole = [model.quick.predictive(own) for model, own in zip(models, rows, strict=True)]
    seen = [seen_in(model.encoder.outcome, frame) for model, frame in zip(models, frames, strict=True)]
    orders = _orders(whole, seen)
    ranks, fresh = [], np.zeros((len(used), len(models)), dtype=bool)
    for at, margin in enumerate(margins):
        ranks.append(ranks_of(whole[at], seen[at], orders[at]))
        for model, unseen in margin.held:
            fresh[:, at] |= (own := np.isin(used, unseen))
            part = seen_in(model.encoder.outcome, frames[at][own])
            ranks[at][0][own], ranks[at][1][own] = ranks_of(model.predictive(rows[at][own]), part, orders[at])
    scores = _standardised(Scores.of(ranks), torch.from_numpy(fresh))
    weight, fold = torch.from_numpy(weights.max(0)[used]), torch.from_numpy((names[used] % MEMBERS).astype(np.int64))
    return Sample(inputs_of(models, whole, rows[0]), scores, weight, fold), orders


def _middles(scores: Scores) -> Tensor:
    return torch.special.ndtri((torch.special.ndtr(scores.low) + torch.special.ndtr(scores.high)) / 2).clamp(-8, 8)


def _orders(margins: list[Predictive], seen: list) -> list[list[int]]:
    """Labels have no order, so they take the one along which the other responses differ most."""
    middles = (
        _middles(Scores.of([ranks_of(*own, []) for own in zip(margins, seen, strict=True)])).nan_to_num(0.0).numpy()
    )
    orders: list[list[int]] = []
    for at, (margin, own) in enumerate(zip(margins, seen, strict=True)):
        if margin.family.kind != "label" or len(margin.classes or ()) < 3:
            orders.append([])
            continue
        chances, known = margin.probabilities().to_numpy(), ~np.isnan(own.y)
        surprises = ((own.y[:, None] == np.arange(chances.shape[1])) - chances)[known]
        roots = np.sqrt(chances[known].sum(0) + 1)
        leading = np.linalg.svd(surprises.T @ np.delete(middles[known], at, 1) / roots[:, None]).U[:, 0] / roots
        orders.append(np.argsort(leading * np.sign(leading[np.abs(leading).argmax()]), kind="stable").tolist())
    return orders


def _standardised(scores: Scores, fresh: Tensor) -> Scores:
    """A fit's own training rows lie too close to it, so their points get the spread that new rows have."""
    trained = ~fresh & ~scores.ranged & ~scores.low.isnan()
    sds = ((scores.low.where(trained, 0.0).square().sum(0) + 1) / (trained.sum(0) + 1)).sqrt().clamp(0.2, 1.0)
    return Scores(*(torch.where(trained, own / sds, own) for own in scores))


def _slopes(angles: Tensor, sample: Sample, stray: float) -> tuple[float, Tensor]:
    """The log likelihood, and each row's gradient."""
    with torch.enable_grad():
        each = angles.expand(len(sample.weight), -1).clone().requires_grad_()
        total = sample.weight @ log_density(each, sample.scores, stray, POINTS)
        return float(total.detach()), torch.autograd.grad(total, each)[0]


def _constant(sample: Sample, stray: float) -> Tensor:
    """The likeliest angles, shrunk by how many of them the rows tell from zero."""
    middles, total = _middles(sample.scores).nan_to_num(0.0), float(sample.weight.sum())
    factor = torch.linalg.cholesky(middles.T * sample.weight @ middles + torch.eye(middles.shape[1]))
    start = (factor / factor.diagonal()[:, None])[*np.tril_indices(len(factor), -1)].asinh()

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = _slopes(torch.tensor(point), sample, stray)
        return -value / total, -slopes.sum(0).numpy() / total

    limits, options = [(-STEEPEST, STEEPEST)] * len(start), {"maxfun": 40, "gtol": 1e-4}
    found = scipy.optimize.minimize(objective, start.numpy(), jac=True, bounds=limits, options=options).x
    information = (_slopes(torch.tensor(found), sample, stray)[1].square().T @ (1 / sample.weight)).numpy()
    return torch.from_numpy(_shrunk(found, 1 / information.clip(1e-9)))


def _shrunk(estimates: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Their means under a prior that is zero or else normal. Its share and variance are the likeliest on a grid."""
    shares, priors = np.r_[0.02, 0.1, 0.3, 0.6, 0.99][:, None, None], np.geomspace(1e-5, 10, 25)[:, None]
    null = np.log1p(-shares) + scipy.stats.norm.logpdf(estimates, 0, np.sqrt(variances))
    real = np.log(shares) + scipy.stats.norm.logpdf(estimates, 0, np.sqrt(variances + priors))
    best = np.unravel_index(np.logaddexp(null, real).sum(-1).argmax(), real.shape[:2])
    return estimates * (special.expit(real - null) * priors / (priors + variances))[best]


def _varying(sample: Sample, angles: Tensor, stray: float, seed: int) -> tuple[Variation | None, Tensor]:
    """The networks, if they clearly gain; and how they move the angles of rows that they held out."""
    each, nothing = torch.arange(len(sample.weight)), angles.new_zeros(len(sample.weight), len(angles))
    if len(sample.fold.unique()) < MEMBERS:
        return None, nothing

    def likelihoods(moves: Tensor) -> Tensor:
        return sample.weight * log_density(angles + moves, sample.scores, stray, POINTS)

    plain = likelihoods(nothing)
    best: tuple[Tensor, Variation | None, Tensor] = plain.sum(), None, nothing
    stalled = 0
    for variation in _descent(sample, angles, stray, seed):
        held = variation.each(sample.inputs)[sample.fold, each]
        score, stalled = likelihoods(held).sum(), stalled + 1
        if score > best[0]:
            best, stalled = (score, variation, held), 0
        if stalled >= PATIENCE:
            break
    _, kept, held = best
    gate = max(GATES, key=lambda own: float(likelihoods(own * held).sum()))
    gains = likelihoods(gate * held) - plain
    if kept is None or gains.sum() <= CLEAR * (gains - sample.weight * gains.sum() / sample.weight.sum()).norm():
        return None, nothing
    return replace(kept, output=gate * kept.output), gate * held


def _descent(sample: Sample, angles: Tensor, stray: float, seed: int) -> Iterator[Variation]:
    """The networks at each check. A group lasso lets them drop the inputs that say nothing."""
    random, (count, inputs) = generator(seed, Stream.COPULA), sample.inputs.shape
    hidden = torch.randn(MEMBERS, 1 + inputs, WIDTH, generator=random, dtype=torch.float64) / (1 + inputs) ** 0.5
    output = hidden.new_zeros(MEMBERS, 1 + inputs + WIDTH, len(angles))
    optimiser = torch.optim.AdamW([hidden.requires_grad_(), output.requires_grad_()], RATE, weight_decay=DECAY)
    chances = (sample.fold != torch.arange(MEMBERS)[:, None]) * sample.weight
    penalty = SPARSITY / float(sample.weight.sum()) ** 0.5
    for step in range(1, STEPS + 1):
        rows = torch.multinomial(chances, min(BATCH, count), True, generator=random)
        with torch.enable_grad():
            moves = Variation(hidden, output).each(sample.inputs[rows])
            fit = log_density((angles + moves).flatten(0, 1), sample.scores.rows(rows.flatten()), stray, POINTS)
            sizes = (torch.cat([hidden, output[:, : 1 + inputs]], -1)[:, 1:].square().sum(-1) + 1e-12).sqrt()
            optimiser.zero_grad()
            (penalty * sizes.sum() - MEMBERS * fit.mean()).backward()
        optimiser.step()
        if step % CHECK_EVERY == 0:
            yield Variation(hidden.detach().clone(), output.detach().clone())
