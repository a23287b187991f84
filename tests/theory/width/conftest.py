import math

import pytest

from anchornet.theory.width import rate
from anchornet.theory.width.curves import Value


@pytest.fixture
def second_order(monkeypatch):
    """For tests of the other bounds, which the fourth-order one would hide wherever it is less."""
    monkeypatch.setattr(rate.FourthOrder, "at", lambda self, width: Value(math.inf))
