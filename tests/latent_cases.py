"""Problems built straight from arrays, so that the latent-Gaussian methods can be checked on the scale of z."""

from typing import NamedTuple

import numpy as np
import torch

from anchornet.families import resolve
from anchornet.families.base import Responses
from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.spec.spec import COMPONENTS


def centred(x):
    return (x - x.mean(0)).astype(np.float32).astype(float)


def rows(x, y=None, **columns):
    arrays = {"row": np.arange(len(x)), "weight": np.ones(len(x)), **columns}
    if "group" in arrays:
        arrays["group"] = arrays["group"].reshape(len(x), -1)
    arrays |= {} if y is None else {"y": np.asarray(y, float)}
    return Rows(x=torch.tensor(x, dtype=torch.float32), **{k: torch.tensor(v) for k, v in arrays.items()})


class Case(NamedTuple):
    problem: Problem
    batch: Rows

    def fit(self, method):
        return method.fit(self.problem, MemorySource(self.batch), 0, Runtime())

    def standard(self):
        return (self.batch.y.numpy() - self.problem.origin[0]) / self.problem.unit[0]


def case(x, y, family="normal", *, constant=(), components=None, network=None, group_level=(), **columns):
    batch, family = rows(x, y, **columns), resolve(family)
    y = batch.y.numpy()
    classes = int(y.max()) + 1 if family.kind in ("label", "ordinal") else 0
    family = family.configured(family.settings_from(Responses(y, np.ones(len(y)), classes=classes)))
    origin, unit = family.given(batch.trials).start(y, batch.weight.numpy(), columns.get("offset", np.zeros(len(y))))
    groups = int(columns["group"].max()) + 1 if "group" in columns else 0
    shared = [index for index, parameter in enumerate(family.parameters) if parameter.shared]
    problem = Problem(
        family=family,
        network=network,
        origin=origin.tolist(),
        unit=unit.tolist(),
        inputs=x.shape[1],
        numeric=list(range(x.shape[1])),
        groups=groups,
        group_level=list(group_level),
        slope_means=columns["t"].mean(0).tolist() if "t" in columns else [],
        constant=sorted({*constant, *shared}),
        components=components or list(COMPONENTS if groups else COMPONENTS[:1]),
        shrink=components is None,
    )
    return Case(problem, batch)
