"""Quick fits to a part of the table, by whose held-out rows a fit settles what the user left open."""

from dataclasses import replace

from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.latent import marginals_of
from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.model.problem import Problem
from anchornet.model.scoring import Predicted
from anchornet.runtime import Runtime
from anchornet.spec.spec import Spec
from anchornet.training.folds.stopping import Split
from anchornet.training.methods import ERM
from anchornet.training.methods.latent import additive
from anchornet.training.methods.latent.selection import Selection, shaped

ROWS = 4_000  # more would seldom change a choice
SHARE = 0.25  # of the rows, in a fold
FEW_ROWS = 500  # below which every fold is scored, and not only two
WEIGHTS = 300  # of a linear or spline pilot, beyond which networks are quicker
KNOTS = 6


def predictions(spec: Spec, problem: Problem, rows: Rows, *, every_fold: bool = False) -> list[Predicted]:
    """Of rows that do not depend on the family. Networks stand in for a method that is slow, or blind to time."""
    problem = replace(problem, network=None, components=[own for own in problem.components if own == "additive"])
    split, folds = Split(share=SHARE, seed=spec.seed), list(range(4 if every_fold or len(rows) < FEW_ROWS else 2))
    bent = additive.bending(problem, linear=spec.method.linear)
    terms = problem.inputs + KNOTS * len(bent)
    if not spec.method.readable or spec.time or terms * problem.q > WEIGHTS:
        networks = spec.method if isinstance(spec.method, ERM) else ERM()
        return networks.pilot(problem, MemorySource(rows), split, len(folds))
    prior, found = additive.terms(problem, rows, additive.even_knots(rows, bent, KNOTS)), []
    for trains in split.holdout(folds).trains(rows):
        source, held = MemorySource(rows[trains]), rows[~trains]
        selection = Selection(problem, source, Runtime(progress=False), shaped(problem), prior, pilot=True)
        predictor = selection.fit(LatentPosterior)
        marginals = marginals_of(problem, predictor.latent(held), held)
        found.append((Predictive(problem.family, marginals, trials=held.trials), held))
    return found
