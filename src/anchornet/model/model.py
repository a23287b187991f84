"""The model: an encoder, a predictor and its stages. Whatever is predicted, reported or saved comes from this value."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial, reduce
from math import prod
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.errors import unknown
from anchornet.families import Family
from anchornet.families.real import Normal
from anchornet.features.encoder import Encoder, Encoding
from anchornet.features.observed import observed
from anchornet.features.rows import Rows
from anchornet.features.support import Support
from anchornet.features.usual import UsualRow
from anchornet.model.distribution.adapted import Adapted
from anchornet.model.distribution.conformal import Conformal, Rankings
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.distribution.predictive import Predictive, Strangeness
from anchornet.model.latent import LatentGaussian, marginals_of, rows_for, with_references
from anchornet.model.novelty import Novelty, measures, reasons
from anchornet.model.predictor import Predictor
from anchornet.model.problem import Problem
from anchornet.spec.spec import Spec
from anchornet.threads import own_settings, side_by_side

COMPONENT_ROWS = 1_000  # at a time


class Query(NamedTuple):
    """What is asked about some rows. By default it is each one's own distribution."""

    draws: int | None = None  # so many draws of the fitted functions, as `Predictor.paths` gives them
    seed: int = 0  # of those
    components: bool = False  # only the mean of z, with its components, which spares the variances


MARGINALS = Query()
NO_ROWS = LatentGaussian.at(torch.zeros(0, 0))


class Prediction(NamedTuple):
    """What passes from one stage to the next."""

    latent: LatentGaussian
    components: dict[str, Tensor] | None = None  # where asked for. A move that they leave out counts as the reference's
    steady: bool = False  # as in `Predictive`
    floor: float | None = None  # as in `Predictive`
    rankings: Rankings | None = None  # make its intervals and label sets conformal
    widths: list[float] | None = None  # as in `Adapted`


@dataclass(frozen=True, eq=False)
class Stage(ABC):
    """One correction. Its typed fields are what a model file holds, as a predictor's are."""

    title: ClassVar[str]  # as the summary lists it
    shares_noise: ClassVar[bool] = False  # whether it has `shared_noise`
    keeps_rows: ClassVar[bool] = False  # as a predictor's

    @abstractmethod
    def apply(self, before: "Model", rows: Rows, query: Query) -> Prediction:
        """The answer of the model `before` this stage, corrected. That model may be asked about other rows too."""

    @property
    def cost(self) -> int:
        """How many rows it asks the earlier model about, for each of its own."""
        return 1

    @property
    def level(self) -> Tensor | float:
        """What it adds to the z of the average row, which tables count in the references."""
        return 0.0

    def for_effects(self) -> Self | None:
        """The stage as it acts on averages over rows; None if it is only about single rows."""
        return self

    def shared_noise(self, before: "Model", rows: Rows, count: int, seed: int) -> Tensor:
        """(count, rows, leading entries of z): errors of mean zero that can only be drawn for all the rows at once."""
        raise NotImplementedError


S = TypeVar("S", bound=Stage)


