"""Flags and checks that several commands share."""

import argparse
import csv
import json
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchornet.data.io.targets import GRAPH, MODEL, PAGE, PICTURE, check_replaceable
from anchornet.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from anchornet.data.io.files import TableFile

KINDS = {kind.name: kind for kind in (MODEL, GRAPH, PAGE, PICTURE)}
TARGETS = {"quantile": "Quantile", "survival": "Survival", "restricted-mean": "RestrictedMean"}


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from anchornet fit --out")
    parser.add_argument("--response", metavar="NAME", help="of a model with several, the one that is meant")


def add_model_and_table(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_table(parser)


def model(args: argparse.Namespace, *, several: bool = False) -> Any:
    """The fit, or that of its --response. A command that takes `several` responses together needs none."""
    import anchornet as an

    fit = an.load(args.model)
    if not isinstance(fit, an.JointFit):
        if args.response is not None:
            raise InputError(f"--response is for a model with several, and {args.model} has one.")
        return fit
    if args.response is None and not several:
        raise InputError(f"{args.model} has several responses. Name one with --response: {', '.join(fit.responses)}.")
    return fit if args.response is None else fit[args.response]


def add_table(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table", metavar="TABLE", help="CSV or TSV (also compressed; - is standard input), Parquet or xlsx"
    )
    add_reading(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading tables", "Needed only where a file is ambiguous.")
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, . or ,")
    group.add_argument("--date-order", choices=("dmy", "mdy"), help="whether the day or the month comes first")
    group.add_argument("--encoding", metavar="NAME", help="of text that is not UTF-8, UTF-16 or Windows-1252")
    group.add_argument(
        "--delimiter", type=lambda text: "\t" if text in ("tab", r"\t") else text, help="one character, or tab"
    )
    group.add_argument("--sheet", metavar="NAME", help="of an xlsx file (default: the first)")


def add_running(parser: argparse.ArgumentParser, *, cluster: bool, seed: str = "0") -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("running")
    group.add_argument("--seed", type=int, metavar="N", help=f"the same seed gives the same numbers (default {seed})")
    group.add_argument("--threads", type=int, metavar="N", help="how many cores to use (default: all that it may)")
    group.add_argument("--device", metavar="NAME", help="cpu (default) or cuda")
    group.add_argument("--quiet", dest="progress", action="store_false", help="show no progress bar")
    if cluster:
        group.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to work on")
    return group


def add_keep_rows(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep-rows", action="store_true", help="let nngp and ntk write their training rows")


def add_details(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--details", action="store_true", help="add every note, and the model's own figures")


def add_target(parser: argparse.ArgumentParser) -> None:
    meaning = "mean (default), sd, quantile=LEVEL, survival=TIME, restricted-mean=TIME or incidence=TIME,CAUSE"
    parser.add_argument("--of", metavar="WHAT", help=meaning)
    parser.add_argument("--label", metavar="CLASS", help="of this class's probability")


def target(text: str | None) -> Any:
    import anchornet as an

    name, sign, value = (text or "").partition("=")
    if name == "incidence":
        if "," not in value:
            raise InputError("Write --of incidence=TIME,CAUSE.")
        return an.Incidence(literal(value.partition(",")[0]), value.partition(",")[2])
    return getattr(an, TARGETS[name])(literal(value)) if sign and name in TARGETS else text


def picture(path: str) -> str:
    if not path.lower().endswith((".png", ".svg", ".pdf")):
        raise argparse.ArgumentTypeError(f"it writes .png, .svg or .pdf, not {path}")
    return path


def save_figure(figure: "Figure", path: str) -> None:
    from anchornet.runtime import replacing

    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=150)


def write(frames: Iterable["pd.DataFrame"], path: str | None) -> None:
    """To a file, or as CSV to standard output."""
    from anchornet.data.io import writing

    if path is None:
        writing.write_text(frames, sys.stdout)
    else:
        writing.write_table(frames, path)


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def names(text: str) -> list[str]:
    """Names between commas. One that holds a comma goes in double quotes."""
    return [name.strip() for name in next(csv.reader([text.replace("\n", " ")], skipinitialspace=True))]


def assignment(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return name, value


def literal(text: str) -> Any:
    """A number, a truth value or None where the text spells one."""
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def given(args: argparse.Namespace, *flags: str) -> dict[str, Any]:
    """The flags that were set, so that defaults live in the library alone."""
    return {flag: getattr(args, flag) for flag in flags if getattr(args, flag) is not None}


def table(args: argparse.Namespace, path: str) -> "TableFile":
    """The library reads it, as the fit's columns need, and streams it if it is large."""
    from anchornet.data.io.files import TableFile

    return TableFile(path, **given(args, "decimal", "date_order", "encoding", "delimiter", "sheet"))


def show(result: Any, args: argparse.Namespace) -> None:
    print(json.dumps(result.to_dict(), indent=2) if args.json else result)


@contextmanager
def cluster(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client

        client = Client(address, set_as_default=False)
    except ImportError:
        raise InputError("--scheduler needs Dask: install anchornet with the 'cluster' extra.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach the scheduler {address}: {error}.") from error
    with client:
        yield client


def check_outputs(inputs: Sequence[str | None], **outputs: str | None) -> None:
    """Refuse, before any work, a table, model, page or picture that cannot be written, or that would cost a file."""
    sources = [Path("/dev/stdin" if name == "-" else name).expanduser() for name in inputs if name]
    targets: list[Path] = []
    for kind, name in outputs.items():
        if name is None:
            continue
        try:
            target = Path(name).expanduser().resolve()
            for source in filter(Path.exists, sources):
                if source.resolve() in target.parents or (target.exists() and target.samefile(source)):
                    raise InputError(f"Writing {name} would change an input of this command. Choose another path.")
            if target.exists() and not target.is_file():
                raise InputError(f"Cannot write {name}: it is a folder or a device, not a file.")
            if target in targets:
                raise InputError(f"Two outputs are both named {name}.")
            tempfile.TemporaryFile(dir=target.parent).close()
        except OSError as error:
            raise InputError(f"Cannot write {name}: {error.strerror}.") from error
        if kind in KINDS:
            check_replaceable(name, KINDS[kind])
        targets.append(target)
