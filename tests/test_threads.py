"""Work on several cores gives the results of one, and stops when it fails."""

import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from fit_cases import base
from simulations import layered

import anchornet as an
from anchornet import failures, threads

METHOD = an.ERM(members=6, steps=80)
GROUPED = layered(2_500, [200], 0, nested=False)


@pytest.mark.filterwarnings("ignore::anchornet.FitWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("I(exp(y / 3)) ~ x1 + x2", {}),
        ("y ~ x1 + C(g0)", {"family": "normal"}),
        ("y ~ x1 + x2", {"group": "g0", "monotone": {"x1": 1}}),
        ("y ~ x1 + x2", {"group": "g0", "method": "spline"}),
    ],
)
@pytest.mark.slow
def test_a_fit_does_not_depend_on_the_count(formula, options):
    def predictions(count):
        fit = an.fit(formula, GROUPED, threads=count, **{"method": METHOD} | options)
        with threads.using(count):
            return fit.predict(GROUPED).to_frame(), fit.summary()

    (one, said), (three, also_said) = predictions(1), predictions(3)
    pd.testing.assert_frame_equal(one, three, check_exact=True)
    assert said == also_said


def test_nor_does_a_comparison():
    fits = {"network": an.fit("y ~ .", base(), method=METHOD), "line": an.fit("y ~ .", base(), method="linear")}
    one, four = (an.compare(fits, base(), folds=3, threads=count).table for count in (1, 4))
    pd.testing.assert_frame_equal(one, four, check_exact=True)


def test_tasks_run_together_in_the_callers_settings():
    meeting = threading.Barrier(2, timeout=60)

    def task(item):
        meeting.wait()
        failures.record("trials", item)
        return item, threads.available(), torch.is_grad_enabled(), torch.get_num_threads()

    before = torch.get_num_threads()
    with threads.using(4), torch.no_grad(), failures.counting() as tally:
        assert threads.side_by_side(task, [1, 2]) == [(1, 2, False, 1), (2, 2, False, 1)]
    assert tally == {"trials": 3} and torch.get_num_threads() == before


@pytest.mark.parametrize("error", [an.InputError, KeyboardInterrupt])
def test_a_failure_ends_the_other_tasks(error):
    meeting = threading.Barrier(2, timeout=60)

    def task(item):
        meeting.wait()
        while item:  # until its own inner work is abandoned
            threads.side_by_side(np.sqrt, [1])
        raise error

    with threads.using(2), pytest.raises(error):
        threads.side_by_side(task, [0, 1])


@pytest.mark.slow
def test_a_workers_limit_is_heeded():
    code = "from anchornet import threads; print(threads.available())"
    found = subprocess.run([sys.executable, "-c", code], env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True)
    assert found.stdout.strip() == b"1"


@pytest.mark.parametrize("count", [0, -1, 1.5, "2"])
def test_refusals(count):
    with pytest.raises(an.InputError, match="threads must be a whole number"):
        an.fit("y ~ .", base(), threads=count)


def imported(folder, command, among):
    base().to_csv(folder / "t.csv", index=False)
    code = f"import sys; from anchornet.cli import main; print(main({command}), set({among}) & set(sys.modules))"
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True).stdout.splitlines()[-1]


def test_a_prediction_imports_no_more_than_it_needs(tmp_path):
    an.fit("y ~ .", base(), method=METHOD).save(tmp_path / "m")
    unused = ["numba", "matplotlib", "sklearn", "scipy.stats", "scipy.optimize", "scipy.sparse", "arviz_stats"]
    assert imported(tmp_path, ["predict", "m", "t.csv", "--out", "p.csv"], unused) == b"0 set()"


def test_a_fit_imports_no_more_than_it_needs(tmp_path):
    unused = ["sympy", "torch._dynamo", "matplotlib", "sklearn", "scipy.stats", "arviz_stats"]
    assert imported(tmp_path, ["fit", "t.csv", "y ~ .", "--family", "normal"], unused) == b"0 set()"


SCRIPT = """
import multiprocessing, threading, numpy as np, pandas as pd, anchornet as an
rows = pd.DataFrame(np.random.default_rng(0).normal(size=(30_000, 3)), columns=["a", "b", "y"])
def process():
    fit = an.fit("y ~ .", rows[:400], method=an.NNGP(scales=False), threads=2)
    print(len(fit.predict(rows[:400]).mean()), flush=True)
def late():
    threading.main_thread().join()
    print(len(fit.predict(rows).mean()))
"""


def printed(script):
    return subprocess.check_output([sys.executable, "-c", SCRIPT + script], text=True, timeout=120).split()


@pytest.mark.slow
def test_a_thread_that_outlives_the_main_one_still_predicts():
    assert printed("fit = an.fit('y ~ .', rows[:99], method='linear')\nthreading.Thread(target=late).start()") == [
        "30000"
    ]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork.")
@pytest.mark.slow
def test_a_forked_child_can_fit_after_its_parent_has():
    child = "child = multiprocessing.get_context('fork').Process(target=process, daemon=True)"
    assert printed(f"process()\n{child}\nchild.start()\nchild.join(60)") == ["400", "400"]
