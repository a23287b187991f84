"""anchornet conformalize: give a model intervals or label sets of proved coverage, from rows that it never saw."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_and_table(parser)
    parser.add_argument("--out", metavar="MODEL", required=True, help="save the new model")
    common.add_keep_rows(parser)
    parser.add_argument("--by", metavar="COLUMN", help="keep the promise within each level of this column")


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.model, args.table], model=args.out)
    import anchornet as an

    fit = an.conformalize(common.model(args), common.table(args, args.table), by=args.by)
    fit.save(args.out, keep_rows=args.keep_rows)
    print(fit.summary())
