"""anchornet explain: write what each column adds to each row's prediction."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_and_table(parser)
    add = parser.add_argument
    add("--against", metavar="TABLE", help="the rows to compare with (default: the training rows)")
    common.add_target(parser)
    add("--out", metavar="FILE", help=".csv, .tsv, .parquet or .xlsx (default: CSV on standard output)")
    add("--plot", type=common.picture, metavar="FILE", help="also write a figure")


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.model, args.table, args.against], table=args.out, picture=args.plot)

    fit, rows = common.model(args), common.table(args, args.table)
    against = None if args.against is None else common.table(args, args.against)
    options = {"against": against, "of": common.target(args.of), "label": args.label}
    common.write([fit.explain(rows, **options)], args.out)
    if args.plot:
        common.save_figure(fit.plot_explanation(rows, **options), args.plot)
