"""Free text as inputs, from its hashed words, pairs of words, and runs of letters."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import chain
from typing import Any

import mmh3
import numpy as np
import pandas as pd
import scipy  # which loads its parts only when they are used

from anchornet.data import disclosure
from anchornet.data.columns import is_text, kind_of, words
from anchornet.errors import InputError
from anchornet.features.blocks.block import STAND_INS, Column, Encoded, typical
from anchornet.features.blocks.ridge import PARTS, Ridge
from anchornet.features.blocks.scored import LEARNT_ROWS, REACH, ScoredBlock
from anchornet.features.rows import MISSING_NOW
from anchornet.runtime import lottery

SIZE = 2**20  # of the table of hashes
RUNS = (3, 4, 5)  # of letters within a word, which tie its forms and its misspellings together
RUN_COUNT = 0.3  # of a word's. A word has about ten runs, so they weigh as much together as it does
LEARNT_LETTERS, CHUNK_LETTERS = 2**23, 2**21  # over all the rows that are learnt from, and that are scored at a time
LEAST_SD = 0.5  # of the log length, so that where texts are all alike in it another is no far outlier
ANY = "(any text)"  # stands for a row's text where that may not be kept, and is averaged over as an unknown value is
# Prose has so many words in a usual row, and so many of its rows differ. Other text is a category.
PROSE_WORDS, PROSE_DISTINCT, LOOKED_AT = 4, 0.3, 2_000
_WORD = re.compile(r"\w+|[^\w\s]")  # a mark of punctuation is a word too


@dataclass(frozen=True, eq=False)
class TextBlock(ScoredBlock):
    """Its scores, and then the logarithm of its count of words. A gap is the empty text."""

    length: list[float]  # that logarithm's mean and sd
    typical: list[list[float]]  # the columns of some average rows, in the order of the first score
    has_gaps: bool  # in training. If not, one is an unknown text

    @property
    def names(self) -> list[str]:
        return [*super().names, f"{self.term.name} (length)"]

    def encode(self, frame: pd.DataFrame) -> Encoded:
        codes, texts = pd.factorize(_texts(self.term.evaluate(frame)))
        chunks = np.flatnonzero(np.diff(np.cumsum([len(own) for own in texts]) // CHUNK_LETTERS)) + 1
        values = np.concatenate([self._columns(*_hashed(own)) for own in np.split(texts, chunks)])
        unknown = (texts == ANY) | ((texts == "") & (not self.has_gaps))
        values = np.where(unknown[:, None], 0.0, values.clip(-REACH, REACH))
        return Encoded(values[codes], unknown[codes], np.where(unknown[codes], MISSING_NOW, 0), [])

    def _columns(self, counts: Any, part: np.ndarray, length: np.ndarray) -> np.ndarray:
        return np.column_stack([self.ridge.at(counts, part), (length - self.length[0]) / self.length[1]])

    def stand_ins(self, *, unseen: bool) -> np.ndarray:
        return np.array(self.typical) - np.mean(self.typical, 0)

    @classmethod
    def takes(cls, column: Column) -> bool:
        return column.kind == "text"

    @classmethod
    def learn(cls, column: Column) -> "TextBlock | None":
        term, values = column.term, column.term.evaluate(column.frame)
        if values.notna().any() and kind_of(values) != "category":
            raise InputError(f"{term.source} needs a column of text, and {term.name!r} holds {kind_of(values)}s.")
        texts = _texts(values)
        if len(set(texts)) < 2:
            return None
        order = lottery(np.arange(len(texts)), 0).argsort()[:LEARNT_ROWS]
        before = np.cumsum([0, *(len(own) for own in texts[order[:-1]])])
        chosen = np.sort(order[before < LEARNT_LETTERS])
        (counts, part, length), weight = _hashed(texts[chosen]), column.weight[chosen]
        ridge = Ridge.learn(counts, part, weight, column.targets(chosen), by_rarity=True)
        mean = float(np.average(length, weights=weight))
        moments = [mean, max(float(np.average((length - mean) ** 2, weights=weight) ** 0.5), LEAST_SD)]
        found = np.column_stack([ridge.at(counts, part), (length - mean) / moments[1]])
        has_gaps = bool((texts == "").sum() >= disclosure.FEW_ROWS)
        return cls(term.source, ridge, moments, _typical(found, weight), has_gaps)


def is_prose(values: pd.Series) -> bool:
    """A categorical's levels are taken as meant."""
    if not is_text(values):
        return False
    texts = _texts(values.iloc[:: max(1, len(values) // LOOKED_AT)])
    texts = texts[texts != ""]
    if len(set(texts)) < max(PROSE_DISTINCT * len(texts), STAND_INS):
        return False
    return bool(np.median([len(own.split()) for own in texts]) >= PROSE_WORDS) and kind_of(values) == "category"


def _texts(values: pd.Series) -> np.ndarray:
    return np.array(["" if pd.isna(own) else str(own).strip() for own in words(values).to_numpy(object)], dtype=object)


def _hashed(texts: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """Each text's sparse features, of length 1; its part; and the logarithm of its count of words."""
    each = [_WORD.findall(unicodedata.normalize("NFKC", own).casefold()) or [""] for own in texts]
    lengths = np.array([len(own) for own in each], dtype=np.int64)
    codes, vocabulary = pd.factorize(np.array(list(chain.from_iterable(each)), dtype=object))
    row, word = np.arange(len(texts)).repeat(lengths), np.array([_hash(own) for own in vocabulary], np.int64)[codes]
    follows = row[1:] == row[:-1]
    pairs = (word[:-1] * (SIZE + 3) + word[1:])[follows] % (SIZE - 3)  # a prime, so that the order counts
    runs = [_runs(f" {own} ") for own in vocabulary]
    owners = np.arange(len(runs)).repeat([*map(len, runs)])
    of_words = _counts(owners, list(chain.from_iterable(runs)), (len(runs), SIZE))
    counts = _counts(np.r_[row, row[1:][follows]], np.r_[word % SIZE, pairs], (len(texts), SIZE))
    counts += RUN_COUNT * _counts(row, codes, (len(texts), len(vocabulary))) @ of_words
    counts.data /= np.sqrt(counts.power(2).sum(1)).repeat(np.diff(counts.indptr))
    return counts, np.bincount(row, word % PARTS, len(texts)).astype(np.int64) % PARTS, np.log(lengths)


def _runs(word: str) -> list[int]:
    return [_hash(word[at : at + size], 1) % SIZE for size in RUNS for at in range(len(word) + 1 - size)]


def _hash(text: str, seed: int = 0) -> int:
    return mmh3.hash(text.encode(errors="backslashreplace"), seed, signed=False)


def _counts(rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
    """On a log scale, since a word that comes again says less."""
    counts = scipy.sparse.csr_array((np.ones(len(rows)), (np.asarray(rows, int), np.asarray(columns, int))), shape)
    counts.data = 1 + np.log(counts.data)
    return counts


def _typical(columns: np.ndarray, weight: np.ndarray) -> list[list[float]]:
    """Means of runs of rows, which are long enough to hide any one."""
    order = columns[:, 0].argsort(kind="stable")
    runs = np.array_split(order, int(np.clip(len(order) // disclosure.FEW_ROWS, 1, STAND_INS)))
    chosen = typical(np.arange(len(runs)), np.array([weight[own].sum() for own in runs]))
    return [np.average(columns[runs[at]], 0, weight[runs[at]]).tolist() for at in chosen]
