"""Which files a model, a graph, a page or a picture may take the place of."""

import os
from pathlib import Path
from typing import NamedTuple

from anchornet.errors import InputError

HEAD = 2**10  # bytes, within which each kind shows itself


class Kind(NamedTuple):
    name: str
    marks: tuple[bytes, ...]  # of which such a file has one near its start, in lower case
    suffixes: tuple[str, ...]  # under which a damaged one may lie


MODEL = Kind("model", (b'"format":"anchornet"',), ("", ".anchornet"))
GRAPH = Kind("graph", (b"\x12\x09anchornet",), (".onnx",))
PAGE = Kind("page", (b"<!doctype html", b"<html"), ("", ".html", ".htm"))
PICTURE = Kind("picture", (b"\x89png", b"%pdf", b"<svg"), (".png", ".svg", ".pdf"))


def check_replaceable(path: str | os.PathLike[str], kind: Kind) -> None:
    """Refuse a path that holds anything but an earlier file of this kind, since that would be lost."""
    target = Path(path).expanduser().resolve()
    try:
        if not target.is_file():
            return
        with target.open("rb") as file:
            head = file.read(HEAD).lower()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    if not head or _shows(kind, head):
        return
    if _is_table(target):
        raise InputError(f"{path} is a table, which a {kind.name} would replace. Choose another path.")
    if target.suffix.lower() not in kind.suffixes or any(_shows(own, head) for own in (MODEL, PAGE, PICTURE)):
        raise InputError(f"{path} exists and is no {kind.name}, so it is not replaced. Choose another path.")


def _shows(kind: Kind, head: bytes) -> bool:
    """A table's cells may quote a mark, so text must open as markup does."""
    opens = b"\0" in head or head.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"<", b"%pdf"))
    return opens and any(mark in head for mark in kind.marks)


def _is_table(path: Path) -> bool:
    from anchornet.data.io.files import read_table  # the command line checks its outputs before it loads pandas

    try:
        return len(read_table(path)) > 0
    except InputError:
        return False
