"""Whether the rows' own survival curve levels off while enough of them are still followed."""

import math

import numpy as np

from anchornet.families.base import Responses

FOLLOWED = 10  # rows, that must outlast a time for the curve to be known there
LATE = 2 / 3  # of the follow-up, from which the curve must be level
LEVEL = 0.07  # the most that the hazard may then be, over what it was while most events came
MOST = 0.9  # of the events
EXPECTED = 10  # events, that the earlier hazard must promise there, for their absence to be no luck


def horizon(responses: Responses) -> float:
    """How long several rows were followed, rounded down to two digits so that it is no row's time."""
    time = np.sort(responses.y)[max(len(responses.y) - FOLLOWED, len(responses.y) // 2)]
    unit = 10.0 ** (math.floor(math.log10(time)) - 1)
    return float(f"{time // unit * unit:.2g}")


def levels_off(responses: Responses) -> bool:
    y, weight, ended = responses.y, responses.weight / responses.weight.mean(), responses.sides != 1
    if ended.sum() < FOLLOWED or (~ended).sum() < FOLLOWED or y.min() <= 0:
        return False
    entry = np.zeros(len(y)) if responses.entry is None else responses.entry.clip(0)

    def counted(start: float, end: float) -> tuple[float, float]:
        """The events between two times, and the time that rows spent at risk there."""
        return weight @ (ended & (y > start) & (y <= end)), weight @ (y.clip(start, end) - entry.clip(start, end))

    (early, lived), (late, lasted) = (
        counted(0.0, np.quantile(y[ended], MOST)),
        counted(LATE * np.sort(y)[-FOLLOWED], y.max()),
    )
    expected = lasted * early / max(lived, 1e-300)
    return bool(expected >= EXPECTED and late <= LEVEL * expected)
