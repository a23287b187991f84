"""What a method is asked to fit, for one family."""

import math
from typing import Any

import numpy as np
import pandas as pd

from anchornet.errors import InputError, unknown
from anchornet.families import Family
from anchornet.features import factors
from anchornet.features.blocks.calendar import CalendarBlock
from anchornet.features.blocks.products import ProductBlock
from anchornet.features.encoder import Encoder
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.problem import Problem
from anchornet.spec.formula import Formula, joined, parse
from anchornet.spec.spec import COMPONENTS, Spec
from anchornet.training.preparation import guards, response

HEAP_ROWS = 20  # fewer zeros cannot show how their chance varies, so "auto" gives all rows the same
STILL_ROWS = 8  # that are all alike, from which a group's own noise could run away


def settled(spec: Spec, encoder: Encoder, family: Family, source: Source) -> tuple[dict[str, Any], Problem]:
    """The family's settings, and the problem under them."""
    response.check_roles(spec, family)
    settings = family.settings_from(response.responses(source.sample, encoder.outcome.classes, encoder.outcome.causes))
    return settings, _problem(spec, encoder, family.configured(settings), source)


def _problem(spec: Spec, encoder: Encoder, family: Family, source: Source) -> Problem:
    response.check_roles(spec, family)
    names = [item.name for item in family.parameters]
    for name in spec.constant:
        if name not in names:
            raise unknown(f"parameter of {family.name!r} called", name, names)
    constant = [index for index, item in enumerate(family.parameters) if item.shared or item.name in spec.constant]
    fed, smooth = _inputs(spec, encoder, family)
    constant += [at for at in range(family.leading, len(names)) if fed and not fed[at]]
    rows = source.sample
    assert rows.y is not None
    if (spec.family is None or spec.picked) and 0 < np.isin(rows.y, family.heaps).sum() < HEAP_ROWS:
        constant += [index for index, item in enumerate(family.parameters) if item.role == "share"]
    if (spec.time or family.kind in ("count", "mixed")) and _has_still_groups(rows):
        constant += [index for index, item in enumerate(family.parameters) if item.role in ("scale", "spread")]
    guards.refuse_wild_offset(encoder, family, rows)
    origin, unit = response.start(family, rows)
    squarable = 1e-140 < (np.ptp(rows.y.numpy()) or 1) < 1e140
    if not squarable or not all(map(math.isfinite, origin + unit)):
        raise InputError(f"The values of {encoder.outcome.name!r} are too extreme for {family.name!r}. Rescale them.")
    level: list[int] = []
    if rows.group is not None:
        steady = np.stack([factors.constant_within(rows.x.numpy(), codes) for codes in rows.group.T.numpy()])
        level = [index for span in encoder.spans if steady[:, list(span)].all(1).any() for index in span]
    components = list(COMPONENTS if spec.components is None else spec.components)
    if fed and {*(spec.components or ())} - {"additive"}:
        raise InputError("A formula for each parameter goes only with the additive component. Leave components= out.")
    if rows.group is None or spec.without_networks or fed or len(level) == len(encoder.names):
        components = [name for name in components if name == "additive"]
    return Problem(
        family=family,
        network=spec.network,
        origin=origin,
        unit=unit,
        inputs=len(encoder.names),
        numeric=encoder.numeric,
        groups=encoder.groups,
        group_level=level,
        slope_means=[slope.mean for slope in encoder.slopes],
        constant=list(dict.fromkeys(constant)),
        components=components,
        shrink=spec.components is None,
        sampled=spec.weight_type == "sampling" and spec.weights is not None,
        levels=encoder.pooled_levels,
        starts=encoder.starts,
        fed=fed,
        smooth=smooth,
        block_starts=[span.start for span in encoder.spans if span],
    )


def _inputs(spec: Spec, encoder: Encoder, family: Family) -> tuple[list[list[int]], list[list[int]]]:
    """As `Problem.fed` and `Problem.smooth`. The formula with the response is that of every logit that has none."""
    names = [item.name for item in family.parameters] + [f"slope_{own.term.name}" for own in encoder.slopes]
    texts, given = [spec.formula] * len(names), spec.formulas or {}
    for name in given:
        if name not in names:
            raise unknown(f"parameter of {family.name!r} called", name, names)
    if given:
        if (first := next(iter(given))) not in names[: family.leading]:
            raise InputError(f"Name the response in the formula of {names[0]!r}, and not in that of {first!r}.")
        texts = [given.get(name, given[first] if at < family.leading else "y ~ 1") for at, name in enumerate(names)]
    each = {text: _taken(parse(text), encoder) for text in set(texts)}
    fed, smooth = ([each[text][part] for text in texts] for part in (0, 1))
    for item, inputs in zip(family.parameters, fed, strict=False):
        if given.get(item.name) and inputs and (item.shared or item.name in spec.constant):
            raise InputError(f"{item.name!r} is the same for all rows, so its formula can only be '~ 1'.")
    if spec.method.picks_terms:
        dated = list(encoder.spans[-1]) if encoder.has_calendar else []
        fed = [inputs + dated * (at < family.leading) for at, inputs in enumerate(fed)]
        return fed if given else [], smooth if any(smooth) else []
    if given or (spec.method.readable and any(smooth)):
        raise InputError(
            "s() and a formula for each parameter are for method='linear', without a sampler, and 'spline'. "
            "For the others, write one plain formula, and name parameters in constant=."
        )
    return [], []


def _taken(formula: Formula, encoder: Encoder) -> tuple[list[int], list[int]]:
    """A formula's inputs, and those of them that it bends."""
    terms = {frozenset([term.name]): term for term in formula.added}
    terms |= {frozenset(part.name for part in parts): joined(parts) for parts in formula.products}
    fed: list[int] = []
    smooth: list[int] = []
    for item, span in zip(encoder.blocks, encoder.spans, strict=True):
        parts = item.parts if isinstance(item, ProductBlock) else [item]
        if not isinstance(item, CalendarBlock) and (term := terms.get(frozenset(part.term.name for part in parts))):
            fed += span
            smooth += [span[at] for at in item.numeric if term.smooth]
    return fed, smooth


def _has_still_groups(rows: Rows) -> bool:
    """One whose rows never differ would get no noise. If they are zeros, its dispersion could excuse any mean."""
    if rows.group is None or rows.y is None:
        return False
    y = pd.Series(rows.y.numpy())
    each = (y.groupby(own).agg(["size", "min", "max"]) for own in rows.group.T.numpy())
    return any(((own["size"] >= STILL_ROWS) & (own["min"] == own["max"])).any() for own in each)
