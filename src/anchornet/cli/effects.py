"""anchornet effects: show what each column does to the mean response, averaged over the rows."""

import argparse

from anchornet.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "These are associations. They are causes only if the study's design makes them so."
    common.add_model_and_table(parser)
    add = parser.add_argument
    add("--columns", type=common.names, action="extend", metavar="A[,B...]", help="only these (default: all)")
    add("--parameter", metavar="NAME", help="effects on one parameter, such as scale")
    common.add_target(parser)
    add("--base", type=common.assignment, action="append", metavar="COLUMN=LEVEL", help="the level to compare with")
    add("--step", type=common.assignment, action="append", metavar="COLUMN=SIZE", help="per step, not per unit")
    add("--by", metavar="COLUMN", help="split the rows by this column")
    add(
        "--groups",
        default="seen",
        metavar="WHICH",
        help="seen (default); new, the population of groups; or the factors that are new",
    )
    add("--level", type=float, metavar="P", help="of the intervals (default 0.9)")
    add("--draws", type=int, metavar="N", help="joint draws behind the intervals (default 400)")
    add("--seed", type=int, metavar="N", help="of those draws (default 0)")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from anchornet import display

    fit = common.model(args, several=True)
    table = fit.effects(
        common.table(args, args.table),
        of=common.target(args.of),
        base=dict(args.base or ()),
        step={name: common.literal(size) for name, size in args.step or ()},
        groups=args.groups if args.groups in ("seen", "new") else common.names(args.groups),
        **common.given(args, "columns", "parameter", "label", "by", "level", "draws", "seed"),
    )
    if args.json:
        print(table.to_json(orient="records", indent=2, double_precision=15))
    else:
        print(display.cells(table).to_string(index=False))
