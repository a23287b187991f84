"""Model files of earlier formats, rewritten as the current one with the predictions that they always gave."""

from typing import Any

import torch
from torch import Tensor

from anchornet.data import labels
from anchornet.spec.formula import parse_term

Record = dict[str, Any]


def upgrade(record: Record, tensors: dict[str, Tensor]) -> tuple[Record, dict[str, Tensor]]:
    tensors = dict(tensors)
    if record["version"] == 1:
        record = _of_format_1(record, tensors)
    if record["version"] <= 2:
        record = _of_format_2(record if "factors" in record["design"] else _with_factors(record, tensors), tensors)
    return record, tensors


def _of_format_2(record: Record, tensors: dict[str, Tensor]) -> Record:
    """What was wrapped round the posterior becomes the model's stages, in the order in which it acted."""
    spec, support, guarantees = dict(record["recipe"]), record["support"], record.get("guarantees")
    spec["method"] = {"@": spec["method"], **spec.pop("options")}
    # Each landmark, which is a training row, is a cluster with a spread of 1.
    tensors["support.spreads"] = torch.ones_like(tensors[support["landmarks"]])
    coverage, floor = guarantees and guarantees["coverage"], record["report"].get("floor")
    stages = [
        record.get("timeline") and {"@": "drift", "timeline": _timeline(record["timeline"], tensors)},
        {"@": "unknowns"},
        record["caution"] and {"@": "small_sample", "variance": record["caution"]},
        record.get("constraint") and _monotone(record["constraint"]),
        floor is not None and {"@": "quantile_floor", "floor": floor},
        coverage and coverage | {"@": "coverage", "caveats": coverage["doubts"]},
    ]
    model = {
        "spec": spec,
        "encoder": _encoder(record["design"], coverage),
        "settings": record["settings"],
        "predictor": _predictor(record["posterior"]),
        "support": support | {"centres": support["landmarks"], "spreads": "support.spreads"},
        "stages": list(filter(None, stages)),
    }
    return record | {"model": model, "report": _report(record["report"], forecasts=bool(record.get("timeline")))}


def _report(report: Record, *, forecasts: bool) -> Record:
    """Its scores become a note. Those of a forecast were of rows that its drift had seen, and were never shown."""
    nll, share = report["scores"]
    more = "" if report.get("headline") else f", 90% coverage or for labels the error rate {share:.3f}"
    scores = [] if forecasts else [f"Estimated on {report['scored']}: NLL {nll:.3f}{more}."]
    return report | {"notes": [*report["notes"], *scores]}


def _timeline(timeline: Record, tensors: dict[str, Tensor]) -> Record:
    """All of a track's series had one process, without terms, whose slope faded in a quarter of the span."""

    def track(own: Record, name: str) -> Record:
        numbers = {key: [value] for key, value in own["process"].items() if key != "@"}
        numbers |= {"slope_memory": [0.25], "spread": [[]], "wander": [[]]}
        tensors.update({f"{name}.{key}": torch.tensor(value, dtype=torch.float64) for key, value in numbers.items()})
        return own | {"process": {key: f"{name}.{key}" for key in numbers}}

    strands = [
        {"tracks": [track(own, f"process.{centre}.{depth}") for depth, own in enumerate(strand["tracks"])]}
        for centre, strand in enumerate(timeline["strands"])
    ]
    return timeline | {"strands": strands}


def _encoder(design: Record, coverage: Record | None) -> Record:
    strata = {"column": coverage["by"], "levels": coverage["levels"]} if coverage and coverage["by"] else None
    return design | {"blocks": [*map(_block, design["inputs"])], "raw": design.get("held", []), "strata": strata}


def _block(item: Record) -> Record:
    return item | {"@": item["input"], "parts": [*map(_block, item.get("parts", []))]}


def _monotone(constraint: Record) -> Record:
    grids = [own | {"knots": own["rungs"], "blocks": own["inputs"]} for own in constraint["ladders"]]
    return constraint | {"@": "monotone", "grids": grids}


def _predictor(posterior: Record) -> Record:
    if "features" not in posterior:
        return posterior | {"unseen_groups": posterior.get("newcomers")}
    features = posterior["features"]
    bases = {name: own | {"@": own["@"].lower()} for name in "ab" if (own := features.get(name))}
    return posterior | {"features": features | bases}


def _with_factors(record: Record, tensors: dict[str, Tensor]) -> Record:
    """From a design that names at most one factor, whose spread has no axis for the factors."""
    encoder = dict(record["design"])
    group, groups = encoder.pop("group"), encoder.pop("groups")
    factors = [] if group is None else [{"sources": [group], "labels": [groups], "parents": []}]
    for part in filter(None, map(record["posterior"].get, ("networks", "groups"))):
        tensors[part["spread"]] = tensors[part["spread"]][..., None, :][..., : len(factors), :]
    return record | {"design": encoder | {"factors": factors}}


def _of_format_1(record: Record, tensors: dict[str, Tensor]) -> Record:
    networks = "model" in record["info"]
    posterior = _networks(record, tensors) if networks else _latent(record, tensors)
    changes = {
        "design": _design_of_format_1(record["design"]),
        "posterior": posterior | {"problem": None, "findings": _findings(record["info"])},
        "support": _named("support", "whitening", "landmarks", "radius"),
        "report": record["report"] | {"largest": record["report"]["follow_up"]},
        "caution": 0.0,
    }
    return record | changes


