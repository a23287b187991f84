"""anchornet forecast: write the next rows of every series, with their means, sds and intervals."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    common.add_model(parser)
    add("--horizon", type=common.literal, required=True, metavar="LENGTH", help="steps, or such as 28D or 3months")
    add("--columns", metavar="TABLE", help="any columns that those rows need, by time, by group or by both")
    add("--out", metavar="FILE", help=".csv, .tsv, .parquet or .xlsx (default: CSV on standard output)")
    add("--level", type=float, default=0.9, metavar="P", help="of the intervals (default 0.9)")
    add("--quantiles", type=common.numbers, default=(), metavar="P[,P...]", help="add a column q_P for each")
    common.add_reading(parser)


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.model, args.columns], table=args.out)

    columns = None if args.columns is None else common.table(args, args.columns)
    table = common.model(args).forecast(args.horizon, columns=columns, level=args.level, quantiles=args.quantiles)
    common.write([table], args.out)
