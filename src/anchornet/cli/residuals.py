"""anchornet residuals: check a model's quantile residuals on some rows."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_and_table(parser)
    add = parser.add_argument
    add("--time", metavar="COLUMN", help="their correlation along this (default: the fit's own time)")
    add("--group", metavar="COLUMN", help="their correlation within these groups (default: the fit's own)")
    add("--seed", type=int, metavar="N", help="of a residual's place within a jump of the cdf (default 0)")
    add("--rows", metavar="FILE", help="write each row's residual")
    add("--plot", type=common.picture, metavar="FILE", help="draw them")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.model, args.table], table=args.rows, picture=args.plot)

    found = common.model(args).residuals(common.table(args, args.table), **common.given(args, "time", "group", "seed"))
    common.show(found, args)
    if args.rows:
        common.write([found.values.to_frame()], args.rows)
    if args.plot:
        common.save_figure(found.plot(), args.plot)
