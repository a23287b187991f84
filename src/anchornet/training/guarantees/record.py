"""What is proved about a fit, as it prints and as its model file holds it."""

from dataclasses import dataclass
from typing import Any

from anchornet.model.stages.coverage import Coverage
from anchornet.training.guarantees.risk import Risk


@dataclass(frozen=True, eq=False)
class Guarantees:
    """Those that go with a model's `Coverage` stage."""

    risk: Risk | None
    notes: list[str]
    warnings: list[str]

    def claims(self, coverage: Coverage) -> list[str]:
        """With their small print."""
        small_print = (
            f"That rests on {coverage.rows:,} rows which the fit never saw. It holds on average over rows drawn "
            "as those were, not for each row, and not once their source changes."
        )
        return [coverage.claim, *([self.risk.claim] if self.risk else []), small_print]

    def to_dict(self, coverage: Coverage) -> dict[str, dict[str, Any]]:
        found = {
            "coverage": {"claim": coverage.claim, "status": coverage.status, "rows": coverage.rows, "by": coverage.by}
        }
        if risk := self.risk:
            found["risk"] = {"claim": risk.claim, "status": "proved", "bound": risk.bound, "estimate": risk.estimate}
        return found
