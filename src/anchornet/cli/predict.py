"""anchornet predict: write each row's mean, sd and interval, or its classes' probabilities."""

import argparse
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from anchornet.cli import common
from anchornet.errors import check_number, warn

if TYPE_CHECKING:
    import pandas as pd

    from anchornet.data.io.parquet import Piece


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_and_table(parser)
    parser.add_argument("--out", metavar="FILE", help=".csv, .tsv, .parquet or .xlsx (default: CSV on standard output)")
    parser.add_argument("--level", type=float, default=0.9, metavar="P", help="of the intervals (default 0.9)")
    parser.add_argument("--quantiles", type=common.numbers, metavar="P[,P...]", help="add a column q_P for each")
    parser.add_argument("--survival", type=common.numbers, metavar="T[,T...]", help="add a column survival_T for each")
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
    from anchornet.api import load
    from anchornet.features.streaming import streamed_pieces

    fit = load(args.model)
    fit = fit if args.given is None else fit.update(common.table(args, args.given))

    def predict(rows: Any) -> "pd.DataFrame":
        predictive = fit.predict(rows, on_invalid=args.on_invalid)
        columns = {name: getattr(predictive, name) for name in ("extrapolating", "novelty", "novelty_reason")}
        for prefix, grid, find in (
            ("q", args.quantiles, predictive.quantiles),
            ("survival", args.survival, predictive.survival),
        ):
            if grid:
                columns |= {f"{prefix}_{value:.12g}": own for value, own in zip(grid, find(grid).T, strict=True)}
        return predictive.to_frame(args.level).assign(**columns)

    def results() -> Iterator["pd.DataFrame"]:
        if pieces := streamed_pieces(args.table):
            yield from _streamed(predict, pieces)
        else:
            yield predict(common.table(args, args.table))

    common.write(results(), args.out)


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
