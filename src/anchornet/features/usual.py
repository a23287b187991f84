"""A short cut for one row whose numbers are in their range and whose levels are known. It spares a DataFrame."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from anchornet.features.blocks.block import Encoded
from anchornet.features.blocks.levels import LevelBlock
from anchornet.features.blocks.numbers import NumberBlock, widened
from anchornet.features.encoder import Encoder, Encoding
from anchornet.features.rows import Rows

NUMBERS = (float, int, np.float64, np.int64)
LABELS = (str, int, bool, np.int64, np.bool_)
FIRST = pd.RangeIndex(1)


class UsualRow:
    """It gives what `Encoder.encode` does, or else None. Dates, arithmetic and roles still go through the `rest`."""

    def __init__(self, encoder: Encoder) -> None:
        plain = [(item, span) for item, span in zip(encoder.blocks, encoder.spans, strict=True) if item.term.plain]
        numbers = [(item, span) for item, span in plain if type(item) is NumberBlock and not item.date]
        self.levels: list[tuple[str, LevelBlock, slice, dict[Any, Encoded]]] = [
            (item.term.name, item, slice(span.start, span.stop), {}) for item, span in plain if type(item) is LevelBlock
        ]
        self.names = [item.term.name for item, _ in numbers]
        self.places = np.array([span[0] for _, span in numbers], int)
        self.low, self.high, self.centre, self.scale = (
            np.array([[*_straight(item), item.centre, item.scale] for item, _ in numbers]).reshape(-1, 4).T
        )
        self.x: np.ndarray = np.zeros((1, len(encoder.names)), encoder.dtype)
        for item, span in numbers:
            self.x[0, span[1:]] = np.negative(item.means)
        own = {id(item) for item, _ in numbers} | {id(item) for _, item, *_ in self.levels}
        others = [(item, span) for item, span in zip(encoder.blocks, encoder.spans, strict=True) if id(item) not in own]
        self.rest = replace(encoder, blocks=[item for item, _ in others])
        vars(self.rest)["dtype"] = encoder.dtype
        self.others = [place for _, span in others for place in span]
        self.needed = [*self.rest.predicting, *(name for item, _ in others for name in item.term.columns), *encoder.raw]
        self.needed += [encoder.strata.column] if encoder.strata else []
        self.applies = not self.rest.pooled and not any(
            own.aliases or own.convention == "," for own in encoder.readings.values()
        )
        self.plain = {"row": torch.zeros(1, dtype=torch.int64), "weight": torch.ones(1, dtype=torch.float64)}

    def encode(self, data: Any) -> tuple[Encoding, pd.Index] | None:
        if isinstance(data, pd.DataFrame) and len(data) == 1 and data.columns.is_unique:
            row, index = dict(zip(data.columns, data.to_numpy(object)[0], strict=True)), data.index
        elif isinstance(data, Mapping) and all(
            type(own) in NUMBERS + LABELS or pd.api.types.is_scalar(own) for own in data.values()
        ):
            row, index = dict(data), FIRST
        else:
            return None
        values = [row.get(name) for name in self.names]
        if (
            not self.applies
            or not all(type(own) in NUMBERS for own in values)
            or not all(name in row for name in self.needed)
        ):
            return None
        raw, x, pooled = np.array(values, float), self.x.copy(), []
        if not ((raw >= self.low) & (raw <= self.high)).all():
            return None
        x[0, self.places] = (raw - self.centre) / self.scale
        for name, item, span, met in self.levels:
            if type(value := row.get(name)) not in LABELS:
                return None
            if (key := (type(value), value)) not in met:
                if (found := item.encode(pd.DataFrame({name: [value]}))).outside[0]:
                    return None
                met[key] = found
            x[:, span] = met[key].values
            if (codes := met[key].levels) is not None:
                pooled.append(codes)
        fields = self.plain
        if self.needed:
            rest = self.rest.encode(self.rest.read({name: row[name] for name in self.needed}))
            if rest.outside or rest.remarks or rest.rows.unknown is not None:
                return None
            x[:, self.others], fields = rest.rows.x, rest.rows.fields()
        levels = {"levels": torch.from_numpy(np.column_stack(pooled))} if pooled else {}
        return Encoding(Rows(**fields | levels | {"x": torch.from_numpy(x)}), {}, []), index


def _straight(item: NumberBlock) -> tuple[float, float]:
    """The range in which it neither squashes a value nor flags it."""
    ranges = [widened(item.least, item.most), np.nextafter(item.credible, item.centre), *filter(None, [item.unbent])]
    return max(own[0] for own in ranges), min(own[1] for own in ranges)
