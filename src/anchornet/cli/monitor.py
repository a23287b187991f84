"""anchornet monitor: test whether later rows have changed, and exit with status 3 if so."""

import argparse

from anchornet.cli import common

ALARM = 3


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_and_table(parser)
    parser.add_argument("--out", metavar="HTML", help="also write the page")
    parser.add_argument("--plot", type=common.picture, metavar="FILE", help="also write the plot of the evidence")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    common.check_outputs([args.model, args.table], page=args.out, picture=args.plot)

    result = common.model(args).monitor(common.table(args, args.table))
    common.show(result, args)
    if args.out:
        result.to_html(args.out)
    if args.plot:
        common.save_figure(result.plot(), args.plot)
    return ALARM if result.alarm else 0
