"""The command line. Commands import what they need when they run, so that --help is quick."""

import argparse
import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence

from anchornet import __version__
from anchornet.cli import (
    audit,
    backtest,
    certify,
    coefficients,
    common,
    conformalize,
    effects,
    evaluate,
    explain,
    export,
    fit,
    forecast,
    monitor,
    predict,
    residuals,
    summary,
    survival,
    treatment,
    update,
    width,
)
from anchornet.errors import FitWarning, InputError

COMMANDS = {
    "fit": fit,
    "summary": summary,
    "predict": predict,
    "effects": effects,
    "coefficients": coefficients,
    "treatment": treatment,
    "explain": explain,
    "evaluate": evaluate,
    "residuals": residuals,
    "survival": survival,
    "forecast": forecast,
    "backtest": backtest,
    "conformalize": conformalize,
    "certify": certify,
    "audit": audit,
    "export": export,
    "update": update,
    "monitor": monitor,
    "width": width,
}
GARBAGE = 200_000  # new objects between two collections
_KEYWORD = re.compile(
    r"(?<![^ ])(family|method|group|groups|by_group|weights|weight_type|seed|offset|trials|varying|event|censored"
    r"|time|validation|reserve|horizon|origins|constant|components|classes|checkpoint|device|given|label|parameter|by"
    r"|loss|clip|tolerance|threshold|positive|noise|upper|entry|monotone|against|of|threads|columns|target|treatment)"
    r"=(?=(')|[ ,.]|$)"
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    try:
        args = _parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", FitWarning)
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            status = COMMANDS[args.command].run(args)
        sys.stdout.flush()
    except InputError as error:
        _say("error", error)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        return 141
    except (OSError, MemoryError) as error:
        _say("error", str(error) or "Out of memory.")
        return 1
    return status or 0


def program() -> int:
    """`main` in a process of its own. Seeking garbage among the libraries' objects would take much of its time."""
    gc.set_threshold(GARBAGE)
    status = main()
    gc.freeze()  # Python looks once more as it exits
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="anchornet",
        description="A probability distribution for every row of a table, and how far to trust it.",
        epilog="Example: anchornet fit concrete.csv 'compressive_strength ~ .' --out concrete.anchornet",
    )
    parser.add_argument("--version", action="version", version=f"anchornet {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        purpose = (command.__doc__ or "").partition(": ")[2]
        command.configure(commands.add_parser(name, help=purpose.rstrip("."), description=command.__doc__))
    return parser


def _as_flag(match: re.Match[str]) -> str:
    flag = "--" + match[1].replace("_", "-")
    return f"{flag} " if match[2] else flag


def _say(kind: str, message: object) -> None:
    """One line, with the library's keywords spelt as flags."""
    text = " ".join(str(message).splitlines()).replace("keep_rows=True", "--keep-rows")
    for name, spelling in common.TARGETS.items():
        text = re.sub(rf"(of=)?an\.{spelling}\((\w+)\)", rf"--of {name}=\2", text)
    text = _KEYWORD.sub(_as_flag, text)
    print(f"anchornet: {kind}: {text}", file=sys.stderr)
