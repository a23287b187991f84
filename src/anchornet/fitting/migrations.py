"""Model files of earlier formats, rewritten as the current one with the predictions that they always gave."""

from typing import Any

from torch import Tensor

from anchornet.data import labels
from anchornet.data.formula import parse_term

Record = dict[str, Any]


def upgrade(record: Record, tensors: dict[str, Tensor]) -> tuple[Record, dict[str, Tensor]]:
    if record["version"] == 1:
        report = record["report"] | {"largest": record["report"]["follow_up"]}
        record = record | {"design": _design_of_format_1(record["design"]), "report": report, "caution": 0.0}
    return record, tensors


def _design_of_format_1(design: Record) -> Record:
    inputs = [_level(item) if "levels" in item else _number(item) for item in design["inputs"]]
    return design | {"inputs": inputs, "readings": _readings(design), "ranges": {}}


def _level(item: Record) -> Record:
    return item | {"input": "level", "typical": []}


def _number(item: Record) -> Record:
    """The range that it left unbent was five robust ranges wide, and a thousand more beyond it were absurd."""
    item = dict(item)
    low, high = item.pop("low"), item.pop("high")
    reach = 1_000 * (high - low) / 5
    return item | {"input": "number", "unbent": [low, high], "credible": [low - reach, high + reach], "typical": []}


def _readings(design: Record) -> Record:
    """Format 1 kept every time in UTC, and matched text that spells a number by that number."""
    labelled = [(item["source"], item["levels"]) for item in design["inputs"] + design["slopes"] if "levels" in item]
    labelled += [(design["group"], design["groups"]), (design["outcome"]["response"], design["outcome"]["classes"])]
    readings: Record = {
        parse_term(source).name: {"kind": "words", "aliases": list(filter(labels.spells_number, levels))}
        for source, levels in labelled
        if labels.has_words(levels or ())
    }
    dates = [parse_term(item["source"]).name for item in design["inputs"] if item.get("date")]
    return readings | {name: {"kind": "date", "zone": "UTC"} for name in dates}
