"""A finished track without its single observations, which are the rows' own responses less the fit.

Forecasts need only each series' last state, and keep it exactly. The past keeps the means of blocks of rows.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray

from anchornet.data.disclosure import CLUSTER_ROWS, FEW_ROWS
from anchornet.features.rows import Rows
from anchornet.model.stages.drift.process import Process
from anchornet.model.stages.drift.timeline import Timeline
from anchornet.model.stages.drift.track import Ends, Observations, Track, keys_of
from anchornet.training.stages.drift.residuals import Layer

BLOCKS = 100  # of one series, which show its path well enough. Beyond them a block grows, up to a cluster's rows
GAP = 10  # usual steps: a longer gap ends a block, if it has enough rows
SILENT = 1e-30  # the precision of an observation that only marks a state's place


def condensed(track: Track, rows: ndarray) -> Track:
    """`rows` has how many stand behind each observation."""
    return marked(track.process, in_blocks(track, rows), ends_of(track))


def ends_of(track: Track) -> Ends:
    seen, found = track.observations, track.filtered
    last = np.flatnonzero(np.diff(seen.series.numpy(), append=-1))
    return Ends(seen.series[last], seen.time[last], *map(torch.from_numpy, (found.mean[last], found.covariance[last])))


def marked(process: Process, past: Observations, ends: Ends) -> Track:
    """With a silent observation at each series' end. It has the loading of the one before it, or else 1."""
    before = np.searchsorted(past.keys, keys_of(ends.series.numpy(), ends.time.numpy()), side="right") - 1
    loading, zeros = torch.where(past.series[before] == ends.series, past.loading[before], 1.0), 0 * ends.time
    return Track(
        process, past.joined(Observations(ends.series, ends.time, zeros, zeros + SILENT, loading, zeros)), ends
    )


def in_blocks(track: Track, rows: ndarray) -> Observations:
    return _means(track, _blocks(track.observations, rows))


def _blocks(seen: Observations, rows: ndarray) -> ndarray:
    """Each observation's block. A run of observations between two gaps is cut into blocks of about equal rows."""
    (gaps, step), series = seen.steps, np.unique(seen.series, return_inverse=True)[1]
    first, usual = step < 0, np.median(gaps[step[step >= 0]]) if (step >= 0).any() else 0.0
    run = _numbered(first | (gaps[step] > GAP * usual), first, rows)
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


def _means(track: Track, block: ndarray) -> Observations:
    """A block's mean is seen at its middle. What the drift does within the block adds to its error."""
    seen, process, time = track.observations, track.process, track.observations.time.numpy()
    variance = (process.noise / seen.precision + seen.sampling).numpy()
    weight = 1 / np.bincount(block)[block]  # equal, so that no one row makes up a mean

    def mean(values: ndarray) -> ndarray:
        return np.bincount(block, weight * values)

    first = np.flatnonzero(np.diff(block, prepend=-1))
    middle = time[first] + mean(time - time[first][block])
    loading, count, length = mean(seen.loading.numpy()), np.bincount(block), 2 * (middle - time[first])
    share = mean(np.exp(-np.abs(time - middle[block]) / process.memory))
    # The mean of `count` evenly spaced values of an AR(1), and of a walk about its value in the middle.
    kept = np.exp(-length / np.maximum(count - 1, 1) / process.memory).clip(max=1 - 1e-6)
    passing = (1 + kept) / (1 - kept) / count - 2 * kept * (1 - kept**count) / (count * (1 - kept)) ** 2
    within = process.passing * loading**2 * (passing - share**2).clip(0) + process.walk * length / 12
    error = mean(weight * variance) + np.where(count > 1, within, 0.0)
    arrays = middle, mean(seen.value.numpy()), process.noise / error, loading, np.zeros(len(first)), share
    return Observations(seen.series[first], *map(torch.from_numpy, arrays))


def condensed_timeline(timeline: Timeline, rows: Rows | None) -> Timeline:
    """Without the training `rows`, each observation is taken to be of one."""
    counts: list[ndarray] = [np.ones(len(track.observations)) for track in timeline.strands[0].tracks]
    if rows is not None and rows.time is not None:
        counts = [np.bincount(Layer(series, rows.time.numpy()).cell) for series in timeline.series(rows)]
    strands = [replace(own, tracks=[*map(condensed, own.tracks, counts)]) for own in timeline.strands]
    return replace(timeline, strands=strands)
