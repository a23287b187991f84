"""An input that says how late a row is, for a table in time order.

The trend itself is not the networks' to learn. But what a weekday or a price does can change over the years, and so can
the noise. With this they follow that, and beyond the training rows they keep to how things last stood.
"""

import math
from dataclasses import replace

import torch

from anchornet.features.rows import Rows

SCALE = math.sqrt(12)  # gives evenly spaced times an sd of 1


def with_time_input(batch: Rows) -> Rows:
    if batch.time is None:
        return batch
    position = SCALE * (batch.time.clamp(0, 1) - 0.5)
    return replace(batch, x=torch.cat([batch.x, position[:, None].to(batch.x)], 1))
