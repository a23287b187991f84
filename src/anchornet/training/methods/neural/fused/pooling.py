"""The steps of `Pooling` whose matrices are too small for torch to be quick, as numba loops. It defines them."""

import numpy as np
from numpy import ndarray

from anchornet.compiled import compiler, kept_small

_entry = compiler("contract", "reassoc", "nsz", "arcp", allocates=False)
_f = np.float32


@_entry
def add_rows(
    own: ndarray,
    score: ndarray,
    fisher: ndarray,
    bend: float,
    x: ndarray,
    group: ndarray,
    cell: ndarray,
    totals: tuple[ndarray, ndarray, ndarray],
    shared: tuple[ndarray, ndarray],
    room: ndarray,
) -> None:
    """For one member. Add to the groups' score, information and cross terms; and fill each row's `shared` score and
    gram, which go on to a matrix product. `room` is (3, q, q).
    """
    kept_small()
    (of_groups, of_cells, cross), (shared_score, gram), q = totals, shared, score.shape[1]
    leaned, of_own, of_leaned = room[0], room[1], room[2]
    for i in range(len(score)):
        for a in range(q):
            for b in range(q):
                leaned[a, b] = (1 - bend) * own[i, a, b] + (bend if a == b else 0.0)
        for a in range(q):
            for b in range(q):
                of_own[a, b] = of_leaned[a, b] = 0.0
                for c in range(q):
                    of_own[a, b] += fisher[i, a, c] * own[i, c, b]
                    of_leaned[a, b] += fisher[i, a, c] * leaned[c, b]
        for a in range(q):
            pull = shared_score[i, a] = 0.0
            for c in range(q):
                pull += own[i, c, a] * score[i, c]
                shared_score[i, a] += leaned[c, a] * score[i, c]
            for factor in range(group.shape[1]):
                of_groups[group[i, factor], a] += pull
            for b in range(q):
                information = both = gram[i, a, b] = 0.0
                for c in range(q):
                    information += own[i, c, a] * of_own[c, b]
                    both += own[i, c, a] * of_leaned[c, b]
                    gram[i, a, b] += leaned[c, a] * of_leaned[c, b]
                for place in range(cell.shape[1]):
                    of_cells[cell[i, place], a, b] += information
                for factor in range(group.shape[1]):
                    for k in range(x.shape[1]):
                        cross[group[i, factor], a, k, b] += both * x[i, k]
