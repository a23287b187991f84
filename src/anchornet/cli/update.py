"""anchornet update: take later rows into a model with groups or time, without a refit."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from anchornet fit --out")
    common.add_table(parser)
    parser.add_argument("--out", metavar="MODEL", required=True, help="save the new model, which may be the old one")
    common.add_keep_rows(parser)


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.table], model=args.out)
    from anchornet.api import load

    load(args.model).update(common.table(args, args.table)).save(args.out, keep_rows=args.keep_rows)
    print(f"The updated model is in {args.out}.")
