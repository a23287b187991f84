"""The anchored model on given bases: a first pass for a and the references, then a second that adds b and W."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from anchornet import failures
from anchornet.errors import InputError
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictor import Findings
from anchornet.model.predictors.joint_error import JointError
from anchornet.model.predictors.latent.bases import Basis
from anchornet.model.predictors.latent.features import (
    ADDITIVE,
    EVERY,
    MODULATED,
    MULTIPLICATIVE,
    REFERENCE,
    Features,
    Layout,
    Slot,
    Span,
)
from anchornet.model.predictors.latent.linalg import cholesky, jitter_notes, whiten
from anchornet.model.predictors.latent.posterior import Groups, LatentPosterior
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.training.methods.latent.laplace import CHUNK, NOTHING, PASSES, Engine, Optimum, Point
from anchornet.training.references.statistics import Cells, by_factor

MAX_WEIGHTS = 6_000
MAX_COUPLINGS = 2**27  # groups x entries of z x weights
FLAT = 1e8
USUAL, CLOSE = 5e-4, 1e-8  # tolerances for each unknown. The second gives the digits that a table prints
ROUGH, PILOT_PASSES = 0.5, 12  # the tolerance of a fit that only informs a choice, and the most passes of a pilot
EVIDENCE = 3.0  # the log Bayes factor that keeps a part of b or W under components="auto"
# b and W are fitted against first-pass references, which can be far smaller than the final spread. They are trusted up
# to this many times the size of those. Beyond it a log link would turn a new group's variance into an absurd sd.
REACH = 1.5

Prior = tuple[Basis, list[Span]]  # a basis, and the variances of its weights
P = TypeVar("P", bound=LatentPosterior)


def room(problem: Problem) -> int:
    """The most weights that a dense solve takes."""
    return min(MAX_WEIGHTS, MAX_COUPLINGS // max(problem.groups * problem.q, 1))


def check_room(problem: Problem, weights: int, way_out: str) -> None:
    if weights > room(problem):
        beside = f" beside {problem.groups:,} groups" if room(problem) < MAX_WEIGHTS else ""
        raise InputError(
            f"This fit would have {weights:,} weights, and this method takes at most {room(problem):,}{beside}. "
            f"{way_out}, or use method='erm'."
        )


def shaped(problem: Problem, leading: bool = False) -> list[int]:
    """The entries of z that depend on x: all that vary, or of those only the leading parameters and the slopes."""
    skipped = range(problem.family.leading, problem.p) if leading else ()
    return [index for index in range(problem.q) if problem.varies[index] and index not in skipped]


def within(problem: Problem) -> list[int]:
    return sorted(set(range(problem.inputs)) - set(problem.group_level))


def mean_square(problem: Problem, references: Tensor) -> Tensor:
    """Of r - r0, from each group's deviation."""
    counts = torch.tensor([len(groups) for groups in problem.factors])[:, None]
    return (by_factor(problem.factors, references.square()) / counts).sum(0)


def moments(basis: Basis, inputs: list[int], batch: Rows) -> list[Tensor]:
    """The weighted products of (1, inputs) with themselves and with the basis."""
    x = batch.x.double()
    plain = torch.cat([x.new_ones(len(x), 1), x[:, inputs]], 1)
    weighted = plain.T * batch.weight
    return [weighted @ plain, weighted @ basis(x)]


@dataclass(frozen=True, kw_only=True, eq=False)
class LeftOut(Features):
    """Features for training, in which each row's own pull is taken out of its first-pass reference.

    In small groups that pull would pass for an interaction wherever the noise varies with x.
    """

    problem: Problem
    slopes: Tensor  # the first pass's weights, as (leading columns of the base, q)
    covariance: Tensor  # of each group's reference

    def references(self, batch: Rows, group: Tensor, base: Tensor) -> Tensor:
        first, covariance = super().references(batch, group, base), self.covariance[group].sum(1)
        z = base[:, : len(self.slopes)] @ self.slopes + first[:, :-1]
        score, share = self.problem.score(z, batch), batch.weight.clamp(max=1.0)[:, None]
        information = self.problem.information(z, replace(batch, censored=None), score)
        leverage = failures.finite(share * (covariance * information).sum(2), "leverages").clamp(0.0, 0.8)
        first[:, :-1] -= share * (covariance @ score[..., None])[..., 0] / (1 - leverage)
        return first


