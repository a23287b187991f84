"""Setting rows aside before anything is learnt from the table."""

import secrets
from pathlib import Path

import numpy as np
import pandas as pd

from anchornet.data.records import Records
from anchornet.errors import InputError, Notes, check_number
from anchornet.runtime import Stream, derive_seed, replacing
from anchornet.spec.spec import Spec
from anchornet.training.preparation import formulas
from anchornet.training.preparation.table import TrainingTable

UNCOVERED = {
    "time": "rows in time order are not independent draws. an.backtest estimates such a fit's coverage",
    "weights": "weighted rows are not independent draws",
    **dict.fromkeys(("event", "censored", "upper"), "whether a censored row was predicted well is unknown"),
    "entry": "rows that had to outlive an entry are not like new ones",
}


def check(spec: Spec, share: float) -> None:
    check_number("reserve, a share of the rows,", share, 0, 1)
    for role, reason in UNCOVERED.items():
        if getattr(spec, role):
            raise InputError(f"reserve= proves nothing for a fit with {role}=, since {reason}.")


def chosen(spec: Spec, table: TrainingTable, share: float) -> np.ndarray:
    """A mask of the table's rows. Their places decide it and not their values, except that copies follow the first."""
    frame, usable = table.frame, np.flatnonzero(table.keep)
    places = np.random.default_rng(derive_seed(spec.seed, Stream.RESERVED_ROWS)).permutation(len(frame))
    reserved = places < round(share * len(frame))
    if len(usable):
        terms = table.roles._replace(covariates=formulas.covariates(spec, table.roles, frame, Notes()))
        responses: pd.Series = table.responses.iloc[usable]
        records = Records.of(frame.iloc[usable], responses, terms.describing, np.ones(len(usable)))
        reserved[usable] = reserved[usable][records.first][records.record]
    if reserved[usable].all() or not reserved[usable].any():
        raise InputError(f"reserve={share:g} of {len(usable):,} rows with a response leaves none on one side.")
    return reserved


def describe(reserved: np.ndarray, seed: int, *, drawn: bool) -> str:
    start = f"{reserved.sum():,} of the {len(reserved):,} rows were reserved"
    if drawn:
        return f"{start}, by the fresh seed {seed}. Pass it as seed= to repeat this fit."
    return (
        f"{start}, by the given seed {seed}. The guarantees hold if that was drawn at random, or if the table's rows "
        "are in random order. For a sorted table, leave seed= out."
    )


def fresh_seed(checkpoint: str | None) -> int:
    """A checkpoint's folder keeps it, so that the same call reserves the same rows when it resumes."""
    if checkpoint is None:
        return secrets.randbits(32)
    file = Path(checkpoint, "seed")
    try:
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as temporary:
                temporary.write_text(str(secrets.randbits(32)))
        return int(file.read_text())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot keep the seed of reserve= in {file}: {error}.") from error
