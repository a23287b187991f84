"""What the responses of one formula need of their table, checked before any of them is fitted."""

import numpy as np
import pandas as pd

from anchornet.errors import InputError, Notes
from anchornet.runtime import Runtime
from anchornet.spec.spec import Spec
from anchornet.training.preparation import causes
from anchornet.training.preparation.response import has_classes
from anchornet.training.preparation.table import TrainingTable


def answered(specs: list[Spec], frame: pd.DataFrame, runtime: Runtime, *, one_offset: bool) -> list[np.ndarray]:
    """The positions of the rows that have each response."""
    positions, labelled = [], set()
    for spec in specs:
        table = TrainingTable.open(spec, frame, runtime)
        outcome = table.roles.outcome
        if len(causes.settled(spec, outcome, frame, table.keep).causes or ()) > 1:
            raise InputError("A lifetime with several causes must be the only response. Fit it by itself.")
        positions.append(np.flatnonzero(outcome.values(frame).notna()))
        if (count := len(positions[-1])) < 2:
            raise InputError(f"A fit needs 2 rows with a value of {outcome.name!r}, and there are {count}.")
        labelled.add(has_classes(table.as_asked(spec, Notes()), numeric=table.responses.dtype == float))
    if one_offset and len(labelled) > 1:
        raise InputError("One offset cannot serve both numbers and labels. Give offset= as a dict by response.")
    return positions
