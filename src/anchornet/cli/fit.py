"""anchornet fit: fit a distribution of the response for every row, and print its summary."""

import argparse
import dataclasses
import re
from typing import Any

from anchornet.cli import common
from anchornet.cli.network import add_network_arguments, network_from
from anchornet.errors import InputError, unknown

_COLUMNS = {
    "time": "dates or numbers: later rows are what will be predicted, and the references drift",
    "weights": "weight 2 counts a row twice",
    "offset": "is added to the first parameter's predictor, such as 'log(exposure)'",
    "trials": "the number of trials of a binomial response",
    "event": "true where the time was observed, false where it was censored; or 0, and each cause",
    "censored": "none, left or right",
    "upper": "the event lies between the response and this; empty where it has not happened",
    "entry": "a row is in the table only because its response exceeded this",
}
_LISTS = {
    "varying": "columns whose slope varies by row",
    "constant": "parameters that do not vary by row, such as scale",
    "components": "some of additive, multiplicative, modulated (default: those that the data support)",
    "classes": "a label's classes, from low to high",
}


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_table(parser)
    parser.add_argument(
        "formula",
        nargs="+",
        metavar="FORMULA",
        help="such as 'y ~ age + log(income)' or 'y ~ .'; or one for each parameter: 'mean = y ~ s(a)' 'scale = ~ a'",
    )
    parser.add_argument("--out", metavar="MODEL", help="save the model")
    common.add_keep_rows(parser)
    common.add_details(parser)
    parser.add_argument("--report", metavar="HTML", help="also audit the fit, which refits it, and write the page")
    model = parser.add_argument_group("model")
    model.add_argument(
        "--family", metavar="NAME", help="such as normal, flexible, gamma, negative_binomial (default auto)"
    )
    model.add_argument("--method", default="erm", help="erm (default), svi, hmc, nngp, ntk, linear or spline")
    model.add_argument("--effort", choices=("quick", "normal", "best"), default="normal", help="of the default method")
    model.add_argument(
        "--option",
        type=common.assignment,
        action="append",
        metavar="NAME=VALUE",
        help="an option of the method, such as members=16; may be repeated",
    )
    model.add_argument(
        "--group",
        action="append",
        metavar="A[,B...]",
        help="gives each group of these columns a reference; district/school where ids repeat; may be repeated",
    )
    for name, meaning in _COLUMNS.items():
        model.add_argument(f"--{name}", metavar="COLUMN", help=meaning)
    model.add_argument("--no-group", action="store_true", help="do not look for rows that belong together")
    model.add_argument("--no-time", action="store_true", help="do not look for errors that run on along a date")
    model.add_argument(
        "--monotone",
        type=common.assignment,
        action="append",
        metavar="COLUMN=SIGN",
        help="the predicted mean never falls (1) or never rises (-1) along it; may be repeated",
    )
    model.add_argument("--validation", metavar="TABLE", help="your own rows for stopping and calibration")
    model.add_argument(
        "--reserve",
        type=float,
        metavar="SHARE",
        help="set rows aside, to prove this fit's coverage and bound its error",
    )
    model.add_argument(
        "--weight-type",
        choices=("auto", "frequency", "sampling"),
        help="counts, or survey weights, whose scale does not matter; by default it tells which, or asks",
    )
    for name, meaning in _LISTS.items():
        model.add_argument(f"--{name}", type=common.names, action="extend", metavar="A[,B...]", help=meaning)
    add_network_arguments(parser)
    running = common.add_running(parser, cluster=True, seed="0; with --reserve a fresh one, which it reports")
    running.add_argument("--checkpoint", metavar="FOLDER", help="from which the same command resumes after a kill")


def run(args: argparse.Namespace) -> None:
    common.check_outputs([args.table, args.validation], model=args.out, page=args.report)
    import anchornet as an
    from anchornet.spec.formula import split_responses
    from anchornet.spec.responses import BY_RESPONSE
    from anchornet.storage.file import check_keeps_rows

    options = common.given(args, "family", "group", *_COLUMNS, *_LISTS, "weight_type", "reserve", "checkpoint")
    options |= {"method": _method(args.method, dict(args.option or ()), args.effort), "network": network_from(args)}
    options = {role: False for role in ("group", "time") if getattr(args, f"no_{role}")} | options
    formula = _formula(args.formula)
    if isinstance(formula, str) and "~" in formula and len(split_responses(formula)[0]) > 1:
        options |= {key: _by_response(options[key]) for key in BY_RESPONSE.keys() & options.keys()}
        if args.report:
            raise InputError("An audit is of one response. Save the model, and run anchornet audit with --response.")
    options["monotone"] = {name: common.literal(sign) for name, sign in args.monotone or ()}
    if args.out:
        check_keeps_rows(options["method"], args.keep_rows, by_stage=options["method"].may_keep_rows)
    running = common.given(args, "seed", "threads", "device", "progress")
    data = common.table(args, args.table)
    if args.validation is not None:
        options["validation"] = common.table(args, args.validation)
    with common.cluster(args.scheduler) as client:
        fit = an.fit(formula, data, client=client, **options, **running)
        if args.out:
            fit.save(args.out, keep_rows=args.keep_rows)
        print(fit.summary(details=args.details), flush=True)
        if args.report:
            audit = an.audit(fit, data, client=client, **running)
            audit.to_html(args.report)
            print(f"\nVerdict: {audit.verdict}. {audit.advice} The audit is in {args.report}.")


def _formula(texts: list[str]) -> str | dict[str, str]:
    named = [re.fullmatch(r"\s*([^=~`]+?)\s*=\s*(.*)", text, re.DOTALL) for text in texts]
    if len(texts) == 1 and not (named[0] and "~" in texts[0]):
        return texts[0]
    if len(found := {own[1]: own[2] for own in named if own}) < len(texts):
        raise InputError(
            "Put the formula in quotes. Several need a parameter each, as in 'mean = y ~ a' 'scale = ~ a'."
        )
    return found


def _by_response(value: str | list[str]) -> Any:
    """From claims=poisson,cost=gamma. A list names the response before each of its items."""
    pairs = [own.partition("=") for own in (common.names(value) if isinstance(value, str) else value)]
    if not all(sign for _, sign, _ in pairs):
        return value
    if isinstance(value, str):
        return {name: own for name, _, own in pairs}
    return {name: [own for other, _, own in pairs if other == name] for name, _, _ in pairs}


def _method(name: str, options: dict[str, str], effort: str) -> Any:
    from anchornet.training.methods import resolve

    method = resolve(name, effort)
    known = [field.name for field in dataclasses.fields(method)]
    values = {key.replace("-", "_"): common.literal(value) for key, value in options.items()}
    for key in values:
        if key not in known:
            raise unknown(f"option of {name!r} called", key, known)
    return dataclasses.replace(method, **values)
