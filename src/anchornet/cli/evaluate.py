"""anchornet evaluate: score a model on your own test rows."""

import argparse

from anchornet.cli import common
from anchornet.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_and_table(parser)
    add = parser.add_argument
    add("--by", metavar="COLUMN", help="actual against expected for each of its levels")
    add("--label", metavar="CLASS", help="the class that is counted (default: the last)")
    add("--time", type=float, metavar="T", help="with censoring, of the Brier score (default: the median follow-up)")
    add("--plot", type=common.picture, metavar="FILE", help="also write the lift and calibration plots")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.model, args.table], picture=args.plot)

    fit, options = common.model(args, several=True), common.given(args, "by", "label", "time")
    if hasattr(fit, "responses") and (args.plot or options.keys() - {"by"}):
        raise InputError("--label, --time and --plot are for one response. Name it with --response.")
    result = fit.evaluate(common.table(args, args.table), **options)
    common.show(result, args)
    if args.plot:
        common.save_figure(result.plot(), args.plot)
