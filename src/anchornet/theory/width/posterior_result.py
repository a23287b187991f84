"""The width certificate's figures for the posterior, as users see them."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from anchornet.theory.width.curves import Unavailable, Value
from anchornet.theory.width.posterior import Conditioned
from anchornet.theory.width.shift import Shift

SCOPE = "This concerns the exact Bayesian posterior under normal noise, not a network trained by gradient descent."


class PosteriorWidth:
    """How far a network's posterior is from its Gaussian process's. A figure that is None has an entry in `reasons`."""

    def __init__(self, conditioned: Conditioned) -> None:
        self._conditioned, self._width = conditioned, conditioned.setting.net.widths[0]

    @cached_property
    def _bound(self) -> Value | str:
        try:
            return self._conditioned.total_variation(self._width)
        except Unavailable as reason:
            return str(reason)

    @cached_property
    def _shift(self) -> Shift | str:
        try:
            return self._conditioned.shift(self._width)
        except Unavailable as reason:
            return str(reason)

    @property
    def total_variation(self) -> float | None:
        """Proved: no statement about the outputs differs by more than this in its posterior probability."""
        return None if isinstance(self._bound, str) else self._bound.value

    @property
    def shift(self) -> pd.DataFrame | None:
        """Estimated, at each point; on a box or a ball, at each given row.

        `mean` and `sd` are the process's posterior. `shift` is the network's mean less that, and `error` is the
        sampling error in it.
        """
        if isinstance(found := self._shift, str):
            return None
        shift, error = found.coefficient / self._width, found.error / self._width
        return pd.DataFrame({"mean": found.mean, "sd": found.sd, "shift": shift, "error": error})

    @property
    def reasons(self) -> dict[str, str]:
        found = {"total_variation": self._bound, "shift": self._shift}
        return {name: reason for name, reason in found.items() if isinstance(reason, str)}

    def describe_shift(self) -> str:
        if (table := self.shift) is None:
            return f"No shift of the posterior mean. {self._shift}"
        size, sd = (float(np.sqrt(np.mean(table[name] ** 2))) for name in ("shift", "sd"))
        share = f", which is {size / sd:.1%} of the posterior's sd" if sd else ""
        return f"Finite width moves the posterior mean by about {size:.2g} in root mean square{share} (estimated)."

    def to_dict(self) -> dict[str, Any]:
        statuses = {"total_variation": "proved", "shift": "estimated"}
        return {
            "rows": len(self._conditioned.rows.y),
            "noise": self._conditioned.rows.noise,
            "total_variation": self.total_variation,
            "shift": None if (table := self.shift) is None else table.to_dict("list"),
            "status": {name: status for name, status in statuses.items() if name not in self.reasons},
            "reasons": self.reasons,
            "scope": SCOPE,
        }

    def __repr__(self) -> str:
        rows, bound = self._conditioned.rows, self._bound
        text = f"No bound on the total variation. {bound}"
        if isinstance(bound, Value):
            text = f"The two posteriors are within {bound.value:.3g} in total variation, {bound.result} (proved)."
        title = f"After {len(rows.y):,} row(s) with noise of sd {rows.noise:g}:"
        return "\n".join([title, text, self.describe_shift(), SCOPE])