@dataclass(frozen=True, eq=False)
class Model:
    spec: Spec
    encoder: Encoder
    settings: dict[str, Any]  # of the family
    predictor: Predictor
    support: Support
    stages: tuple[Stage, ...] = ()
    novelty: Novelty | None = None  # until the stages are learnt

    @property
    def problem(self) -> Problem:
        return self.predictor.problem

    @property
    def family(self) -> Family:
        return self.problem.family

    def __getstate__(self) -> dict[str, Any]:
        """Without what it has cached, which may name levels."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def run(self, rows: Rows, query: Query = MARGINALS) -> Prediction:
        """The predictor, and then each stage in its order. Callers pass a few thousand rows at a time."""
        if self.stages:
            return self.stages[-1].apply(self.before, rows, query)
        if query.components:
            found = self.predictor.components(rows)
            return Prediction(LatentGaussian.at(torch.stack(list(found.values())).sum(0)), found)
        if query.draws is None:
            return Prediction(self.predictor.latent(rows))
        return Prediction(self.predictor.paths(rows, query.draws, query.seed))

    def latent(self, rows: Rows) -> LatentGaussian:
        return self.run(rows).latent

    def paths(self, rows: Rows, count: int, seed: int) -> LatentGaussian:
        return self.run(rows, Query(count, seed)).latent

    def joint(self, rows: Rows, count: int, seed: int) -> LatentGaussian:
        """Draws of z in which rows share the functions and their references. Its covariance is each row's own."""
        return with_references(self.paths(rows, count, seed), rows.group, seed)

    def predictive(self, rows: Rows, index: pd.Index | None = None) -> Predictive:
        """The distribution of y, for any number of rows."""

        def of_chunk(chunk: Rows) -> tuple[Marginals, Prediction]:
            found = self.run(chunk)
            return marginals_of(self.problem, found.latent, chunk), found._replace(latent=NO_ROWS)

        parts, (found, *_) = zip(*side_by_side(of_chunk, rows.chunks(rows_for(self.problem))), strict=True)
        plain = Predictive(
            self.family,
            Marginals.concatenate(parts),
            trials=rows.trials,
            classes=self.encoder.outcome.classes,
            index=index,
            floor=found.floor,
            steady=found.steady,
        )
        if found.rankings is None:
            return plain if found.widths is None else Adapted.of(plain, found.widths)
        unplaced = torch.full((len(rows),), -1 if self.encoder.strata else 0)
        return Conformal.of(plain, found.rankings, (unplaced if rows.stratum is None else rows.stratum).numpy())

    def flagged(self, predictive: Predictive, encoding: Encoding) -> Predictive:
        """With how strange each of these rows is, which is worked out once it is asked for."""
        predictive.flag(partial(self._strangeness, predictive.marginals, encoding))
        return predictive

    @own_settings()
    def _strangeness(self, marginals: Marginals, encoding: Encoding) -> Strangeness:
        """A value unlike any in training is stranger than all of those."""
        assert self.novelty is not None
        distance, cluster = self.support.nearest(encoding.rows.x)
        outside = reduce(np.logical_or, encoding.outside.values(), np.zeros(len(distance), dtype=bool))
        return Strangeness(
            extrapolating=outside | (distance > self.support.radius).numpy(),
            novelty=np.where(outside, 1.0, self.novelty.share(measures(self.problem, distance, marginals)).numpy()),
            reason=reasons(self.encoder, self.support, encoding, cluster),
        )

    def components(self, rows: Rows) -> dict[str, Tensor]:
        """The means of "reference" and of the three components, each (rows, q). They sum to the mean of z."""

        def of_chunk(chunk: Rows) -> dict[str, Tensor]:
            latent, found, *_ = self.run(chunk, Query(components=True))
            assert found is not None
            left = latent.centre - torch.stack(list(found.values())).sum(0)
            return found | {"reference": found["reference"] + left}

        parts = side_by_side(of_chunk, rows.chunks(COMPONENT_ROWS))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def centre(self, rows: Rows) -> Tensor:
        """eta at each row's mean z. It spares the variances, which are most of a Gaussian process's work."""
        return self.problem.eta(torch.stack(list(self.components(rows).values())).sum(0), rows)

    def observed(self, frame: pd.DataFrame) -> Rows:
        """A family that the rows picked is no rule for other rows. It gives a value outside its support no chance."""
        checked = Normal() if self.spec.picked and not self.family.needs_trials else self.family
        return observed(self.encoder, checked, frame)

    def stage(self, kind: type[S]) -> S | None:
        return next((own for own in self.stages if isinstance(own, kind)), None)

    def then(self, stage: Stage | None) -> "Model":
        return self if stage is None else replace(self, stages=(*self.stages, stage))

    def without(self, *kinds: type[Stage]) -> "Model":
        return replace(self, stages=tuple(own for own in self.stages if not isinstance(own, kinds)))

    def swapped(self, stage: Stage) -> "Model":
        """With this in place of its stage of the same kind."""
        return replace(self, stages=tuple(stage if type(own) is type(stage) else own for own in self.stages))

    def with_settings(self, settings: dict[str, Any]) -> "Model":
        assert self.spec.family is not None
        problem = replace(self.problem, family=self.spec.family.configured(settings))
        return replace(self, settings=settings, predictor=replace(self.predictor, problem=problem))

    @cached_property
    def usual_row(self) -> UsualRow:
        return UsualRow(self.encoder)

    @cached_property
    def before(self) -> "Model":
        """Without its last stage."""
        return replace(self, stages=self.stages[:-1])

    @cached_property
    def quick(self) -> "Model":
        """See `Predictor.quick`."""
        return replace(self, predictor=self.predictor.quick())

    @cached_property
    def for_effects(self) -> "Model":
        """See `Predictor.debiased`."""
        stages = filter(None, (own.for_effects() for own in self.stages))
        return replace(self, predictor=self.predictor.debiased(), stages=tuple(stages))

    @property
    def cost(self) -> int:
        """How many rows the predictor is asked about, for each that is predicted."""
        return prod(own.cost for own in self.stages)

    @cached_property
    def names(self) -> list[str]:
        """Of the entries of z."""
        slopes = [f"slope_{slope.term.name}" for slope in self.encoder.slopes]
        return [item.name for item in self.family.parameters] + slopes

    @cached_property
    def link_names(self) -> list[str]:
        """Such as mean, log_scale and logit_probability."""
        links = [item.link for item in self.family.parameters] + ["identity"] * len(self.encoder.slopes)
        return [name if link == "identity" else f"{link}_{name}" for name, link in zip(self.names, links, strict=True)]

    @cached_property
    def scaling(self) -> Tensor:
        """(origin, unit), which take z to the link scale in the user's units."""
        slopes = [self.problem.unit[0] / slope.scale for slope in self.encoder.slopes]
        return torch.tensor(
            [self.problem.origin + [0.0] * len(slopes), self.problem.unit + slopes], dtype=torch.float64
        )

    def position(self, parameter: str) -> int:
        if parameter not in self.names:
            raise unknown("parameter", parameter, self.names)
        return self.names.index(parameter)
