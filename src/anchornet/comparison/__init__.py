"""Cross-validation and backtests of several fits' recipes on the same rows."""

from anchornet.comparison.api import compare
from anchornet.comparison.forecasts import Backtest
from anchornet.comparison.result import Comparison
from anchornet.comparison.rolling import backtest

__all__ = ["Backtest", "Comparison", "backtest", "compare"]
