"""Input past a stated limit is refused before the memory for it is needed."""

import json
import subprocess
import sys

import pytest

CAPPED = """
import json, resource
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
import numpy as np, pandas as pd, anchornet as an

def table(rows):
    return pd.DataFrame({"x": np.arange(rows) % 7.0, "y": np.sin(np.arange(rows))})

header = json.dumps({"weights": {"dtype": "F64", "shape": [2**32], "data_offsets": [0, 2**35]}}).encode()
with open("declared", "wb") as file:
    file.write(len(header).to_bytes(8, "little") + header)
cases = {
    "columns": lambda: an.fit("x0 ~ .", np.zeros((3, 5_001))),
    "levels": lambda: an.fit("y ~ x", table(1_000_001).assign(site=np.arange(1_000_001)), group="site"),
    "length": lambda: an.fit("y ~ x" + " + x" * 50_000, table(50)),
    "nesting": lambda: an.fit("y ~ I" + "(" * 5_000 + "x" + ")" * 5_000, table(50)),
    "weights": lambda: an.fit("y ~ x", table(50), network=an.Network(width=30_000, depth=2)),
    "declared": lambda: an.load("declared"),
}
messages = dict.fromkeys(cases, "accepted")
for name, case in cases.items():
    try:
        case()
    except an.InputError as error:
        messages[name] = str(error)
print(json.dumps(messages))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts mapped memory against the cap")
def test_refusals_fit_in_two_gigabytes(tmp_path):
    messages = json.loads(subprocess.check_output([sys.executable, "-c", CAPPED], cwd=tmp_path))
    causes = {
        "columns": "5,001 columns",
        "levels": "1,000,001",
        "length": "limit is 200,000",
        "nesting": "nested more than 30",
        "weights": "weights",
        "declared": "not an anchornet model",
    }
    for name, cause in causes.items():
        assert cause in messages[name]
