"""Effects beside a column whose rare levels are pooled.

Shrinking a level's effect helps predictions, but hands the rest of it to any column that goes with the levels, as a
dose does with the clinic. So effects are taken from what varies within levels, as if each had an indicator.
"""

from dataclasses import replace

from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.predictors.ensemble.within import Within
from anchornet.model.problem import Problem
from anchornet.training.methods.erm.debiasing import SLOPE_PRECISION
from anchornet.training.references.one_way import backfit

MOST_CELLS = 2**22  # levels x inputs, for one column. Rarer levels than those that fit stay as they were predicted


def learn_within(problem: Problem, z: Tensor, rows: Rows) -> Within:
    """From the fit's z at its training rows."""
    assert rows.levels is not None
    centres, inputs = problem.family.leading, problem.inputs
    sizes = [min(levels, MOST_CELLS // max(inputs, centres)) for levels in problem.levels]
    score = problem.score(z, rows)
    information = (
        problem.information(z, replace(rows, censored=None), score).diagonal(0, -2, -1)[:, :centres].clamp_min(1e-12)
    )
    weight = rows.weight[:, None] * information

    def means(values: Tensor) -> list[Tensor]:
        assert rows.levels is not None
        found, _ = backfit(values.double(), weight.sum(1, keepdim=True), rows.levels, sizes, prior=1e-12)
        return [own.float() for own in found]

    shifts, precisions = backfit(score[:, :centres] / information, weight, rows.levels, sizes, SLOPE_PRECISION)
    sds = [own.rsqrt() for own in precisions]
    return Within(means(rows.x[:, :inputs]), shifts, sds, [] if rows.t is None else means(rows.t))
