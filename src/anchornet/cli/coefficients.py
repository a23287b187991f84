"""anchornet coefficients: show a linear fit's table of estimates, standard errors and p-values."""

import argparse
import json

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    common.add_model(parser)
    add("--level", type=float, metavar="P", help="of the intervals (default 0.9)")
    add("--out", metavar="FILE", help="write the table, in place of printing it")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.model], table=args.out)
    from anchornet import display

    table = common.model(args).coefficient_table(**common.given(args, "level"))
    if args.out:
        common.write([table.reset_index()], args.out)
    if args.json:
        print(json.dumps(display.records(table), indent=2))
    elif not args.out:
        print(display.as_text([display.cells(table)]))
