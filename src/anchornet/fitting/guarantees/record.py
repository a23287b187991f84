"""What is proved about a fit, as it prints and as its model file holds it."""

from dataclasses import dataclass
from typing import Any

from anchornet.fitting.guarantees.coverage import Coverage
from anchornet.fitting.guarantees.risk import Risk


@dataclass(frozen=True, eq=False)
class Guarantees:
    coverage: Coverage
    risk: Risk | None
    notes: list[str]
    warnings: list[str]

    @property
    def claims(self) -> list[str]:
        return [self.coverage.claim, *([self.risk.claim] if self.risk else [])]

    @property
    def small_print(self) -> str:
        return (
            f"That rests on {self.coverage.rows:,} rows which the fit never saw. It holds on average over rows drawn "
            "as those were, not for each row, and not once their source changes."
        )

    def to_dict(self) -> dict[str, dict[str, Any]]:
        coverage, risk = self.coverage, self.risk
        found = {
            "coverage": {"claim": coverage.claim, "status": coverage.status, "rows": coverage.rows, "by": coverage.by}
        }
        if risk:
            found["risk"] = {"claim": risk.claim, "status": "proved", "bound": risk.bound, "estimate": risk.estimate}
        return found
