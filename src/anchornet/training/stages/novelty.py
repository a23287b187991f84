"""The clusters of the training rows, and how strange the rows are that were held out of them."""

from dataclasses import replace

import torch

from anchornet.features.rows import Rows
from anchornet.features.support import Support
from anchornet.model import scoring
from anchornet.model.model import Model
from anchornet.model.novelty import Novelty, measures
from anchornet.model.stages.monotone.constraint import Monotone
from anchornet.runtime import lottery

SHARE, MOST_ROWS = 0.2, 1_000  # that are held out
FEWEST_ROWS = 20  # with fewer of those, all the rows make the clusters and are measured too


def learn_support(sample: Rows, numeric: list[int]) -> tuple[Support, Rows]:
    """Also gives the rows that were held out, with their units whole."""
    held = torch.from_numpy(lottery(scoring.units(sample), 1) < min(SHARE, MOST_ROWS / len(sample)))
    if min(held.sum(), (~held).sum()) < FEWEST_ROWS:
        return Support.learn(sample.x, numeric), sample[:: -(-len(sample) // MOST_ROWS)]
    support = Support.learn(sample.x[~held], numeric)
    return support.reaching(support.nearest(sample.x[held])[0]), sample[held]


def with_novelty(model: Model, held: Rows) -> Model:
    marginals = model.without(Monotone).quick.predictive(held).marginals  # that stage moves all the members alike
    return replace(model, novelty=Novelty.of(measures(model.problem, model.support.nearest(held.x)[0], marginals)))
