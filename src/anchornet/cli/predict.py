"""anchornet predict: write each row's mean, sd and interval, or its classes' probabilities."""

import argparse
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from anchornet.cli import common
from anchornet.errors import InputError, check_number, warn

if TYPE_CHECKING:
    import pandas as pd

    from anchornet.data.io.parquet import Piece


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_and_table(parser)
    parser.add_argument("--out", metavar="FILE", help=".csv, .tsv, .parquet or .xlsx (default: CSV on standard output)")
    parser.add_argument("--level", type=float, default=0.9, metavar="P", help="of the intervals (default 0.9)")
    parser.add_argument("--quantiles", type=common.numbers, metavar="P[,P...]", help="add a column q_P for each")
    parser.add_argument("--survival", type=common.numbers, metavar="T[,T...]", help="add a column survival_T for each")
    parser.add_argument("--incidence", type=common.numbers, metavar="T[,T...]", help="add incidence_CAUSE_T for each")
    parser.add_argument("--known", action="store_true", help="predict the --response from the table's other ones too")
    parser.add_argument("--given", metavar="TABLE", help="rows with a response that update the references")
    parser.add_argument(
        "--on-invalid",
        choices=("warn", "raise"),
        default="warn",
        help="what an unseen level or group, or a value missing only now, does (default warn)",
    )


def run(args: argparse.Namespace) -> None:
    check_number("--level", args.level, 0, 1)
    common.check_outputs([args.model, args.table, args.given], table=args.out)
    from anchornet.data.io.files import as_frame
    from anchornet.features.streaming import streamed_pieces
    from anchornet.inspection.joint import readings_of

    fit = common.model(args, several=True) if not args.known else _with_responses(args)
    fit = fit if args.given is None else fit.update(common.table(args, args.given))

    def predict(rows: Any) -> "pd.DataFrame":
        rows = as_frame(rows, readings_of(fit)) if args.known else rows
        found = fit.predict(rows, on_invalid=args.on_invalid)
        if args.known:
            found = found.conditional(args.response, rows)
        if not hasattr(found, "responses"):
            return found.to_frame(args.level).assign(**_columns(args, found))
        each = ((name, _columns(args, found[name])) for name in found.responses)
        return found.to_frame(args.level).assign(**{f"{name}_{key}": own[key] for name, own in each for key in own})

    def results() -> Iterator["pd.DataFrame"]:
        if pieces := streamed_pieces(args.table):
            yield from _streamed(predict, pieces)
        else:
            yield predict(common.table(args, args.table))

    common.write(results(), args.out)


def _with_responses(args: argparse.Namespace) -> Any:
    from anchornet.api import load

    if args.response is None or not hasattr(fit := load(args.model), "responses"):
        raise InputError("--known needs a model with several responses, and --response to say which is wanted.")
    return fit


def _columns(args: argparse.Namespace, predictive: Any) -> dict[str, Any]:
    """Beside those of `to_frame`."""
    found = {name: getattr(predictive, name) for name in ("extrapolating", "novelty", "novelty_reason")}
    asked = [("q", args.quantiles, predictive.quantiles), ("survival", args.survival, predictive.survival)]
    for cause in getattr(predictive.family, "causes", [None]):
        asked.append((f"incidence_{cause}", args.incidence, partial(predictive.incidence, cause=cause)))
    for prefix, grid, find in (own for own in asked if own[1]):
        found |= {f"{prefix}_{value:.12g}": own for value, own in zip(grid, find(grid).T, strict=True)}
    return found


def _streamed(
    predict: Callable[["pd.DataFrame"], "pd.DataFrame"], pieces: Sequence["Piece"]
) -> Iterator["pd.DataFrame"]:
    """Each kind of warning is given once, for the first part of the table that has it."""
    from anchornet.features.streaming import located

    seen = set()
    for frame in (frame for piece in pieces for frame in piece.frames()):
        with warnings.catch_warnings(record=True) as caught:
            result = located(predict, frame)
        for item in caught:
            if (kind := re.sub(r"such as .*|[\d,]+ row", "", str(item.message))) not in seen:
                seen.add(kind)
                warn(f"{item.message} (Counted in rows {frame.index[0] + 1:,} to {frame.index[-1] + 1:,} only.)")
        yield result
