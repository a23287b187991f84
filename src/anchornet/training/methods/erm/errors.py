"""The ensemble's sampling error, and the wider one with which effects are estimated."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.features.sources import MemorySource, Source
from anchornet.model.latent import symmetric_root
from anchornet.model.predictors.ensemble.calibration import Calibration
from anchornet.model.predictors.ensemble.residualised import Residualised
from anchornet.model.predictors.ensemble.time_input import with_time_input
from anchornet.model.predictors.ensemble.within import Within
from anchornet.model.predictors.joint_error import JointError
from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.predictors.neural.sampling_error import SamplingError
from anchornet.training.methods import sandwich
from anchornet.training.methods.erm import debiasing
from anchornet.training.methods.erm.plan import Plan
from anchornet.training.methods.erm.residualising import learn_residualised
from anchornet.training.methods.erm.within import learn_within
from anchornet.training.methods.neural.sampling_error import centre_of, learn_sampling_error, sampling_excess
from anchornet.training.references.precision import Precision
from anchornet.training.references.statistics import add_by_group

# For the sampling error. Where levels are pooled, effects rest on so many rows alone.
ROWS = 50_000
CHUNK = 2**13


class Errors(NamedTuple):
    """As the fields of `Ensemble`."""

    sampling: SamplingError
    loosening: Tensor
    correction: Tensor
    residualised: Residualised | None
    within: Within | None = None
    within_error: SamplingError | None = None


def learn(plan: Plan, members: Networks, shares: Tensor) -> Errors:
    function, source = plan.function, plan.source
    if plan.levels is None:
        return _errors(function, members, shares, source, corrects=True)
    # A level's rows may describe it to themselves here, since all that they share is taken out.
    rows = with_time_input(plan.levels.whole.filled(source.subset(ROWS), function.problem.inputs))
    z = torch.tensordot(shares, members.at(function, rows)[0].double(), 1)
    within = learn_within(function.problem, z, rows)
    for_effects = _errors(function, members, shares, MemorySource(within.centred(rows)), corrects=True)
    sampling = _errors(function, members, shares, source, corrects=False).sampling
    return for_effects._replace(sampling=sampling, within=within, within_error=for_effects.sampling)


def of_references(plan: Plan, networks: Networks, calibration: Calibration) -> tuple[Networks, JointError | None]:
    """With several factors, the members' independent roots give way to one account of how the groups' errors go
    together, taken at the members' average.
    """
    function, problem, cells, shares = plan.function, plan.function.problem, plan.cells, calibration.shares
    if len(problem.factors) < 2:
        return networks, None
    members, information = calibration.networks(networks), shares.new_zeros(len(cells), problem.q, problem.q)
    for batch in plan.source.chunks(CHUNK):
        z = centre_of(function, members, shares, batch)
        of_rows = problem.information(z, batch, problem.score(z, batch)) * batch.weight[:, None, None]
        add_by_group(information, of_rows, cells.position(batch.group))
    root, shared = Precision(cells, information, torch.tensordot(shares, networks.spread.double(), 1)).errors()
    return replace(networks, root=root.float().expand_as(networks.root)), JointError.of(problem.factors, shared)


def _errors(function: Anchored, members: Networks, shares: Tensor, source: Source, *, corrects: bool) -> Errors:
    error = learn_sampling_error(function, members, shares, source, ROWS)
    loosening = debiasing.loosening(function.problem, error)
    correction = error.root.new_zeros(len(members), error.terms)
    fitted, residualised = debiasing.Fitted(function, members, source), None
    if corrects and len(error.root) <= function.problem.inputs and function.has_a:
        residualised = learn_residualised(fitted, shares)
    elif corrects:
        correction = debiasing.correction(fitted, error.times(loosening)) @ loosening.T
    if not sandwich.is_needed(function.problem, source):
        return Errors(error, loosening, correction, residualised)

    def robust(own: SamplingError) -> Tensor:
        return symmetric_root(torch.eye(own.terms) + sampling_excess(own, function, members, shares, source))

    root = robust(error)
    # The loosening and the correction multiply the error that is kept, so they must first take this root out again.
    undo = torch.linalg.pinv(root, hermitian=True)
    return Errors(error.times(root), undo @ loosening @ robust(error.times(loosening)), correction @ undo, residualised)
