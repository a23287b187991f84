"""anchornet treatment: estimate what a treatment does to the response, adjusted for the other columns."""

import argparse
import json

from anchornet.cli import common

ROLES = ("group", "weights", "weight_type", "offset", "trials", "event", "family", "method", "effort")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It is a cause only if the formula has every column that affects both, and none that is affected."
    common.add_table(parser)
    add = parser.add_argument
    add("formula", metavar="FORMULA", help="the response and the columns to adjust for, such as 'y ~ .'")
    add("--treatment", required=True, metavar="COLUMN", help="with 2 to 10 arms")
    add("--target", metavar="WHOM", help="all (default), treated or overlap")
    add("--base", metavar="ARM", help="the arm to compare with")
    common.add_target(parser)
    add("--level", type=float, metavar="P", help="of the intervals (default 0.9)")
    add("--by", metavar="COLUMN", help="also within each level of this column")
    add("--rule", metavar="COLUMN", help="also the mean response if each row had the arm in this column")
    add("--rows", metavar="FILE", help="write each row's effect and propensity")
    add("--plot", type=common.picture, metavar="FILE", help="draw the effect, the overlap and the balance")
    add("--json", action="store_true", help="print JSON")
    for name in ROLES:
        add(f"--{name.replace('_', '-')}", metavar="NAME", help="as in fit")
    add(
        "--no-group", dest="group", action="store_false", default=None, help="do not look for rows that belong together"
    )
    add("--folds", type=int, metavar="N", help="default 5")
    common.add_running(parser, cluster=True)


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.table], table=args.rows, picture=args.plot)
    import anchornet as an
    from anchornet import display

    options = common.given(args, "treatment", "target", "base", "label", "level", "folds", *ROLES)
    options |= common.given(args, "seed", "threads", "device", "progress")
    with common.cluster(args.scheduler) as client:
        data = common.table(args, args.table)
        found = an.treatment_effect(args.formula, data, of=common.target(args.of), client=client, **options)
    more = {"by": found.by(args.by)} if args.by else {}
    more |= {"rule": found.policy_value(args.rule)} if args.rule else {}
    if args.rows:
        common.write([found.rows], args.rows)
    if args.plot:
        common.save_figure(found.plot(args.by), args.plot)
    if args.json:
        print(json.dumps(found.to_dict() | {name: display.records(own) for name, own in more.items()}, indent=2))
    else:
        print(display.as_text([repr(found), *map(display.cells, more.values())]))
