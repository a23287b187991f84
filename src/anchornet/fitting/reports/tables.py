"""A fit's parameters, components, references and coefficients as tables in the user's units."""

import math
from statistics import NormalDist

import pandas as pd
import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.errors import InputError
from anchornet.fitting.fitted import Fitted
from anchornet.methods import COMPONENTS, References, inference

NODES = 600  # over all members


def link_names(fitted: Fitted) -> list[str]:
    """Such as mean, log_scale and logit_probability."""
    links = [item.link for item in fitted.problem.family.parameters] + ["identity"] * len(fitted.design.slopes)
    return [name if link == "identity" else f"{link}_{name}" for name, link in zip(fitted.names, links, strict=True)]


def natural(fitted: Fitted, eta: Tensor, z: Tensor) -> Tensor:
    """The family's parameters off the link scale, then the slopes: (..., q)."""
    p = fitted.problem.p
    values = torch.stack(list(fitted.problem.family.natural(eta).values()), -1)
    return torch.cat([values, z[..., p:] * fitted.scaling[1, p:]], -1)


def parameters(fitted: Fitted, batch: Batch, level: float) -> pd.DataFrame:
    table = torch.cat([_parameters(fitted, chunk, level) for chunk in batch.chunks(max(16, 2_048 // fitted.problem.q))])
    names = [name + suffix for name in fitted.names for suffix in ("", "_sd", "_lower", "_upper")]
    return pd.DataFrame(table.flatten(1).numpy(), columns=names)


def _parameters(fitted: Fitted, batch: Batch, level: float) -> Tensor:
    """Each member's Gaussian becomes equally likely nodes, and the summaries are those of all the nodes."""
    field = fitted.averaged.field(batch)
    marginals, covariance = inference.marginals_of(fitted.problem, field, batch), inference.total_covariance(field)
    eta, z, weights = marginals.mean, field.mean, field.weights
    if covariance is not None and marginals.covariance is not None:
        count = max(6, NODES // len(weights))
        nodes = torch.special.ndtri((torch.arange(count, dtype=torch.float64) + 0.5) / count)[:, None, None, None]
        nodes = nodes / nodes.square().mean().sqrt()
        eta = (eta + nodes * marginals.covariance.diagonal(0, -2, -1).clamp_min(0).sqrt()).flatten(0, 1)
        z = (z + nodes * covariance.diagonal(0, -2, -1).clamp_min(0).sqrt()).flatten(0, 1)
        weights = weights.repeat(count) / count
    values, order = natural(fitted, eta, z).movedim(0, -1).sort(-1)
    weights = weights[order]
    mean = (weights * values).sum(-1, keepdim=True)
    sd = (weights * (values - mean).square()).sum(-1, keepdim=True).sqrt()
    levels = (weights.cumsum(-1) - weights / 2).contiguous()
    tails = values.new_tensor([(1 - level) / 2, (1 + level) / 2]).expand(*mean.shape[:-1], 2).contiguous()
    above = torch.searchsorted(levels, tails).clamp_max(values.shape[-1] - 1)
    below = (above - 1).clamp_min(0)
    share = (tails - levels.gather(-1, below)) / (levels.gather(-1, above) - levels.gather(-1, below))
    ends = values.gather(-1, below).lerp(values.gather(-1, above), torch.where(share > 0, share.clamp_max(1), 0.0))
    return torch.cat([mean, sd, ends], -1)


def components(fitted: Fitted, batch: Batch, parameter: str | None) -> pd.DataFrame:
    at = 0 if parameter is None else fitted.position(parameter)
    (origin, unit), found = fitted.scaling[:, at], fitted.components(batch)
    columns = {name: unit * found[name][:, at] for name in ("reference", *COMPONENTS)}
    columns["reference"] = columns["reference"] + origin
    return _with_scale(fitted, pd.DataFrame({name: values.numpy() for name, values in columns.items()}))


def _with_scale(fitted: Fitted, table: pd.DataFrame) -> pd.DataFrame:
    """Says so above the table, where its figures are not in the response's own units."""
    return table.rename_axis(columns="warped scale") if fitted.problem.family.warped else table


def _average_references(fitted: Fitted) -> References:
    """With time=, over the training rows, and with the noise that the drift leaves."""
    found, shifts = fitted.posterior.references(), fitted.timeline.shifts if fitted.timeline else 0.0
    return found._replace(population=found.population + shifts, group=found.group + shifts)


def references(fitted: Fitted) -> pd.DataFrame:
    found, (origin, unit), factors = _average_references(fitted), fitted.scaling, fitted.design.factors
    means, sds = [origin + unit * found.population[None]], [unit * found.population_sd[None]]
    if factors:
        means += [unit * found.spread, origin + unit * found.group]
        sds += [torch.full_like(found.spread, torch.nan), unit * found.group_sd]
    table = torch.stack([torch.cat(means), torch.cat(sds)], -1).flatten(1).numpy()
    names = ["(population)", *["(s)"] * len(factors), *(group for factor in factors for group in factor.groups)]
    title = "group" if len(factors) > 1 else next(iter(fitted.recipe.group_names), None)
    columns = [name + suffix for name in link_names(fitted) for suffix in ("", "_sd")]
    frame = pd.DataFrame(table, pd.Index(names, dtype=object, name=title), columns)
    if len(factors) > 1:
        of_groups = (name for factor in factors for name in [factor.name] * len(factor))
        frame.insert(0, "factor", ["", *(factor.name for factor in factors), *of_groups])
    return _with_scale(fitted, frame)


def references_by_factor(fitted: Fitted, parameter: str | None) -> dict[str, pd.DataFrame]:
    """For each factor, its groups' references for one parameter: a column with the means, and one with their sds."""
    if not fitted.design.factors:
        raise InputError("Only a fit with group= has references that differ.")
    at = 0 if parameter is None else fitted.position(parameter)
    name, factors = link_names(fitted)[at], fitted.design.factors
    table = references(fitted)[[name, f"{name}_sd"]].iloc[1 + len(factors) :]
    parts = zip(factors, fitted.problem.factors, strict=True)
    return {own.name: table.iloc[groups.start : groups.stop].rename_axis(own.name) for own, groups in parts}


def drift(fitted: Fitted) -> pd.DataFrame:
    """Times are in days for dates. With groups, the sds are those of a group with a typical noise."""
    timeline, clock, factors = fitted.timeline, fitted.design.clock, fitted.design.factors
    if timeline is None or clock is None:
        raise InputError("Only a fit with time= has a drift.")
    names, lines = ["(population)", *(factors[at].name for at in timeline.order)], {}
    for at, (parameter, strand) in enumerate(zip(link_names(fitted), timeline.strands, strict=False)):
        unit = fitted.problem.unit[at] * timeline.usual_unit
        for name, process in zip(names, (track.process for track in strand.tracks), strict=True):
            lines[parameter, name] = {
                "walk_sd": unit * (process.walk / clock.span) ** 0.5,
                "slope_sd": unit * process.slope**0.5 / clock.span,
                "passing_sd": unit * process.passing**0.5,
                "half_life": math.log(2) * process.memory * clock.span,
            }
    return _with_scale(fitted, pd.DataFrame.from_dict(lines, orient="index").rename_axis(["parameter", "of"]))


def coefficients(fitted: Fitted) -> pd.DataFrame:
    (mean, covariance), design = fitted.posterior.coefficients(), fitted.design
    if fitted.timeline and (root := fitted.timeline.slope_error) is not None:
        covariance[: len(root), : root.shape[1], : root.shape[1]] += root @ root.mT
    found, (origin, unit), rows = _average_references(fitted), fitted.scaling.numpy(), {}
    for at, parameter in enumerate(link_names(fitted)):
        reference = origin[at] + unit[at] * float(found.population[at])
        rows[parameter, "(reference)"] = reference, unit[at] * float(found.population_sd[at])
        if not fitted.problem.varies[at]:
            continue
        for item, span in zip(design.inputs, design.spans, strict=True):
            block = slice(span.start, span.stop)
            for name, contrast in item.contrasts().items():
                variance = max(contrast @ covariance[at, block, block].numpy() @ contrast, 0.0)
                rows[parameter, name] = unit[at] * contrast @ mean[at, block].numpy(), unit[at] * variance**0.5
    index = pd.MultiIndex.from_tuples(list(rows), names=["parameter", "term"])
    table = pd.DataFrame(list(rows.values()), index, ["estimate", "sd"])
    margin = NormalDist().inv_cdf(0.95) * table["sd"]
    return _with_scale(fitted, table.assign(lower=table["estimate"] - margin, upper=table["estimate"] + margin))
