"""Cross-validation and backtests of several fits' specifications on the same rows."""

from anchornet.inspection.comparison.api import compare
from anchornet.inspection.comparison.forecasts import Backtest
from anchornet.inspection.comparison.result import Comparison
from anchornet.inspection.comparison.rolling import backtest

__all__ = ["Backtest", "Comparison", "backtest", "compare"]
