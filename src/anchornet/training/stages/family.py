"""A family's last settings, which only a finished predictor can decide."""

import torch

from anchornet.families import causes, noise
from anchornet.model import scoring
from anchornet.model.distribution import quadrature
from anchornet.model.model import Model
from anchornet.runtime import GOLDEN
from anchornet.training.preparation import choice, pilots, response
from anchornet.training.stages.training import Training

WARP_ROWS, WARP_NODES = 2_000, 8  # rows, evenly spaced in y, and points of each, which place a mean within about 1%
MEMBERS = 12  # that stand for the ensemble
SHAPE_ROWS = 50  # fewer could not pay for one
FLOOR_ROWS = 500  # whose predictions tell how much of the normal lies below zero
MISSED = 2.0  # negative responses that the normal expects of the table. Seeing none of so many is a sign of a floor


def settled(model: Model, training: Training) -> Model:
    return _floored(_reclocked(_rewarped(_reshaped(model, training), training), training), training)


def _reshaped(model: Model, training: Training) -> Model:
    """Where "auto" picked a normal noise, with the shape that the held-out errors have. A drift has seen those rows."""
    source = training.prepared.source
    if not model.spec.picked or model.family.latent.name != "normal" or model.encoder.clock or source.rows < SHAPE_ROWS:
        return model
    if training.folds:
        held = training.out_of_fold(model)
    else:
        held = pilots.predictions(model.spec, model.problem, source.subset(pilots.ROWS))
    shape, _ = noise.learn(scoring.normal_errors(held))
    if shape and not training.folds:  # a pilot's errors say nothing of the fit's own scale
        shape = shape.standardised()
    return model.with_settings(noise.with_noise(model.settings, shape))


def _rewarped(model: Model, training: Training) -> Model:
    """With the warp under which the predictions of the training rows together have their distribution of y."""
    sample, family = training.prepared.source.sample, model.family
    # A drift is learnt on the warped scale as it stands. The other two hide y's distribution.
    if not family.warped or sample.time is not None or sample.upper is not None or sample.entry is not None:
        return model
    assert sample.y is not None
    ranks = (torch.arange(count := min(len(sample), WARP_ROWS)) + 0.5).double() * len(sample) / count
    rows = sample[sample.y.argsort(stable=True)[ranks.long()]]
    shares, eta = quadrature.nodes(family, model.quick.predictive(rows).marginals)
    places = torch.arange(WARP_NODES * count).double().view(count, -1).T * GOLDEN % 1
    chosen = torch.searchsorted(shares.cumsum(0)[:-1].contiguous(), places.contiguous())
    weight = (rows.weight / rows.weight.sum()).repeat(WARP_NODES) / WARP_NODES
    return model.with_settings(
        family.plain.rewarped(model.settings, weight, eta[chosen, torch.arange(count)].flatten(0, 1))
    )


def _reclocked(model: Model, training: Training) -> Model:
    """The clocks were learnt without the columns, and so bent for differences that the fit now explains."""
    found = likeliest_causes(model, training, clocks=True)
    return model if found is None else model.with_settings(model.settings | {"speeds": found[0]})


def likeliest_causes(model: Model, training: Training, *, clocks: bool) -> tuple[list, torch.Tensor] | None:
    """See `Causes.likeliest`. Only networks that stop early fall short of it."""
    if not isinstance(family := model.family, causes.Causes) or not training.method.stops_early:
        return None
    rows = training.prepared.source.subset(causes.ROWS)
    found = model.quick.predictive(rows).marginals
    places = (torch.arange(MEMBERS).double() + 0.5) / MEMBERS
    eta = found.mean[torch.searchsorted(found.weights.cumsum(0)[:-1].contiguous(), places)]
    return family.likeliest(response.responses(rows, None), eta, family.leading, clocks=clocks)


def _floored(model: Model, training: Training) -> Model:
    """Where "auto" picked the normal for a response that is never negative, its mass below zero goes to zero."""
    source = training.source
    assert source.sample.y is not None
    if not model.spec.picked or model.family.name != "normal" or source.rows < choice.FEWEST_ROWS:
        return model
    if source.sample.y.min() < 0 or (source.sample.censored is not None and (source.sample.censored < 0).any()):
        return model
    below = model.quick.predictive(source.subset(FLOOR_ROWS)).cdf(0.0)
    return model.with_settings(model.settings | {"floor": 0.0}) if source.rows * below.mean() >= MISSED else model
