"""A fit's parameters, components, references and drift as tables in the user's units."""

import math

import pandas as pd
import torch
from torch import Tensor

from anchornet.errors import InputError
from anchornet.features.rows import Rows
from anchornet.model.latent import marginals_of, total_covariance
from anchornet.model.model import Model
from anchornet.model.predictor import References
from anchornet.model.stages.drift.stage import timeline_in
from anchornet.model.stages.update import Update
from anchornet.spec.spec import COMPONENTS

NODES = 600  # over all members


def natural(model: Model, eta: Tensor, z: Tensor) -> Tensor:
    """The family's parameters off the link scale, then the slopes: (..., q)."""
    p = model.problem.p
    values = torch.stack(list(model.family.natural(eta).values()), -1)
    return torch.cat([values, z[..., p:] * model.scaling[1, p:]], -1)


def parameters(model: Model, batch: Rows, level: float) -> pd.DataFrame:
    table = torch.cat([_parameters(model, chunk, level) for chunk in batch.chunks(max(16, 2_048 // model.problem.q))])
    names = [name + suffix for name in model.names for suffix in ("", "_sd", "_lower", "_upper")]
    return pd.DataFrame(table.flatten(1).numpy(), columns=names)


def _parameters(model: Model, batch: Rows, level: float) -> Tensor:
    """Each member's Gaussian becomes equally likely nodes, and the summaries are those of all the nodes."""
    latent = model.latent(batch)
    marginals, covariance = marginals_of(model.problem, latent, batch), total_covariance(latent)
    eta, z, weights = marginals.mean, latent.mean, latent.weights
    if covariance is not None and marginals.covariance is not None:
        count = max(6, NODES // len(weights))
        nodes = torch.special.ndtri((torch.arange(count, dtype=torch.float64) + 0.5) / count)[:, None, None, None]
        nodes = nodes / nodes.square().mean().sqrt()
        eta = (eta + nodes * marginals.covariance.diagonal(0, -2, -1).clamp_min(0).sqrt()).flatten(0, 1)
        z = (z + nodes * covariance.diagonal(0, -2, -1).clamp_min(0).sqrt()).flatten(0, 1)
        weights = weights.repeat(count) / count
    values, order = natural(model, eta, z).movedim(0, -1).sort(-1)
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


def components(model: Model, batch: Rows, parameter: str | None) -> pd.DataFrame:
    at = 0 if parameter is None else model.position(parameter)
    (origin, unit), found = model.scaling[:, at], model.components(batch)
    columns = {name: unit * found[name][:, at] for name in ("reference", *COMPONENTS)}
    columns["reference"] = columns["reference"] + origin
    return with_scale(model, pd.DataFrame({name: values.numpy() for name, values in columns.items()}))


def with_scale(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    """Says so above the table, where its figures are not in the response's own units."""
    return table.rename_axis(columns="warped scale") if model.family.warped else table


def _average_references(model: Model) -> References:
    """With what the stages add to them. The groups that updates have brought come last."""
    found, shifts = model.predictor.references(), sum(stage.level for stage in model.stages)
    group = torch.cat([found.group, found.population.expand(len(model.encoder.met), -1)])
    sd = torch.cat([found.group_sd, found.population_sd.expand(len(model.encoder.met), -1)])
    if update := model.stage(Update):
        moved, (change, variance) = torch.cat(update.groups), update.deviations()
        group[moved] += change
        sd[moved] = (variance + torch.where(moved[:, None] < model.problem.groups, 0.0, found.population_sd**2)).sqrt()
    return found._replace(population=found.population + shifts, group=group + shifts, group_sd=sd)


def references(model: Model) -> pd.DataFrame:
    found, (origin, unit), factors = _average_references(model), model.scaling, model.encoder.factors
    means, sds = [origin + unit * found.population[None]], [unit * found.population_sd[None]]
    if factors:
        means += [unit * found.spread, origin + unit * found.group]
        sds += [torch.full_like(found.spread, torch.nan), unit * found.group_sd]
    table = torch.stack([torch.cat(means), torch.cat(sds)], -1).flatten(1).numpy()
    lines = [("", "(population)"), *((own.name, "(s)") for own in factors)]
    lines += [(own.name, group) for own in factors for group in own.groups]
    lines += [(factor, "/".join(path)) for factor, *path in model.encoder.met]
    columns = [name + suffix for name in model.link_names for suffix in ("", "_sd")]
    frame = pd.DataFrame(table, pd.Index([group for _, group in lines], dtype=object, name="group"), columns)
    frame.insert(0, "factor", [factor for factor, _ in lines])
    return with_scale(model, frame)


def references_by_factor(model: Model, parameter: str | None) -> dict[str, pd.DataFrame]:
    """For each factor, its groups' references for one parameter: a column with the means, and one with their sds."""
    if not model.encoder.factors:
        raise InputError("This plots the groups of group=, and the fit has none.")
    at = 0 if parameter is None else model.position(parameter)
    name, factors = model.link_names[at], [own.name for own in model.encoder.factors]
    table = references(model).iloc[1 + len(factors) :]
    return {own: table.loc[table["factor"] == own, [name, f"{name}_sd"]].rename_axis(own) for own in factors}


def drift(model: Model) -> pd.DataFrame:
    """Times are in days for dates. With groups, the sds are those of a group with a typical noise."""
    timeline, clock, factors = timeline_in(model), model.encoder.clock, model.encoder.factors
    if timeline is None or clock is None:
        raise InputError("Only a fit with time= has a drift.")
    names, lines = ["(population)", *(factors[at].name for at in timeline.order)], {}
    for at, (parameter, strand) in enumerate(zip(model.link_names, timeline.strands, strict=False)):
        unit = model.problem.unit[at] * timeline.usual_unit
        for name, track in zip(names, strand.tracks, strict=True):
            process, loading = track.usual, track.observations.loading.log().mean().exp() if len(track.own) else 1.0
            lines[parameter, name] = {
                "walk_sd": unit * (float(process.walk) / clock.span) ** 0.5,
                "slope_sd": unit * float(process.slope + process.spread[0, :1].sum()) ** 0.5 / clock.span,
                "passing_sd": unit * float(process.passing * loading**2) ** 0.5,
                "half_life": math.log(2) * float(process.memory) * clock.span,
                "season_sd": unit * float(process.spread[0, 1:].sum() / 2) ** 0.5,
            }
    return with_scale(model, pd.DataFrame.from_dict(lines, orient="index").rename_axis(["parameter", "of"]))
