"""Shapley values of a function of some players, each of which is a row's own or a background row's."""

import math
from typing import NamedTuple

import numpy as np

WALKS = 32  # the fewest orders of the players, over all the background rows
EXACT = 8  # up to so many players, every coalition is evaluated
EXACT_COST = 2**11  # unless that takes more evaluations of the fit than this, for each background row


class Coalitions(NamedTuple):
    """What to evaluate for one row, and how the values give the contributions.

    A background row with no player of the row's, and the row itself, are the same for many, and are not listed.
    """

    background: np.ndarray  # (coalitions,)
    own: np.ndarray  # (coalitions, players): which players are the row's
    of_mixed: np.ndarray  # (coalitions, players)
    of_background: np.ndarray  # (background rows, players)
    of_row: np.ndarray  # (players,)

    @classmethod
    def of(cls, players: int, shares: np.ndarray, cost: int = 1) -> "Coalitions":
        """One coalition takes `cost` evaluations."""
        exact = players <= EXACT and cost * 2**players <= EXACT_COST
        return cls._all(players, shares) if exact else cls._walked(players, shares)

    def contributions(self, mixed: np.ndarray, background: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(rows, players), from values of the shapes (rows, coalitions), (background rows,) and (rows,)."""
        return mixed @ self.of_mixed + background @ self.of_background + rows[:, None] * self.of_row

    @classmethod
    def _all(cls, players: int, shares: np.ndarray) -> "Coalitions":
        own = (np.arange(1, 2**players - 1)[:, None] >> np.arange(players)) % 2 == 1
        chance = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)])
        sizes = own.sum(1, keepdims=True)
        weights = np.where(own, chance[sizes - 1], -chance[sizes])
        background, each = np.arange(len(shares)).repeat(len(own)), np.full(players, 1 / players)
        return cls(
            background, np.tile(own, (len(shares), 1)), np.kron(shares[:, None], weights), -np.outer(shares, each), each
        )

    @classmethod
    def _walked(cls, players: int, shares: np.ndarray) -> "Coalitions":
        """Each walk swaps the players in one at a time, so its steps sum to the whole. Orders come with their
        reverses, which makes a pair exact for effects of one or two players.
        """
        each = math.ceil(WALKS / len(shares))
        starts = np.arange(len(shares)).repeat(each)
        random = np.random.default_rng(0)
        ranks = np.array([random.permutation(players) for _ in starts[::2]])
        ranks = np.stack([ranks, players - 1 - ranks], 1).reshape(-1, players)[: len(starts)]
        weight, steps = shares[starts, None] / each, np.arange(1, players)[:, None]
        of_mixed = weight[..., None] * ((ranks[:, None] == steps - 1) * 1.0 - (ranks[:, None] == steps))
        of_background = -(weight * (ranks == 0)).reshape(len(shares), each, players).sum(1)
        return cls(
            background=starts.repeat(players - 1),
            own=(ranks[:, None] < steps).reshape(-1, players),
            of_mixed=of_mixed.reshape(-1, players),
            of_background=of_background,
            of_row=(weight * (ranks == players - 1)).sum(0),
        )
