"""A formula with several responses, as a formula and options for each."""

from collections.abc import Mapping
from typing import Any

from anchornet.errors import InputError, unknown
from anchornet.spec.formula import column, parse, role_term, split_responses

MAX_RESPONSES = 20
# Options that may differ between the responses, as {"claims": ..., "cost": ...}; and what one left out of that gets.
BY_RESPONSE: dict[str, Any] = {"family": "auto", "constant": (), "varying": ()}
BY_RESPONSE |= dict.fromkeys(("classes", "offset", "trials", "event", "censored", "upper", "entry"))
OF_ONE = ("classes", "event", "censored", "upper", "entry")  # which could not be meant for all


def each(formula: Any, options: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
    """The `options` are those of BY_RESPONSE. No response's "." takes another, or a column with a role for another."""
    responses, right = split_responses(formula) if isinstance(formula, str) and "~" in formula else ([], "")
    if len(responses) < 2:
        return [(formula, options)]
    names = [own.name for own in responses]
    if len(names) > MAX_RESPONSES:
        raise InputError(f"The formula has {len(names):,} responses; the limit is {MAX_RESPONSES}.")
    taken = [name for own in responses for name in own.columns]
    if len(set(names)) < len(names):
        raise InputError("The formula names a response twice. Write it once.")
    first = parse(f"{responses[0].source} ~ {right}")
    if both := [name for term in first.added for name in term.columns if name in names]:
        raise InputError(f"The response {both[0]!r} is also on the right of the formula. Take it out there.")
    found = [{key: _for(name, names, key, value) for key, value in options.items()} for name in names]
    roles = [own[key] for own in found for key in OF_ONE[1:] if isinstance(own[key], str)]
    hidden = map(column, [*taken, *(name for role in roles for name in role_term(role).columns)])
    less = "".join(f" - {source}" for source in dict.fromkeys(term.source for term in hidden)) if first.dot else ""
    return [(f"{own.source} ~ {right}{less}", chosen) for own, chosen in zip(responses, found, strict=True)]


def _for(name: str, names: list[str], key: str, value: Any) -> Any:
    if not isinstance(value, Mapping):
        if key in OF_ONE and value is not None:
            raise InputError(f"Say which response {key}= is for, as in {{{name!r}: ...}}.")
        return value
    for own in value:
        if own not in names:
            raise unknown(f"response for {key}= called", own, names)
    return value.get(name, BY_RESPONSE[key])
