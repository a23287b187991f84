"""Whether weights count rows or stand for them, which sets the width of every interval."""

from anchornet.data.records import Records
from anchornet.errors import InputError, Notes
from anchornet.spec.outcome import Outcome
from anchornet.spec.spec import Spec

LARGE_COUNT = 10.0  # the mean weight from which rows that could not recur by chance may well be a survey's


def settled_type(spec: Spec, outcome: Outcome, records: Records, notes: Notes) -> str:
    if spec.weight_type != "auto":
        return spec.weight_type
    if not spec.weights:
        return "frequency"
    weight = outcome.weight(records.table)
    if (weight % 1).any():
        notes.note("The weights are not all whole, so they were read as sampling weights, whose scale does not matter.")
        return "sampling"
    is_tally = records.coarse and not records.tied  # each combination of a few values stands once, with its count
    if weight.mean() >= LARGE_COUNT and not is_tally:
        raise InputError(
            f"The weights {spec.weights!r} can be read in two ways. If these {len(weight):,} rows occurred "
            f"{weight.sum():,.0f} times in all, pass weight_type='frequency'. If each is one observation, with a "
            "survey or importance weight, pass weight_type='sampling'."
        )
    notes.note(f"The weights were read as counts, of {weight.sum():,.0f} observations in all.")
    return "frequency"
