"""Cross-validation of several fits' recipes on the same folds."""

from anchornet.comparison.api import compare
from anchornet.comparison.result import Comparison

__all__ = ["Comparison", "compare"]
