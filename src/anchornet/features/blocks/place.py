"""Two coordinates together as inputs, from the corners of their cells in grids of many sizes.

A ridge regression on those is much like kriging, and its file holds only corners that several rows share.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy  # which loads its parts only when they are used
import torch
from torch import Tensor

from anchornet.data import disclosure
from anchornet.data.columns import kind_of, numbers
from anchornet.errors import InputError
from anchornet.features.blocks.block import STAND_INS, Column, Encoded
from anchornet.features.blocks.ridge import PARTS, Ridge
from anchornet.features.blocks.scored import LEARNT_ROWS, REACH, ScoredBlock
from anchornet.runtime import lottery
from anchornet.spec.formula import column as term_of

SIZE = 262_139  # of the table of hashes: a prime
FACTORS = (92_821.0, 53_987.0, 7_919.0)  # on a corner's two whole coordinates and on its grid, in its hash
GRIDS = 11  # each with cells half as wide as the last, from the usual distance to the centre
TURN = 2.4  # radians from one grid to the next, so that no two share a direction
FARTHEST = 1e5  # usual distances, up to which a hash is exact in float64
CHUNK = 2**13  # rows at a time
FEWEST_PLACES = 100  # distinct ones, with which "." takes two columns as a place
_LATITUDE = re.compile(r"(?<![A-Za-z])lat(itude)?(?![a-z])|(?<=[a-z])(?-i:Lat)(itude)?(?![a-z])", re.I)
_LONGITUDE = re.compile(
    r"(?<![A-Za-z])(lng|lon(g|gitude)?)(?![a-z])|(?<=[a-z])(?-i:L)(ng|on(g|gitude)?)(?![a-z])", re.I
)


@dataclass(frozen=True, eq=False)
class Map:
    """Coordinates, less the `centre` and over the `units`, are distances that are alike in both directions."""

    centre: list[float]
    units: list[float]

    def corners(self, places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's hashed corners and its share of each, both (rows, 4 GRIDS); and its part. A gap has no shares."""
        grid = torch.arange(GRIDS, dtype=torch.float64)
        points = (places - torch.tensor(self.centre, dtype=torch.float64)) / torch.tensor(
            self.units, dtype=torch.float64
        )
        known = (points.abs() < FARTHEST).all(1, keepdim=True)
        north, east = torch.where(known, points, 0.0).split(1, 1)
        cos, sin = (TURN * grid).cos() * 2**grid, (TURN * grid).sin() * 2**grid
        turned = north * cos + east * sin, east * cos - north * sin
        cell = turned[0].floor() * FACTORS[0] + turned[1].floor() * FACTORS[1] + grid * FACTORS[2]
        up, across = (own - own.floor() for own in turned)
        hashes = torch.cat([cell, cell + FACTORS[0], cell + FACTORS[1], cell + sum(FACTORS[:2])], 1) % SIZE
        shares = torch.cat([(1 - up) * (1 - across), up * (1 - across), (1 - up) * across, up * across], 1)
        return hashes.long(), shares * known.double(), (cell[:, -1] % SIZE % PARTS).long()

    @classmethod
    def of(cls, places: np.ndarray) -> "Map":
        """Degrees of longitude are shorter away from the equator. Other numbers are taken as a plane's."""
        centre = np.median(places, 0)
        aspect = np.array([1.0, math.cos(math.radians(min(abs(centre[0]), 85))) if _are_degrees(places) else 1.0])
        distances = np.hypot(*((places - centre) * aspect).T)
        usual = float(np.median(distances[distances > 0]))
        rounded = [disclosure.rounded(float(own), 10 * usual) for own in centre]
        return cls(rounded, (disclosure.rounded(usual, usual) / aspect.round(2)).tolist())


@dataclass(frozen=True, eq=False)
class PlaceBlock(ScoredBlock):
    """The coordinates are inputs too. They say what is unusual, and stand in for a gap, whose scores are average."""

    map: Map

    def scores(self, places: Tensor) -> Tensor:
        hashes, shares, part = self.map.corners(places)
        weights, lines = self.ridge.weights.flatten(0, 1), self.ridge.lines[hashes]
        first = part * self.ridge.weights.shape[1]
        found = (weights[first[:, None] + lines].double() * (shares * (lines > 0).double())[..., None]).sum(1)
        return torch.where(shares.sum(1, keepdim=True) > 0, found + weights[first].double(), 0.0).clamp(-REACH, REACH)

    def encode(self, frame: pd.DataFrame) -> Encoded:
        places, nothing = torch.from_numpy(_places(frame, self.term.columns)), np.zeros(len(frame), dtype=np.int64)
        return Encoded(torch.cat([*map(self.scores, places.split(CHUNK))]).numpy(), nothing > 0, nothing, [])

    def stand_ins(self, *, unseen: bool) -> np.ndarray:
        return np.zeros((STAND_INS, self.ridge.scores))

    @classmethod
    def takes(cls, column: Column) -> bool:
        return column.kind == "place"

    @classmethod
    def learn(cls, column: Column) -> "PlaceBlock | None":
        term, frame = column.term, column.frame
        for name in term.columns:
            if kind_of(frame[name]) != "number":
                raise InputError(f"{term.source} needs two columns of numbers, and {name!r} is not one.")
        places = _places(frame, term.columns)
        known = np.flatnonzero(np.isfinite(places).all(1))
        chosen = np.sort(known[lottery(known, 0).argsort()[:LEARNT_ROWS]])
        if len(np.unique(places[chosen], axis=0)) < 2:
            return None
        own = Map.of(places[chosen])
        hashes, shares, part = (each.numpy() for each in own.corners(torch.from_numpy(places[chosen])))
        rows = np.arange(len(chosen)).repeat(hashes.shape[1])
        counts = scipy.sparse.csr_array((shares.ravel(), (rows, hashes.ravel())), (len(chosen), SIZE))
        ridge = Ridge.learn(counts, part, column.weight[chosen], column.targets(chosen), by_rarity=False)
        return cls(term.source, ridge, own)


def coordinates(frame: pd.DataFrame, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The pairs whose names differ only as latitude and longitude do, and whose values could be those."""
    longitudes = {_LONGITUDE.sub("", name, 1).lower(): name for name in names if _LONGITUDE.search(name)}
    for name in (name for name in names if _LATITUDE.search(name)):
        other = longitudes.get(_LATITUDE.sub("", name, 1).lower())
        if other and {kind_of(frame[name]), kind_of(frame[other])} == {"number"}:
            places = _places(frame, [name, other])
            places = np.unique(places[np.isfinite(places).all(1)], axis=0)
            if len(places) >= FEWEST_PLACES and _are_degrees(places):
                yield name, other


def _places(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    return np.column_stack([numbers(term_of(name).evaluate(frame)) for name in names])


def _are_degrees(places: np.ndarray) -> bool:
    """A few may be codes for a gap."""
    return bool((np.quantile(np.abs(places), 0.9, axis=0) <= [90, 360]).all())
