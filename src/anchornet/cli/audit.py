"""anchornet audit: test the fit against a linear model, and say how far to trust it."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_and_table(parser)
    add = parser.add_argument
    add("--out", metavar="HTML", help="also write the audit as a page")
    add(
        "--subsets",
        action="store_true",
        help="with groups, also cross-validate each subset of the components (40 more fits)",
    )
    add("--by-group", metavar="FACTOR", help="hold out whole groups of this factor, to judge the fit on new ones")
    add("--max-rows", type=int, metavar="N", help="audit a random part of a larger table")
    add("--json", action="store_true", help="print JSON")
    common.add_running(parser, cluster=True, seed="0, and a fresh one for the risk certificate")


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.model, args.table], page=args.out)
    import anchornet as an

    fit = common.model(args)
    data = common.table(args, args.table)
    options = common.given(args, "by_group", "subsets", "max_rows", "seed", "threads", "device", "progress")
    with common.cluster(args.scheduler) as client:
        audit = an.audit(fit, data, client=client, **options)
    if args.out:
        audit.to_html(args.out)
    common.show(audit, args)