def _named(prefix: str, *names: str) -> Record:
    """Format 1 kept its tensors in one flat list, so fields need only point at their old names."""
    return {name: f"{prefix}.{name}" for name in names}


def _findings(info: Record) -> Record:
    return {name: info[name] for name in ("notes", "warnings", "diagnostics") if name in info}


def _networks(record: Record, tensors: dict[str, Tensor]) -> Record:
    info, weights = record["info"], tensors["posterior.weights"]
    members, q = tensors["posterior.spread"].shape
    tensors["posterior.offsets"] = weights.new_zeros(members, 1 + len(info["model"]["level"]), q)
    shared = {
        "architecture": {"network": record["recipe"]["network"] or info["network"], **info["model"]},
        "networks": _named("posterior", "weights", "gates", "offsets", "b_mean", "spread", "mean", "root"),
        "centring": _named("posterior", "population", "projection"),
    }
    if "posterior.noise" not in tensors:
        return shared | {"sampling_error": None, "sampled_references": info.get("sampled_references", False)}
    # The gates and the shifts were already in the networks. The members' first parameters were contracted, and their
    # slopes widened by half about the mean of t.
    slope_means = torch.tensor(record["problem"]["slope_means"], dtype=torch.float64)
    disagreement, p = torch.eye(q, dtype=torch.float64), q - len(slope_means)
    disagreement[0, 0] = tensors["posterior.contraction"]
    disagreement[p:, p:] *= 1.5
    disagreement[p:, 0] = -0.5 * slope_means
    tensors["calibration.disagreement"] = disagreement
    tensors["calibration.gates"] = disagreement.new_ones(3, q)
    tensors["calibration.shifts"] = disagreement.new_zeros(members, q)
    return shared | {
        "calibration": _named("posterior", "shares", "noise")
        | _named("calibration", "gates", "shifts", "disagreement"),
        "sampling_error": {"root": "posterior.drift.root", "coupling": "posterior.drift.pull"},
        "correction": "posterior.drift.correction",
    }


def _latent(record: Record, tensors: dict[str, Tensor]) -> Record:
    def present(prefix: str, *names: str) -> Record:
        return _named(prefix, *(name for name in names if f"{prefix}.{name}" in tensors))

    def basis(prefix: str) -> Record:
        if "kernel" in record["info"]:
            network = record["recipe"]["network"] or record["info"]["network"]
            own = present(prefix, "variance", "scales", "points", "nugget")
            return {"@": "Kernel", "network": network, "kind": record["info"]["kernel"], **own}
        if f"{prefix}.straight" not in tensors:
            return {"@": "Columns", **present(prefix, "rotation")}
        curved = [
            {"index": index, "knots": f"{prefix}.knots.{index}", "mixing": f"{prefix}.mixing.{index}"}
            for index in tensors[f"{prefix}.curved"].tolist()
        ]
        return {"@": "Curves", "straight": tensors[f"{prefix}.straight"].tolist(), "curved": curved}

    features = present("posterior", "centre", "within", "first", "projection")
    features |= {"layout": _named("posterior", "output", "component", "reference", "column"), "a": basis("posterior.a")}
    if "projection" in features:
        features["b"] = basis("posterior.b")
    return {
        **_named("posterior", "weights", "root", "signal"),
        "features": features,
        "groups": {"mean": "posterior.references", **_named("posterior", "spread", "coupling", "loading")},
        "level": float(tensors.get("posterior.level", [0.0])[0]),
    }


def _design_of_format_1(encoder: Record) -> Record:
    inputs = [_level(item) if "levels" in item else _number(item) for item in encoder["inputs"]]
    return encoder | {"inputs": inputs, "readings": _readings(encoder), "ranges": {}}


def _level(item: Record) -> Record:
    return item | {"input": "level", "typical": []}


def _number(item: Record) -> Record:
    """The range that it left unbent was five robust ranges wide, and a thousand more beyond it were absurd."""
    item = dict(item)
    low, high = item.pop("low"), item.pop("high")
    reach = 1_000 * (high - low) / 5
    return item | {"input": "number", "unbent": [low, high], "credible": [low - reach, high + reach], "typical": []}


def _readings(encoder: Record) -> Record:
    """Format 1 kept every time in UTC, and matched text that spells a number by that number."""
    labelled = [(item["source"], item["levels"]) for item in encoder["inputs"] + encoder["slopes"] if "levels" in item]
    labelled += [(encoder["group"], encoder["groups"]), (encoder["outcome"]["response"], encoder["outcome"]["classes"])]
    readings: Record = {
        parse_term(source).name: {"kind": "words", "aliases": list(filter(labels.spells_number, levels))}
        for source, levels in labelled
        if labels.has_words(levels or ())
    }
    dates = [parse_term(item["source"]).name for item in encoder["inputs"] if item.get("date")]
    return readings | {name: {"kind": "date", "zone": "UTC"} for name in dates}
