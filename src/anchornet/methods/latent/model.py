"""The anchored model on given bases: a first pass for a and the references, then a second that adds b and W."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.errors import InputError
from anchornet.methods.latent.features import (
    ADDITIVE,
    MODULATED,
    MULTIPLICATIVE,
    REFERENCE,
    Basis,
    Block,
    Features,
    Span,
    layout,
)
from anchornet.methods.latent.laplace import CHUNK, NOTHING, Engine, Estimate, Point
from anchornet.methods.latent.linalg import cholesky, jitter_notes, whiten
from anchornet.methods.problem import Problem
from anchornet.runtime import Runtime

MAX_WEIGHTS = 6_000
MAX_COUPLINGS = 2**27  # groups x entries of z x weights
FLAT = 1e8
EVIDENCE = 3.0  # the log Bayes factor that keeps a part of b or W under components="auto"

Terms = tuple[Basis, list[Span]]


def room(problem: Problem) -> int:
    """The most weights that a dense solve takes."""
    return min(MAX_WEIGHTS, MAX_COUPLINGS // max(problem.groups * problem.q, 1))


def check_room(problem: Problem, weights: int, way_out: str) -> None:
    if weights > room(problem):
        beside = f" beside {problem.groups:,} groups" * (room(problem) < MAX_WEIGHTS)
        raise InputError(
            f"This fit would have {weights:,} weights, and a dense solve takes at most {room(problem):,}{beside}. "
            f"{way_out}, or use method='erm'."
        )


def shaped(problem: Problem, leading: bool = False) -> list[int]:
    """The entries of z that depend on x: all that vary, or of those only the leading parameters and the slopes."""
    skipped = range(problem.family.leading, problem.p) if leading else ()
    return [index for index in range(problem.q) if problem.varies[index] and index not in skipped]


def within(problem: Problem) -> list[int]:
    return sorted(set(range(problem.inputs)) - set(problem.group_level))


def moments(basis: Basis, inputs: list[int], batch: Batch) -> list[Tensor]:
    """The weighted products of (1, inputs) with themselves and with the basis."""
    x = batch.x.double()
    plain = torch.cat([x.new_ones(len(x), 1), x[:, inputs]], 1)
    weighted = plain.T * batch.weight
    return [weighted @ plain, weighted @ basis(x)]


@dataclass(frozen=True)
class LeftOut(Features):
    """Features for training, in which each row's own pull is taken out of its first-pass reference.

    In small groups that pull would pass for an interaction wherever the noise varies with x.
    """

    problem: Problem
    slopes: Tensor  # the first pass's weights, as (leading columns of the base, q)
    covariance: Tensor  # of each group's reference

    def first(self, batch: Batch, group: Tensor, base: Tensor) -> Tensor:
        first, covariance = super().first(batch, group, base), self.covariance[group]
        z = base[:, : len(self.slopes)] @ self.slopes + first[:, :-1]
        score, share = self.problem.score(z, batch), batch.weight.clamp(max=1.0)[:, None]
        information = self.problem.information(z, replace(batch, censored=None), score)
        leverage = (share * (covariance * information).sum(2)).nan_to_num().clamp(0.0, 0.8)
        first[:, :-1] -= share * (covariance @ score[..., None])[..., 0] / (1 - leverage)
        return first


@dataclass(frozen=True)
class Model:
    problem: Problem
    source: Source
    runtime: Runtime
    outputs: list[int]
    a: Terms
    b: Terms | None = None
    flat: bool = False
    pinned: int | None = None  # an entry of z that stays at zero

    def fit(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the info of a LatentPosterior."""
        problem, (basis, spans) = self.problem, self.a
        blocks = [Block(index, REFERENCE, 0, Span(1, self.vagueness(index), False)) for index in range(problem.q)]
        if "additive" in problem.components:
            blocks += [block for index in self.outputs for block in self.blocks(index, ADDITIVE, 1, spans)]
        features = Features(basis, None, {"centre": self.regression(self.a, [])[0]})
        features, blocks, estimate = self.run(features, blocks, None)
        notes = []
        if problem.groups > 1:
            wider, extra = self.interactions(features, estimate)
            size = sum(block.span.size for block in blocks + extra)
            if problem.shrink and size > room(problem):
                notes.append(f"b and W were left out: with them the fit would have {size:,} weights.")
            elif extra:
                check_room(problem, size, "Choose components=['additive']")
                first = features, blocks, estimate
                features, blocks, estimate = self.run(wider, blocks + extra, first[1:], rough=problem.shrink)
                if problem.shrink:
                    plain = len(kept := supported(blocks, estimate)) == len(first[1])
                    features, blocks, estimate = first if plain else self.run(wider, kept, (blocks, estimate))
        gaussian, variances = estimate.gaussian, torch.zeros(problem.q, dtype=torch.float64)
        for block, variance in zip(blocks, estimate.variances.tolist(), strict=True):
            variances[block.output] += variance * (block.component == ADDITIVE)
        tensors = features.tensors | {
            "weights": gaussian.mean.weights,
            "root": gaussian.root,
            "signal": variances,
            "spread": estimate.spread.sqrt() * (estimate.spread > NOTHING),
            "references": gaussian.mean.references,
            "coupling": gaussian.coupling,
            "loading": gaussian.loading,
        }
        for prefix, part in (("a", features.a), ("b", features.b)):
            tensors |= {f"{prefix}.{name}": tensor for name, tensor in (part.tensors if part else {}).items()}
        warnings = ["The fit had not converged when it stopped. Try a simpler model."] * (not estimate.settled)
        info = {"notes": notes + jitter_notes(gaussian.jitter), "warnings": warnings}
        return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, info

    def vagueness(self, index: int) -> float:
        """An intercept's prior variance. It is moderate where the likelihood may level off, as it does in a df."""
        problem, family = self.problem, self.problem.family
        if index == self.pinned:
            return NOTHING
        if family.leading <= index < problem.p:
            return 400.0 if problem.spreads[index] and family.kind == "continuous" else 4.0
        return 25.0 if family.kind == "label" and not self.flat else FLAT

    def blocks(self, output: int, component: int, start: int, spans: list[Span], reference: int = -1) -> list[Block]:
        if self.problem.family.leading <= output < self.problem.p:
            # A shape that followed a few small residuals would make the fit overconfident.
            spans = [span._replace(variance=span.variance / 30) if span.learnt else span for span in spans]
        starts = accumulate((span.size for span in spans), initial=start)
        return [Block(output, component, *pair, reference) for pair in zip(starts, spans, strict=False) if pair[1].size]

    def regression(self, terms: Terms, inputs: list[int]) -> Tensor:
        size = max(512, CHUNK // (1 + sum(span.size for span in terms[1])))
        own, cross = self.source.total(partial(moments, terms[0], inputs), size, self.runtime)
        return (torch.linalg.pinv(own, rtol=1e-11, hermitian=True) @ cross).cpu()

    def interactions(self, features: Features, estimate: Estimate) -> tuple[Features, list[Block]]:
        """The features and blocks of b and W, given the first pass."""
        problem, references = self.problem, estimate.gaussian.mean.references.cpu()
        sizes = references.square().mean(0)
        # References that the data hardly tell apart would only multiply noise.
        active = (sizes > 0.01 * estimate.spread.cpu()).logical_and(sizes > 1e-10).nonzero()[:, 0].tolist()
        inputs = within(problem) * ("modulated" in problem.components)
        start, blocks = 1 + len(features.tensors["centre"]), []
        first = torch.nn.functional.pad(torch.nn.functional.pad(references, (0, 0, 0, 1)), (0, 1), value=1.0)
        tensors = features.tensors | {"first": first, "within": torch.tensor(inputs, dtype=torch.long)}
        gaussian = estimate.gaussian
        cells = tuple(tensors[name].to(self.runtime.device) for name in ("column", "output"))
        slopes = gaussian.root.new_zeros(start, problem.q).index_put_(cells, gaussian.mean.weights)
        wider = LeftOut(features.a, None, tensors, problem, slopes, gaussian.loading @ gaussian.loading.mT)
        for output in self.outputs:
            for index in active:
                span = Span(len(inputs), 0.01 / max(len(inputs), 1) / float(sizes[index]))
                blocks += self.blocks(output, MODULATED, start, [span], index)
        if self.b is None or "multiplicative" not in problem.components:
            return wider, blocks
        for output in sorted(set(self.outputs) & set(active)):
            blocks += self.blocks(output, MULTIPLICATIVE, start + len(inputs), self.b[1], output)
        return replace(wider, b=self.b[0], tensors=tensors | {"projection": self.regression(self.b, inputs)}), blocks

    def run(
        self,
        features: Features,
        blocks: list[Block],
        earlier: tuple[list[Block], Estimate] | None,
        rough: bool = False,
    ) -> tuple[Features, list[Block], Estimate]:
        blocks = sorted(blocks, key=lambda block: block.output)
        features = replace(features, tensors=features.tensors | layout(blocks))
        engine, start = Engine(self.problem, self.source, features, blocks, self.runtime), None
        if earlier is not None:
            old, estimate = earlier
            (weights, references), zeros = estimate.gaussian.mean, engine.initial.new_zeros
            known = dict(zip(old, weights.split([block.span.size for block in old]), strict=True))
            variances = dict(zip(old, estimate.variances.tolist(), strict=True))
            point = Point(torch.cat([known.get(block, zeros(block.span.size)) for block in blocks]), references)
            start = point, weights.new_tensor([variances.get(b, b.span.variance) for b in blocks]), estimate.spread
        unknowns = len(engine.outputs) + self.problem.groups * self.problem.q
        tolerance = 1e-9 if self.flat and not self.problem.groups else min(5e-4 * unknowns, 0.1)
        return features, blocks, engine.run(0.5 if rough else tolerance, start)


def supported(blocks: list[Block], estimate: Estimate) -> list[Block]:
    """Without the blocks of b and W whose Savage-Dickey Bayes factor is small."""
    sizes, gaussian, kept = [block.span.size for block in blocks], estimate.gaussian, []
    parts = zip(blocks, gaussian.mean.weights.split(sizes), gaussian.root.split(sizes), estimate.variances, strict=True)
    for block, mean, root, variance in parts:
        if block.component > ADDITIVE:
            factor = cholesky(root @ root.T / variance)[0]
            if whiten(factor, mean[None]).square().sum() / variance / 2 + factor.diagonal().log().sum() < EVIDENCE:
                continue
        kept.append(block)
    return kept
