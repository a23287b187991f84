"""How much wider the predictions of a fit to very few rows must be."""

from anchornet.model.model import Model
from anchornet.model.stages.small_sample import SmallSample
from anchornet.training.stages.training import Training

FEW_ROWS = 20
PRIOR_ROWS = 2.0  # that vouch for a noise as large as the response's whole spread


def learn_small_sample(model: Model, training: Training) -> SmallSample | None:
    """The variance is the prior's share of the degrees of freedom for the noise, times the variance that a fit without
    covariates would predict (Student's). It fades out at FEW_ROWS. A family without a spread has no noise to mistake.
    """
    problem, rows = model.problem, training.prepared.effective_rows
    if rows >= FEW_ROWS or not problem.spreads.any() or not training.method.may_overfit_noise(problem):
        return None
    residual = max(rows - problem.inputs - 1, 0.0)
    student = (rows + 1) / max(rows - 3, 1.0)
    return SmallSample(PRIOR_ROWS / (PRIOR_ROWS + residual) * student * (1 - rows / FEW_ROWS))
