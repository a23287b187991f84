"""The parts of a fitted model, as the layers above `Fit` use them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from anchornet import failures, storage
from anchornet.data.batches import Batch, MemorySource
from anchornet.data.encoding.design import Design
from anchornet.data.support import Support
from anchornet.errors import InputError, unknown
from anchornet.fitting import monotone, response, unknowns
from anchornet.fitting.preparation import Prepared, prepare
from anchornet.fitting.recipe import Recipe
from anchornet.fitting.unknowns import Averaged
from anchornet.methods import Posterior, Problem, inference, splits
from anchornet.methods.contract import Fields, Findings
from anchornet.methods.drift import Adding, Drifting, Static, Timeline, fit_in_time
from anchornet.predictive import Marginals, Predictive, quadrature
from anchornet.runtime import GOLDEN, Runtime
from anchornet.threads import side_by_side, single_thread, torch_threads

COMPONENT_ROWS = 1_000  # at a time
LADDER_ROWS = 200  # whose curves decide a monotone column's rungs
WARP_ROWS, WARP_NODES = 2_000, 8  # rows, evenly spaced in y, and points of each, which place a mean within about 1%


@contextmanager
def own_settings() -> Iterator[None]:
    """One thread, and tensors that can enter a gradient later even if the caller is in inference mode."""
    with single_thread(), torch.inference_mode(False), torch.no_grad():
        yield


@dataclass(frozen=True, eq=False)
class Fitted:
    recipe: Recipe
    design: Design
    settings: dict[str, Any]
    posterior: Posterior
    support: Support
    caution: float  # see `unknowns.caution`
    timeline: Timeline | None = None
    constraint: monotone.Constraint | None = None
    update: inference.Update | None = None  # the posterior after `given` rows

    @classmethod
    def train(cls, prepared: Prepared, runtime: Runtime) -> "Fitted":
        method = prepared.recipe.method
        threads = torch_threads() if method.threaded else single_thread()
        with threads, torch.inference_mode(False), torch.no_grad(), failures.counting() as tally:
            posterior, timeline = _fit(prepared, runtime)
            posterior = replace(posterior, findings=_with_failures(posterior.findings, tally))
            fitted = replace(cls.of(prepared, posterior), timeline=timeline)
            sample = prepared.source.sample
            # A timeline's observations are on the warped scale as it stands. The other two hide y's distribution.
            if fitted.problem.family.warped and not timeline and sample.upper is None and sample.entry is None:
                fitted = fitted.rewarped(sample)
            return fitted.constrained(prepared)

    def constrained(self, prepared: Prepared) -> "Fitted":
        if not self.recipe.monotone:
            return self
        rows = prepared.source.subset(LADDER_ROWS)
        found = monotone.learn(self.recipe.monotone, self.design, prepared.frame, rows, self.quick._free, self._means)
        return replace(self, constraint=found)

    def rewarped(self, sample: Batch) -> "Fitted":
        """With the warp under which the predictions of these rows together have their distribution of y."""
        assert sample.y is not None
        ranks = (torch.arange(count := min(len(sample), WARP_ROWS)) + 0.5).double() * len(sample) / count
        rows, family = sample[sample.y.argsort(stable=True)[ranks.long()]], self.problem.family
        shares, eta = quadrature.nodes(family, self.quick.predictive(rows).marginals)
        places = torch.arange(WARP_NODES * count).double().view(count, -1).T * GOLDEN % 1
        chosen = torch.searchsorted(shares.cumsum(0)[:-1].contiguous(), places.contiguous())
        weight = (rows.weight / rows.weight.sum()).repeat(WARP_NODES) / WARP_NODES
        settings = family.rewarped(self.settings, weight, eta[chosen, torch.arange(count)].flatten(0, 1))
        problem = replace(self.problem, family=family.configured(settings))
        return replace(self, settings=settings, posterior=replace(self.posterior, problem=problem))

    @classmethod
    def of(cls, prepared: Prepared, posterior: Posterior) -> "Fitted":
        posterior.problem.release()
        support = Support.learn(prepared.source.sample.x, prepared.design.numeric)
        may_overfit = prepared.recipe.method.may_overfit_noise(prepared.problem)
        caution = unknowns.caution(prepared.problem, prepared.worth) if may_overfit else 0.0
        return cls(prepared.recipe, prepared.design, prepared.settings, posterior, support, caution)

    @classmethod
    def refit(cls, recipe: Recipe, frame: pd.DataFrame, runtime: Runtime) -> "Fitted":
        """Everything is learnt again, scaling and levels included."""
        return cls.train(prepare(recipe, frame, runtime, screen=False), runtime)

    @property
    def problem(self) -> Problem:
        return self.posterior.problem

    @property
    def averaged(self) -> Fields:
        """The posterior as predictions use it."""
        return self._held(self._free, self.quick._free) if self.constraint else self._free

    @cached_property
    def quick(self) -> "Fitted":
        """See `Posterior.quick`."""
        return replace(self, posterior=self.posterior.quick())

    def without_held_out_rows(self) -> "Fitted":
        findings = self.posterior.findings
        findings = replace(findings, held_out=findings.held_out and replace(findings.held_out, parts=[]))
        return replace(self, posterior=replace(self.posterior, findings=findings))

    @property
    def unconstrained(self) -> "Fitted":
        return replace(self, constraint=None)

    @property
    def _free(self) -> Averaged:
        still = self.update or self.posterior
        return Averaged(Drifting(still, self.timeline) if self.timeline else still, self.design, self.caution)

    def static(self, rows: Batch) -> Static:
        return Static.at(Averaged(self.update or self.posterior, self.design), rows)

    @property
    def debiased(self) -> Fields:
        """The posterior as effects use it."""
        return self._held(self._unshrunk, self.quick._unshrunk) if self.constraint else self._unshrunk

    @property
    def _unshrunk(self) -> Averaged:
        still = self.posterior.debiased()
        return Averaged(Drifting(still, self.timeline, forecasts=False) if self.timeline else still, self.design)

    def _held(self, posterior: Fields, quick: Fields) -> Fields:
        assert self.constraint is not None
        return monotone.Constrained(posterior, quick, self.constraint, self._means)

    @property
    def _means(self) -> monotone.Means:
        return monotone.Means(self.problem, self.design.outcome.classes)

    @cached_property
    def names(self) -> list[str]:
        """Of the entries of z."""
        slopes = [f"slope_{slope.term.name}" for slope in self.design.slopes]
        return [item.name for item in self.problem.family.parameters] + slopes

    @cached_property
    def scaling(self) -> Tensor:
        """(origin, unit), which take z to the link scale in the user's units."""
        slopes = [self.problem.unit[0] / slope.scale for slope in self.design.slopes]
        return torch.tensor(
            [self.problem.origin + [0.0] * len(slopes), self.problem.unit + slopes], dtype=torch.float64
        )

    def position(self, parameter: str) -> int:
        if parameter not in self.names:
            raise unknown("parameter", parameter, self.names)
        return self.names.index(parameter)

    def observed(self, frame: pd.DataFrame, unseen: dict[str, int] | None = None) -> Batch:
        return response.observed(self.design, self.problem.family, frame, unseen)

    def given(self, rows: Batch) -> "Fitted":
        """After these rows too. With a timeline it takes them in, and only new groups need their references found."""
        fitted = self
        if self.timeline:
            rows = rows[~self.timeline.is_observed(rows)]
        placing = rows if not self.timeline else rows[_in_new_groups(self.problem, rows)]
        try:
            if len(placing):
                fitted = replace(self, update=inference.Update.of(self.posterior, self._free, placing))
            if self.timeline and len(rows):
                fitted = replace(fitted, timeline=Adding(self.timeline, self.problem, rows, fitted.static(rows)).run())
        except torch.linalg.LinAlgError as error:
            raise InputError("The given rows lie too far from the fit to update it. Check their units.") from error
        return fitted

    def predictive(self, batch: Batch, index: pd.Index | None = None) -> Predictive:
        field, chunks = self.averaged.field, batch.chunks(inference.rows_for(self.problem))
        parts = side_by_side(lambda chunk: inference.marginals_of(self.problem, field(chunk), chunk), chunks)
        marginals = parts[0]
        if len(parts) > 1:
            covariance = None if marginals.covariance is None else torch.cat([p.covariance for p in parts], 1)  # type: ignore[misc]
            marginals = Marginals(marginals.weights, torch.cat([part.mean for part in parts], 1), covariance)
        family, classes = self.problem.family, self.design.outcome.classes
        steady = self.constraint is not None
        return Predictive(family, marginals, trials=batch.trials, classes=classes, index=index, steady=steady)

    def components(self, batch: Batch) -> dict[str, Tensor]:
        parts = side_by_side(self.averaged.components, batch.chunks(COMPONENT_ROWS))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def centre(self, batch: Batch) -> Tensor:
        """eta at each row's mean z. It spares the variances, which are most of a Gaussian process's work."""
        return self.problem.eta(torch.stack(list(self.components(batch).values())).sum(0), batch)

    def to_record(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors: dict[str, Tensor] = {}
        record = {
            "recipe": self.recipe.to_json(),
            "design": self.design.to_json(),
            "settings": self.settings,
            "problem": self.problem.to_json(),
            "posterior": storage.pack(self.posterior, "posterior", tensors),
            "support": storage.pack(self.support, "support", tensors),
            "caution": self.caution,
            "timeline": storage.pack(self.timeline, "timeline", tensors),
            "constraint": storage.pack(self.constraint, "constraint", tensors),
        }
        return record, tensors

    @classmethod
    def from_record(cls, record: dict[str, Any], tensors: dict[str, Tensor], custom: Mapping[str, Any]) -> "Fitted":
        recipe, design = Recipe.from_json(record["recipe"], custom), Design.from_json(record["design"])
        assert recipe.family is not None
        problem = Problem(recipe.family.configured(record["settings"]), recipe.network, **record["problem"])
        declared = (problem.inputs, problem.groups, problem.p, problem.q - problem.p)
        if declared != (len(design.names), design.groups, len(problem.family.parameters), len(design.slopes)):
            raise ValueError("the sizes that it declares disagree")
        if (problem.levels, problem.starts) != (design.pooled_levels, design.starts):
            raise ValueError("the levels that it declares disagree")
        unpack = storage.Unpacker(tensors, problem, custom)
        return cls(
            recipe=recipe,
            design=design,
            settings=record["settings"],
            posterior=unpack(record["posterior"], recipe.method.posterior),
            support=unpack(record["support"], Support),
            caution=unpack(record["caution"], float),
            timeline=unpack(record.get("timeline"), Timeline | None),
            constraint=unpack(record.get("constraint"), monotone.Constraint | None),
        )


def _fit(prepared: Prepared, runtime: Runtime) -> tuple[Posterior, Timeline | None]:
    method, problem, source, seed = prepared.recipe.method, prepared.problem, prepared.source, prepared.recipe.seed
    if prepared.validation is not None:
        source = MemorySource(splits.with_validation(source.sample, prepared.validation.rows))
    if source.sample.time is None:
        return method.fit(problem, source, seed, runtime), None
    return fit_in_time(method, problem, source.sample, seed, runtime)


def _with_failures(findings: Findings, tally: Counter[str]) -> Findings:
    setbacks = [str(what) for what in tally if isinstance(what, failures.Setback)]
    counts = ", ".join(f"{count:,} {what}" for what, count in tally.most_common() if what not in setbacks)
    notes = [f"These came out infinite or undefined, and were set aside: {counts}."] if counts else []
    return replace(findings, notes=[*findings.notes, *notes], warnings=[*findings.warnings, *setbacks])


def _in_new_groups(problem: Problem, rows: Batch) -> Tensor:
    return torch.zeros(len(rows), dtype=torch.bool) if rows.group is None else (rows.group >= problem.groups).any(1)
