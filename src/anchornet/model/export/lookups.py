"""From a column of text to the codes of its levels or groups, for all the rows at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from anchornet.data import disclosure, labels
from anchornet.data.columns import MISSING_WORDS
from anchornet.features.factors import Factor
from anchornet.model.export.graph import Graph

TRUTHS = {"True": ["true", "TRUE"], "False": ["false", "FALSE"]}
GAPS = sorted({"None", "NaN", "NaT", *MISSING_WORDS, *map(str.upper, MISSING_WORDS)})


def spellings(levels: Sequence[Any]) -> dict[str, int]:
    """The codes of the texts that programs commonly make of each level and of a gap. A level's own comes first."""
    found = dict.fromkeys(GAPS, levels.index(labels.MISSING) if labels.MISSING in levels else labels.ABSENT)
    shown = {at: level for at, level in enumerate(levels) if not disclosure.is_hidden(level)}
    for at, level in shown.items():
        number = labels.value_key(level)
        if not isinstance(level, str) or labels.key(level) in TRUTHS:
            found |= dict.fromkeys([number, f"{number}.0", *TRUTHS.get(labels.key(level), ())], at)
    return found | {text: at for at, level in shown.items() for text in (labels.key(level), str(level))}


def codes(graph: Graph, column: str, levels: Sequence[Any], salt: str = "") -> str:
    """As `level_codes`."""
    known = spellings(levels)
    found = graph.node(
        "LabelEncoder", column, keys_strings=[*known], values_int64s=[*known.values()], default_int64=labels.UNSEEN
    )
    if hidden := {disclosure.hash_in(own): at for at, own in enumerate(levels) if salt and disclosure.is_hidden(own)}:
        for of_text in (True, False):
            found = _or_else(graph, found, _looked_up(graph, _hashed(graph, column, salt, of_text=of_text), hidden))
    return found


def groups(graph: Graph, factor: Factor, start: int, met: dict[tuple[str, ...], int]) -> str:
    """Each row's group, numbered from `start`, or as one that an update has `met`; negative if it is neither."""
    columns = [term.name for term in factor.grouping.terms]
    later = {path: number for (name, *rest), number in met.items() if name == factor.name for path in [tuple(rest)]}
    if len(columns) == 1:
        own = codes(graph, columns[0], factor.labels[0], factor.salt)
        found = graph.node(
            "Where", _is_negative(graph, own), graph.whole(labels.UNSEEN), graph.node("Add", own, graph.whole(start))
        )
    else:
        found = _paths(graph, columns, {path: start + at for at, path in enumerate(zip(*factor.labels, strict=True))})
    if later and factor.salt:
        hashes = {disclosure.hash_in(name): number for (name,), number in later.items()}
        return _or_else(graph, found, _looked_up(graph, _hashed(graph, columns[0], factor.salt, of_text=True), hashes))
    if later:
        numbered = {
            tuple(int(own) if own.isdecimal() and str(int(own)) == own else own for own in path): at
            for path, at in later.items()
        }
        return _or_else(graph, found, _paths(graph, columns, numbered))
    return found


def _paths(graph: Graph, columns: list[str], numbers: dict[tuple, int]) -> str:
    """Each column's code joins that of the path so far."""
    found, so_far = graph.whole(0), np.zeros(len(numbers), dtype=np.int64)
    for column, own in zip(columns, zip(*numbers, strict=True), strict=True):
        levels = list(dict.fromkeys(own))
        size, places = len(levels) - labels.UNSEEN, {level: at for at, level in enumerate(levels)}
        keys, so_far = np.unique(so_far * size + [places[level] for level in own], return_inverse=True)
        joined = graph.node("Add", graph.node("Mul", found, graph.whole(size)), codes(graph, column, levels))
        found = _looked_up(graph, joined, dict(zip(keys.tolist(), range(len(keys)), strict=True)))
    return _looked_up(graph, found, dict(zip(so_far.tolist(), numbers.values(), strict=True)))


def _hashed(graph: Graph, column: str, salt: str, *, of_text: bool) -> str:
    """As `disclosure.hidden_name`."""
    each = (
        graph.node("MurmurHash3", column, seed=seed, positive=1) for seed in disclosure.seeds(salt, of_text=of_text)
    )
    low, high = (graph.node("Cast", own, to=onnx.TensorProto.INT64) for own in each)
    return graph.node(
        "Add", graph.node("Mul", graph.node("Mod", high, graph.whole(disclosure.HIGH)), graph.whole(2**32)), low
    )


def _looked_up(graph: Graph, keys: str, table: dict[int, int]) -> str:
    return graph.node(
        "LabelEncoder", keys, keys_int64s=[*table], values_int64s=[*table.values()], default_int64=labels.UNSEEN
    )


def _is_negative(graph: Graph, values: str) -> str:
    return graph.node("Less", values, graph.whole(0))


def _or_else(graph: Graph, first: str, second: str) -> str:
    return graph.node("Where", graph.node("Equal", first, graph.whole(labels.UNSEEN)), second, first)
