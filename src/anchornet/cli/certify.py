"""anchornet certify: refit the model's recipe on a split of the table, and bound its risk on new rows."""

import argparse
import re

from anchornet.cli import common
from anchornet.cli.network import numbers


def configure(parser: argparse.ArgumentParser) -> None:
    # Before Python 3.14, argparse takes -1,1 for a flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    common.add_model_and_table(parser)
    add = parser.add_argument
    add("--loss", metavar="NAME", help="the loss whose mean is bounded (default: one that suits the family)")
    add("--delta", type=float, metavar="P", help="the chance that the bound fails (default 0.05)")
    add("--prior", type=common.literal, help="how the prior is chosen")
    add("--clip", metavar="LOW,HIGH", help="the range that the loss is clipped to")
    add("--tolerance", type=float, metavar="X", help="the largest error that counts as a hit")
    add("--threshold", type=float, metavar="P", help="the probability from which a row is called positive")
    add("--positive", metavar="CLASS", help="the class that counts as positive")
    add("--target", type=common.literal, help="the risk to aim for")
    add("--json", action="store_true", help="print JSON")
    common.add_running(parser, cluster=False)


def run(args: argparse.Namespace) -> None:
    import anchornet as an

    options = common.given(
        args, "loss", "delta", "prior", "tolerance", "threshold", "positive", "target", "seed", "device", "progress"
    )
    if args.clip is not None:
        ends = numbers("--clip", args.clip)
        options["clip"] = tuple(ends) if len(ends) > 1 else ends[0]
    fit = an.load(args.model)
    common.show(an.certify_risk(fit, common.read(args, args.table, fit), **options), args)
