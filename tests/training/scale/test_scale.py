"""Streaming, checkpoints, and a Dask cluster on loopback."""

import os
import signal
import threading
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from cloudpickle import dumps
from distributed import Client, LocalCluster
from fit_cases import allow
from simulations import anchored

import anchornet as an
from anchornet.features import streaming
from anchornet.runtime import Runtime
from anchornet.training import fitting
from anchornet.training.methods.erm.fused import FusedStepper
from anchornet.training.methods.latent import laplace
from anchornet.training.methods.neural.descent import Stepper
from anchornet.training.preparation.prepared import prepare

FORMULA = "y ~ x1 + x2 + x3"
DATA = anchored(4_000, 20, 0, b=0, w=0).sort_values("y")
TEST = DATA.sample(2_000, random_state=0)
TRAIN = DATA.drop(TEST.index)
STREAMING = [
    an.ERM(members=6, steps=200),
    an.SVI(steps=300, draws=20, batch_size=128),
    an.NNGP(inducing=30, scales=False),
    an.Linear(),
]


def nll(fit):
    return -fit.predict(TEST).log_prob(TEST.y).mean()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A table sorted by y in several files, with the limits lowered so that it counts as large."""
    monkeypatch.setattr(streaming, "STREAM_FROM", 1_000)
    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 800)
    for part in range(2):
        TRAIN[part * 1_000 : (part + 1) * 1_000].to_parquet(
            tmp_path / f"{part}.parquet", index=False, row_group_size=500
        )
    return tmp_path


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as started,
    ):
        yield started


@pytest.mark.parametrize("method", STREAMING, ids=lambda method: method.name)
@pytest.mark.slow
def test_a_streamed_fit_matches_a_loaded_one(folder, method):
    streamed, loaded = (an.fit(FORMULA, data, group="g", method=method) for data in (folder, TRAIN))
    assert any("streamed" in note for note in streamed.notes)
    assert "2,000 rows in 20 groups" in streamed.summary()
    assert nll(streamed) == pytest.approx(nll(loaded), abs=0.03)


def test_streaming_finds_rare_classes_and_places_errors(folder):
    last = pd.read_parquet(folder / "1.parquet")
    last.loc[900, ["g", "x1"]] = 77, -50.0
    last.to_parquet(folder / "1.parquet", row_group_size=500)
    assert 77 in an.fit("g ~ y", folder, family="categorical", method=an.ERM(members=1, steps=5)).classes
    with pytest.raises(an.InputError, match=r"row 401.*from row 1,501"):
        an.fit("y ~ x2", folder, weights="I(x1 + 10)")


@pytest.mark.parametrize("method", [an.ERM(members=3, steps=120), an.SVI(steps=120, draws=4)], ids=["erm", "svi"])
@pytest.mark.slow
def test_resumes_to_the_same_result(method, tmp_path, monkeypatch):
    def fit(**options):
        return an.fit(FORMULA, TRAIN[::4], group="g", method=method, **options).predict(TEST[:20]).mean()

    def run(self, first, count, take):
        if first + count > 70 and not taken:
            taken.append(first)
            raise KeyboardInterrupt
        resumed.extend([first] * bool(taken))
        return original(self, first, count, take)

    stepper = FusedStepper if isinstance(method, an.ERM) else Stepper
    expected, original, taken, resumed = fit(), stepper.run, [], []
    monkeypatch.setattr(stepper, "run", run)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(fit(checkpoint=tmp_path / "run"), expected)
    assert 50 < resumed[0] <= 70
    assert not np.array_equal(fit(checkpoint=tmp_path / "run", seed=1), expected)


@pytest.mark.parametrize("method", STREAMING[:3], ids=lambda method: method.name)
@pytest.mark.slow
def test_a_cluster_matches_a_local_run(folder, client, method):
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    local, spread = (an.fit(FORMULA, folder, group="g", method=method, client=where) for where in (None, client))
    assert nll(spread) == pytest.approx(nll(local), abs=0.01)
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before


@allow("chains have not converged")
@pytest.mark.slow
def test_chains_and_folds_run_on_a_cluster(client):
    rows, method = TRAIN[::20], an.HMC(chains=2, warmup=5, draws=8, max_steps=2)
    local, spread = (an.fit(FORMULA, rows, method=method, client=where) for where in (None, client))
    assert nll(spread) == pytest.approx(nll(local), abs=0.01)
    fits = {name: an.fit(formula, rows, method="linear") for name, formula in (("all", FORMULA), ("one", "y ~ x1"))}
    pd.testing.assert_frame_equal(an.compare(fits, rows, client=client).table, an.compare(fits, rows).table)


@pytest.mark.slow
def test_survives_a_killed_worker(client):
    pids, killed = client.run(os.getpid), []

    def kill_when_busy():
        for _ in range(3_000):
            busy = [worker for worker, keys in client.processing().items() if any("train" in str(key) for key in keys)]
            if busy:
                killed.append(os.kill(pids[busy[0]], signal.SIGKILL))
                return
            time.sleep(0.02)

    killer, method = threading.Thread(target=kill_when_busy), an.ERM(members=6, steps=500)
    killer.start()
    spread = an.fit(FORMULA, TRAIN, method=method, client=client)
    killer.join()
    assert killed
    assert nll(spread) == pytest.approx(nll(an.fit(FORMULA, TRAIN, method=method)), abs=0.01)


@pytest.mark.slow
def test_work_goes_on_when_every_copy_of_its_data_is_lost(client, tmp_path):
    """As happens when one worker dies after Dask has dropped the spare copies."""

    def dies_once(folder, item, runtime):
        if item == 3 and not (folder / "died").exists():
            (folder / "died").touch()
            time.sleep(1)
            for pid in map(int, (folder / "pids").read_text().split()):
                if pid != os.getpid():
                    os.kill(pid, signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        return 2 * item

    client.wait_for_workers(2)
    (tmp_path / "pids").write_text(" ".join(map(str, client.run(os.getpid).values())))
    runtime, task = Runtime(client=client), partial(dies_once, tmp_path)
    for _ in range(2):
        assert runtime.map(task, runtime.spread("rows", lambda: range(5)), "doubling") == [0, 2, 4, 6, 8]
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("method", [an.ERM(members=3, steps=40), an.SVI(steps=40, draws=4)], ids=["erm", "svi"])
def test_a_checkpoint_that_cannot_be_written_costs_only_itself(method, tmp_path):
    (tmp_path / "taken").write_text("a file")
    with pytest.warns(an.FitWarning, match="checkpoint could not be written"):
        fit = an.fit(FORMULA, TRAIN[::9], method=method, checkpoint=tmp_path / "taken" / "run")
    assert nll(fit) == nll(an.fit(FORMULA, TRAIN[::9], method=method))


def test_asking_for_a_gpu_that_is_not_there():
    with pytest.raises(an.InputError, match="no such GPU"):
        an.fit(FORMULA, TRAIN, device="cuda:99")


@pytest.mark.slow
@pytest.mark.parametrize("method", [an.ERM(members=6, steps=20), an.Linear(prior="flat")], ids=["erm", "linear"])
def test_a_table_in_memory_travels_once(client, monkeypatch, method):
    sizes, scattered, submit, scatter = [], [], client.submit, client.scatter
    monkeypatch.setattr(laplace, "CACHE", 0)  # so that every pass goes to the cluster
    monkeypatch.setattr(client, "submit", lambda *a, **k: sizes.append(len(dumps(a))) or submit(*a, **k))
    monkeypatch.setattr(client, "scatter", lambda a, **k: scattered.append(len(dumps(a))) or scatter(a, **k))
    network = an.Network(width=4) if method.name == "erm" else None  # whose weights are smaller than the table
    an.fit(FORMULA, DATA, method=method, network=network, client=client)
    assert max(sizes) < DATA.y.nbytes / 10
    assert sum(size > DATA.y.nbytes for size in scattered) <= 2  # once to train, and once in parts to be summed


def test_a_fit_keeps_nothing_on_its_device():
    fit = an.fit(FORMULA, TRAIN[::10], method="linear")
    fit._model.problem.scaling(torch.device("meta"))
    prepared = prepare(fit._model.spec, TRAIN[::10], Runtime())
    assert not fitting.with_stages(prepared, fit._model.predictor, prepared.source, Runtime()).model.problem._affine
