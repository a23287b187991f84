"""anchornet certify: bound the risk on new rows of the model itself, or of a refit to a split of the table."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_and_table(parser)
    add = parser.add_argument
    add("--unseen", action="store_true", help="the model never saw these rows, so bound its own risk, with no refit")
    add("--loss", metavar="NAME", help="zero_one, brier, absolute, nll or tolerance (default auto)")
    add("--delta", type=float, metavar="P", help="the chance that the bound fails (default 0.05)")
    add("--prior", metavar="NAME", help="learnt (default) from a part of the rows, or the network's own: network")
    add("--clip", type=float, metavar="X", help="the most that a row's absolute error or NLL counts")
    add("--tolerance", type=float, metavar="X", help="the largest error that counts as a hit")
    add("--threshold", type=float, metavar="P", help="the probability from which a row is called positive")
    add("--positive", metavar="CLASS", help="the class that counts as positive")
    add("--target", type=float, metavar="R", help="warn if the bound, from 0 to 1, exceeds this")
    add("--json", action="store_true", help="print JSON")
    common.add_running(parser, cluster=False, seed="a fresh one, which it reports")


def run(args: argparse.Namespace) -> None:
    import anchornet as an

    options = common.given(args, "loss", "delta", "prior", "clip", "tolerance", "threshold", "positive", "target")
    options |= common.given(args, "unseen", "seed", "threads", "device", "progress")
    fit = common.model(args)
    common.show(an.certify_risk(fit, common.table(args, args.table), **options), args)
