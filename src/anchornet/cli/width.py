"""anchornet width: how far a network's prior is from its Gaussian process."""

import argparse
import json
import re
from typing import Any

from anchornet.cli import common
from anchornet.cli.network import add_network_arguments, network_from, numbers
from anchornet.errors import InputError, check_number, check_whole


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The depth is 1 unless given. Example: anchornet width --activation 0,0,1 --box -1,1 --inputs 3"
    # Before Python 3.14, argparse takes -1,1 for a flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # noqa: SLF001
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--box", nargs="+", metavar="LOW,HIGH", help="the sup norm on a box: one range an input")
    where.add_argument("--ball", type=float, metavar="RADIUS", help="the sup norm on a ball")
    where.add_argument("--points", metavar="TABLE", help="per point, at the rows of a table of numbers, as they are")
    parser.add_argument("--center", metavar="X[,X...]", help="the ball's centre (default: the origin)")
    parser.add_argument("--inputs", type=int, metavar="D", help="repeat a single range or centre for D inputs")
    parser.add_argument("--tolerance", type=float, metavar="EPS", help="also find the width that this distance needs")
    parser.add_argument("--given", metavar="TABLE", help="rows for a posterior: the inputs, then y in the last column")
    parser.add_argument("--noise", type=float, metavar="SD", help="of y in those rows")
    parser.add_argument("--delta", type=float, metavar="P", help="also a sampled bound that is false with this chance")
    parser.add_argument(
        "--derivatives", type=int, metavar="K", help="on a box or a ball, of those up to this order too"
    )
    parser.add_argument("--outputs", type=int, metavar="N", help="that share the hidden layers (default 1)")
    parser.add_argument("--seed", type=int, help="for the sampled figures (default 0; with --delta, a fresh one)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_network_arguments(parser)
    common.add_reading(parser)


def run(args: argparse.Namespace) -> None:
    from anchornet.theory.networks import Network
    from anchornet.theory.width import certify_width

    if args.tolerance is not None:
        check_number("--tolerance", args.tolerance)
    if args.depth is None and "," not in (args.width or ""):
        args.depth = 1
    rows = None if args.given is None else _numbers(args, "given")
    given = None if rows is None else (rows[:, :-1], rows[:, -1])
    net = network_from(args) or Network()
    certificate = certify_width(
        net, _where(args), given=given, **common.given(args, "seed", "noise", "outputs", "derivatives")
    )
    labels = {"bound": "best upper bound", "confident": "confident bound", "estimate": "sampled bound"}
    labels["published"] = "published one"
    if args.delta is None:
        del labels["confident"]
    else:
        certificate.confident(args.delta)
    needs = {}
    if args.tolerance is not None:
        needs = {by: certificate.required_width(args.tolerance, by=by) for by in labels}
    if args.json:
        extra = {"tolerance": args.tolerance, "required_width": needs} if needs else {}
        print(json.dumps(certificate.to_dict() | extra, indent=2))
        return
    print(certificate)
    if needs:
        print(f"\nWidth needed for a distance of at most {args.tolerance:g}:")
        for by, label in labels.items():
            if by != "estimate" or needs[by] != needs["bound"]:
                width = "none: it does not apply, or never gets so small" if needs[by] is None else f"{needs[by]:,}"
                print(f"  by the {label:<18}{width}")


def _where(args: argparse.Namespace) -> Any:
    from anchornet.theory.width import Ball, Box

    if args.center is not None and args.ball is None:
        raise InputError("--center goes with --ball.")
    if args.points is not None:
        if args.inputs is not None:
            raise InputError("--inputs goes with --box or --ball; a table has one input a column.")
        return _numbers(args, "points")
    if args.ball is not None:
        return Ball(_repeated(numbers("--center", args.center or "0"), args.inputs), args.ball)
    ranges = [numbers("--box", text) for text in args.box]
    if any(len(ends) != 2 for ends in ranges):
        raise InputError("--box takes one LOW,HIGH for each input, such as --box -1,1 0,2.")
    return Box(*zip(*_repeated(ranges, args.inputs), strict=True))


def _repeated(items: list[Any], inputs: int | None) -> list[Any]:
    from anchornet.theory.width.sets import MAX_INPUTS

    if inputs is None:
        return items
    check_whole("--inputs", inputs, 1, MAX_INPUTS)
    if len(items) not in (1, inputs):
        raise InputError(f"--inputs is {inputs}, but {len(items)} inputs are listed.")
    return items * (inputs // len(items))


def _numbers(args: argparse.Namespace, flag: str) -> Any:
    from pandas.api.types import is_numeric_dtype

    table = common.table(args, getattr(args, flag)).read({})
    for name, column in table.items():
        if len(column) and not is_numeric_dtype(column):
            raise InputError(f"--{flag} takes a table of numbers, but column {name!r} holds something else.")
    return table.to_numpy(dtype=float, na_value=float("nan"))