class Candidate(NamedTuple):
    features: Features
    slots: list[Slot]
    optimum: Optimum
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Selection:
    problem: Problem
    source: Source
    runtime: Runtime
    outputs: list[int]
    a: Prior
    b: Prior | None = None
    flat: bool = False
    pinned: int | None = None  # an entry of z that stays at zero
    pilot: bool = False  # whether a rough fit will do, however hard the table is

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.problem, self.source)

    @property
    def restricted(self) -> bool:
        """Under a flat prior the spreads of several factors are those of maximum likelihood."""
        return not (self.flat and len(self.problem.factors) > 1)

    def fit(self, posterior: type[P]) -> P:
        return self.posterior(self.widened(self.additive()), posterior)

    def additive(self) -> Candidate:
        problem, (basis, spans) = self.problem, self.a
        slots = [Slot(index, REFERENCE, 0, Span(1, self.vagueness(index), False)) for index in range(problem.q)]
        if "additive" in problem.components:
            slots += [slot for index in self.outputs for slot in self.slots(index, ADDITIVE, 1, spans)]
        features = Features(layout=Layout.of(slots), a=basis, centre=self.regression(self.a, [])[0])
        return self.run(features, slots, None)

    def widened(self, first: Candidate) -> Candidate:
        """With b and W."""
        problem = self.problem
        if problem.groups < 2:
            return first
        wider, extra = self.interactions(first)
        size = sum(slot.span.size for slot in first.slots + extra)
        if problem.shrink and size > room(problem):
            return first._replace(
                notes=[
                    "The multiplicative and modulated components were left out: with them the fit would have "
                    f"{size:,} weights."
                ]
            )
        if not extra:
            return first
        check_room(problem, size, "Choose components=['additive']")
        return self.with_interactions(first, wider, extra)

    def posterior(self, fitted: Candidate, kind: type[P]) -> P:
        problem, optimum, gaussian = self.problem, fitted.optimum, fitted.optimum.gaussian
        signal = torch.zeros(problem.q, dtype=torch.float64)
        for slot, variance in zip(fitted.slots, optimum.variances.tolist(), strict=True):
            if slot.component == ADDITIVE:
                signal[slot.output] += variance
        spread, correlation = torch.where(optimum.spread > NOTHING, optimum.spread.sqrt(), 0.0).cpu(), None
        (loading, shared), (mean, coupling, own) = gaussian.precision.errors(), optimum.references
        if optimum.mixing is not None:
            roots = optimum.mixing.cpu() * spread[:, None]
            loading, spread = own, roots.norm(dim=-1)
            correlation = roots / spread[..., None].clamp_min(NOTHING)
        warnings = [] if optimum.settled else ["The fit had not converged when it stopped. Try a simpler model."]
        return kind(
            problem=problem,
            findings=Findings(notes=[*fitted.notes, *jitter_notes(gaussian.jitter)], warnings=warnings),
            features=fitted.features.for_prediction(),
            weights=gaussian.mean.weights.cpu(),
            root=gaussian.root.cpu(),
            signal=signal,
            groups=Groups(spread, mean.cpu(), coupling.cpu(), loading.cpu(), correlation),
            joint_error=JointError.of(problem.factors, shared),
            reach=self.reach(fitted.features, spread),
        )

    def reach(self, features: Features, spread: Tensor) -> Tensor | None:
        if features.first is None:
            return None
        fitted_on = mean_square(self.problem, features.first[:-1, :-1]).sqrt()
        return (REACH * fitted_on / spread.norm(dim=0).clamp_min(NOTHING)).clamp_max(1)

    def with_interactions(self, first: Candidate, wider: Features, extra: list[Slot]) -> Candidate:
        """Under components="auto" a rough fit of all of them shows which the data support."""
        every = self.run(wider, first.slots + extra, first, rough=self.problem.shrink)
        if not self.problem.shrink:
            return every
        kept = supported(every.slots, every.optimum)
        return first if len(kept) == len(first.slots) else self.run(wider, kept, every)

    def vagueness(self, index: int) -> float:
        """An intercept's prior variance. It is moderate where the likelihood may level off, as it does in a df."""
        problem, family = self.problem, self.problem.family
        if index == self.pinned:
            return NOTHING
        if family.leading <= index < problem.p:
            return 400.0 if problem.spreads[index] and family.kind == "continuous" else 4.0
        return 25.0 if family.kind == "label" and not self.flat else FLAT

    def slots(self, output: int, component: int, start: int, spans: list[Span], reference: int = -1) -> list[Slot]:
        if self.problem.family.leading <= output < self.problem.p:
            # A shape that followed a few small residuals would make the fit overconfident.
            spans = [span._replace(variance=span.variance / 30) if span.learnt else span for span in spans]
        starts = accumulate((span.size for span in spans), initial=start)
        placed = zip(starts, spans, strict=False)
        return [
            Slot(output, component, at, span, reference)
            for at, span in placed
            if span.size and span.output in (EVERY, output)
        ]

    def regression(self, terms: Prior, inputs: list[int]) -> Tensor:
        size = max(512, CHUNK // (1 + sum(span.size for span in terms[1])))
        own, cross = self.source.total(partial(moments, terms[0], inputs), size, self.runtime)
        return (torch.linalg.pinv(own, rtol=1e-11, hermitian=True) @ cross).cpu()

    def interactions(self, stage: Candidate) -> tuple[Features, list[Slot]]:
        """The features and slots of b and W, given the first pass."""
        problem, features, optimum = self.problem, stage.features, stage.optimum
        references, _, root = optimum.references
        references = references.cpu()
        sizes = mean_square(problem, references)
        # References that the data hardly tell apart would only multiply noise.
        active = (sizes > 0.01 * optimum.spread.cpu().sum(0)).logical_and(sizes > 1e-10).nonzero()[:, 0].tolist()
        inputs = within(problem) if "modulated" in problem.components else []
        start, slots = 1 + len(features.centre), []
        first = torch.nn.functional.pad(torch.nn.functional.pad(references, (0, 0, 0, 1)), (0, 1), value=1.0)
        gaussian, device = optimum.gaussian, self.runtime.device
        cells = (features.layout.column.to(device), features.layout.output.to(device))
        wider = LeftOut(
            layout=features.layout,
            a=features.a,
            centre=features.centre,
            within=torch.tensor(inputs, dtype=torch.long),
            first=first,
            problem=problem,
            slopes=gaussian.root.new_zeros(start, problem.q).index_put_(cells, gaussian.mean.weights),
            covariance=root @ root.mT,
        )
        for output in self.outputs:
            for index in active:
                span = Span(len(inputs), 0.01 / max(len(inputs), 1) / float(sizes[index]))
                slots += self.slots(output, MODULATED, start, [span], index)
        if self.b is None or "multiplicative" not in problem.components:
            return wider, slots
        for output in sorted(set(self.outputs) & set(active)):
            slots += self.slots(output, MULTIPLICATIVE, start + len(inputs), self.b[1], output)
        return replace(wider, b=self.b[0], projection=self.regression(self.b, inputs)), slots

    def run(
        self,
        features: Features,
        slots: list[Slot],
        earlier: Candidate | None,
        rough: bool = False,
    ) -> Candidate:
        slots = sorted(slots, key=lambda slot: slot.output)
        features = replace(features, layout=Layout.of(slots))
        mixing = earlier.optimum.mixing if earlier else None
        engine = Engine(
            self.problem,
            self.source,
            self.cells,
            features,
            slots,
            self.runtime,
            restricted=self.restricted,
            mixing=mixing,
        )
        start = None
        if earlier is not None:
            old, optimum = earlier.slots, earlier.optimum
            (weights, references), zeros = optimum.gaussian.mean, engine.initial.new_zeros
            known = dict(zip(old, weights.split([slot.span.size for slot in old]), strict=True))
            variances = dict(zip(old, optimum.variances.tolist(), strict=True))
            point = Point(torch.cat([known.get(slot, zeros(slot.span.size)) for slot in slots]), references)
            start = point, weights.new_tensor([variances.get(b, b.span.variance) for b in slots]), optimum.spread
        unknowns = len(engine.outputs) + self.problem.groups * self.problem.q
        tolerance = (
            1e-9 if self.flat and not self.problem.groups else min((CLOSE if self.flat else USUAL) * unknowns, 0.1)
        )
        passes = PILOT_PASSES if self.pilot else PASSES
        return Candidate(features, slots, engine.run(ROUGH if rough or self.pilot else tolerance, start, passes))


def supported(slots: list[Slot], optimum: Optimum) -> list[Slot]:
    """Without the slots of b and W whose Bayes factor is small."""
    return [
        slot
        for slot, own in zip(slots, evidence(slots, optimum, MULTIPLICATIVE), strict=True)
        if slot.component <= ADDITIVE or own >= EVIDENCE
    ]


def evidence(slots: list[Slot], optimum: Optimum, least: int) -> list[float]:
    """The log of Savage and Dickey's Bayes factor for each slot; 0 for those of a component before the `least`."""
    sizes, gaussian, found = [slot.span.size for slot in slots], optimum.gaussian, []
    parts = zip(slots, gaussian.mean.weights.split(sizes), gaussian.root.split(sizes), optimum.variances, strict=True)
    for slot, mean, root, variance in parts:
        if slot.component < least:
            found.append(0.0)
            continue
        factor = cholesky(root @ root.T / variance)[0]
        found.append(float(whiten(factor, mean[None]).square().sum() / variance / 2 + factor.diagonal().log().sum()))
    return found
