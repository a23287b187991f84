"""A finished track without its single observations, which are the rows' own responses less the fit.

Forecasts need only each series' last state, and keep it exactly. The past keeps the means of blocks of rows.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray

from anchornet.data.disclosure import CLUSTER_ROWS, FEW_ROWS
from anchornet.features.rows import Rows
from anchornet.model.stages.drift.observations import Observations
from anchornet.model.stages.drift.process import CORE, Process
from anchornet.model.stages.drift.timeline import Timeline
from anchornet.model.stages.drift.track import Ends, Track, among
from anchornet.training.drift.residuals import Layer

BLOCKS = 100  # of one series, which show its path well enough. Beyond them a block grows, up to a cluster's rows
GAP = 10  # usual steps: a longer gap ends a block, if it has enough rows


def condensed(track: Track, rows: ndarray) -> Track:
    """`rows` has how many stand behind each observation."""
    return replace(track, observations=in_blocks(track, track.last, rows), ends=track.last)


def in_blocks(track: Track, ends: Ends, rows: ndarray) -> Observations:
    """Less the terms as they stand at the `ends`, which is how a prediction of the past adds them again."""
    seen = track.observations
    coefficients = ends.state.mean[among(ends.series, seen.series)[0], CORE:]
    seen = replace(seen, value=seen.value - (coefficients * track.terms.at(seen.time)).sum(1))
    return _means(seen, track.process.without_terms[track.places(seen.series)], _blocks(seen, rows))


def _blocks(seen: Observations, rows: ndarray) -> ndarray:
    """Each observation's block. A run of observations between two gaps is cut into blocks of about equal rows."""
    first, series = seen.starts, seen.starts.cumsum() - 1
    usual = 0.0 if first.all() else np.median(seen.gaps[~first])
    run = _numbered(first | (seen.gaps > GAP * usual), first, rows)
    wanted = (np.bincount(series, rows) / BLOCKS).clip(FEW_ROWS, CLUSTER_ROWS)[series]
    totals, opens = np.bincount(run, rows), np.diff(run, prepend=-1) > 0
    before = rows.cumsum() - rows - (totals.cumsum() - totals)[run]
    place = before * np.maximum(totals[run] // wanted, 1) // totals[run]
    return _numbered(opens | (np.diff(place, prepend=-1) != 0), first, rows)


def _numbered(starts: ndarray, first: ndarray, rows: ndarray) -> ndarray:
    """The parts that begin at `starts`. One with too few rows joins a neighbour, unless it is a whole series."""
    places, kept = np.flatnonzero(starts), starts.copy()
    held, opened = 0, 0
    for at, count in zip([*places.tolist(), len(rows)], [*np.add.reduceat(rows, places).tolist(), 0], strict=True):
        if at == len(rows) or first[at]:
            kept[opened] = held >= FEW_ROWS or first[opened]
        elif held < FEW_ROWS:
            kept[at], held = False, held + count
            continue
        held, opened = count, at
    return kept.cumsum() - 1


def _means(seen: Observations, process: Process, block: ndarray) -> Observations:
    """A block's mean is seen at its middle. What the drift does within the block adds to its error."""
    time, variance = seen.time.numpy(), (process.noise / seen.precision + seen.sampling).numpy()
    weight = 1 / np.bincount(block)[block]  # equal, so that no one row makes up a mean

    def mean(values: ndarray) -> ndarray:
        return np.bincount(block, weight * values)

    first = np.flatnonzero(np.diff(block, prepend=-1))
    middle = time[first] + mean(time - time[first][block])
    memory, walk, passing, noise = (
        own.numpy()[first] for own in (process.memory, process.walk, process.passing, process.noise)
    )
    loading, count, length = mean(seen.loading.numpy()), np.bincount(block), 2 * (middle - time[first])
    share, jump = mean(np.exp(-np.abs(time - middle[block]) / memory[block])), count * mean(seen.jump.numpy())
    # The mean of `count` evenly spaced values of an AR(1), and of a walk about its value in the middle.
    kept = np.exp(-length / np.maximum(count - 1, 1) / memory).clip(max=1 - 1e-6)
    averaged = (1 + kept) / (1 - kept) / count - 2 * kept * (1 - kept**count) / (count * (1 - kept)) ** 2
    within = passing * loading**2 * (averaged - share**2).clip(0) + walk * length / 12
    error = mean(weight * variance) + np.where(count > 1, within, 0.0)
    # A jump within a block shows partly in its own mean, and partly in the next one's. Its size is rounded.
    jump = (jump + np.roll(jump, 1) * ~seen.starts[first]) / 2
    jump = np.where(jump > 0, 4 ** (np.log2(jump + 1e-300) / 2).round(), 0.0)
    arrays = middle, mean(seen.value.numpy()), noise / error, loading, np.zeros(len(first)), share, jump
    return Observations(seen.series[first], *map(torch.from_numpy, arrays))


def condensed_timeline(timeline: Timeline, rows: Rows | None) -> Timeline:
    """Without the training `rows`, each observation is taken to be of one."""
    counts: list[ndarray] = [np.ones(len(track.observations)) for track in timeline.strands[0].tracks]
    if rows is not None and rows.time is not None:
        counts = [np.bincount(Layer(series.numpy(), rows.time.numpy()).cell) for series in timeline.series(rows)]
    strands = [replace(own, tracks=[*map(condensed, own.tracks, counts)]) for own in timeline.strands]
    return replace(timeline, strands=strands)
