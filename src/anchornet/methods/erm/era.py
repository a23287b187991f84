"""An input that says how late a row is, for a table in time order.

The trend itself is not the networks' to learn. But what a weekday or a price does can change over the years, and so can
the noise. With this they follow that, and beyond the training rows they keep to how things last stood.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from anchornet.data.batches import Batch

SCALE = math.sqrt(12)  # gives evenly spaced times an sd of 1


def with_era(batch: Batch) -> Batch:
    if batch.time is None:
        return batch
    era = SCALE * (batch.time.clamp(0, 1) - 0.5)
    return replace(batch, x=torch.cat([batch.x, era[:, None].to(batch.x)], 1))


def as_forecast(rows: Batch, held: Tensor) -> Batch:
    """With the era of each held-out block kept at its start, as a forecast's is. The rows must have their era."""
    assert rows.fold is not None
    x = rows.x.clone()
    for fold in rows.fold[held].unique():
        x[rows.fold == fold, -1] = x[rows.fold == fold, -1].min()
    return replace(rows, x=x)
