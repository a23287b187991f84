import copy
import errno
import functools
import json
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fit_cases import QUICK, allow, fit, numbers, table
from hypothesis import given, settings
from hypothesis import strategies as st

import anchornet as an
from anchornet.families.real import Normal
from anchornet.storage import file

pytestmark = allow("chains have not converged")

DATA = table(60).assign(site=np.arange(60) % 4, day=pd.date_range("2024-01-01", periods=60))
ODD = [None, True, -1, 0, 1, 3, 10**9, 10**30, -0.5, 1e308, float("nan"), "", "x", "log(", [], [0], [10**9], {}, [[]]]


@functools.cache
def model(method):
    return fit(DATA, method=method, group="site", varying=["z"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.anchornet"


@pytest.mark.slow
def test_a_new_process_gives_the_same_numbers(tmp_path):
    DATA.to_parquet(tmp_path / "data.parquet")
    for method in QUICK:
        model(method).save(tmp_path / method, keep_rows=True)
    script = (
        "import json, sys, anchornet as an; fits = map(an.load, sys.argv[1:]); "
        "print(json.dumps([[f.summary(details=True), "
        "f.predict('data.parquet').to_frame().values.tolist()] for f in fits]))"
    )
    found = json.loads(subprocess.check_output([sys.executable, "-c", script, *QUICK], cwd=tmp_path))
    for method, (summary, values) in zip(QUICK, found, strict=True):
        assert summary == model(method).summary(details=True)
        np.testing.assert_allclose(values, numbers(model(method), DATA), rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "kind ~ x"},
        {"formula": "kind ~ x", "family": "ordinal", "classes": ["c", "a", "b"]},
        {"formula": "z ~ x", "family": "weibull", "event": "I(ceil(site / 4))"},
        {"formula": "site ~ x", "trials": "I(0 * site + 3)"},
    ],
)
def test_other_responses_survive_saving(path, options):
    model = fit(DATA, **options)
    model.save(path)
    pd.testing.assert_frame_equal(an.load(path).predict(DATA).to_frame(), model.predict(DATA).to_frame())


def test_numpy_numbers_as_options(path):
    an.fit("y ~ x", DATA, method=an.Spline(knots=np.int64(5))).save(path)
    assert file.read(path)[0]["model"]["spec"]["method"] == {"@": "spline", "knots": 5}


def test_a_custom_family_and_activation_are_supplied_by_name(path):
    class Mine(Normal):
        name = "mine"

    def wave(z):
        return torch.sin(z)

    model = fit(method="erm", family=Mine(), network=an.Network(width=8, activation=wave))
    model.save(path)
    for custom, missing in (({}, "mine"), ({"mine": Mine()}, "wave")):
        with pytest.raises(an.InputError, match=missing):
            an.load(path, custom=custom)
    loaded = an.load(path, custom={"mine": Mine(), "wave": wave})
    np.testing.assert_array_equal(numbers(loaded, DATA), numbers(model, DATA))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-9], "truncated"),
        (lambda content: content[:-1] + b"\1", "altered"),
        (lambda content: content.replace(b'"version":"3"', b'"version":"4"'), "newer anchornet"),
        (lambda content: pickle.dumps(DATA), "not an anchornet model"),
        (lambda content: b"", "not an anchornet model"),
        (lambda content: (2**60).to_bytes(8, "little") + content[8:], "header"),
    ],
)
def test_a_bad_file_says_what_is_wrong(path, damage, cause):
    model("linear").save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(an.InputError, match=cause):
        an.load(path)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 2**16), st.binary(max_size=4), st.integers(0, 4))
def test_changed_bytes_never_change_a_prediction(path, place, new, length):
    model("linear").save(path)
    content = path.read_bytes()
    place %= len(content)
    path.write_bytes(content[:place] + new + content[place + length :])
    with suppress(an.InputError):
        np.testing.assert_array_equal(numbers(an.load(path), DATA), numbers(model("linear"), DATA))


def places(node, trail=()):
    children = node.items() if isinstance(node, dict) else enumerate(node[:3]) if isinstance(node, list) else ()
    for key, child in children:
        yield (*trail, key)
        yield from places(child, (*trail, key))


def mutate(record, place, value):
    record = node = copy.deepcopy(record)
    for key in place[:-1]:
        node = node[key]
    node[place[-1]] = value
    return record


TENSOR_CHANGES = [
    lambda t: t.flatten()[:0], lambda t: t[None], lambda t: t.flatten()[:1], lambda t: t.long(), lambda t: t.float(),
    lambda t: t * torch.nan, lambda t: t + 10**9, lambda t: -t.double(), lambda t: t.new_zeros(10**9, 0),
]  # fmt: skip


def use(path):
    """A file that loads has to work."""
    with suppress(an.InputError):
        loaded = an.load(path)
        assert len(loaded.predict(DATA[:5], given=DATA[5:7]).to_frame()) == len(loaded.parameters(DATA[:5])) == 5
        assert loaded.sample(DATA[:5], 2).shape == (2, 5) and len(loaded.components(DATA[:5])) == 5
        assert isinstance(loaded.notes, list) and isinstance(loaded.diagnostics, dict)


def test_an_empty_tensor_cannot_claim_the_memory(path):
    model("linear").save(path)
    record, tensors = file.read(path)
    file.write(path, record, tensors | {"model.support.centres": torch.zeros(10**9, 0)})
    with pytest.raises(an.InputError, match="vast shape"):
        an.load(path)


@pytest.mark.slow
@allow("unseen in training")  # a level may have been given another name
@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(list(QUICK)), st.booleans(), st.data())
def test_a_changed_record_with_a_valid_checksum(path, method, in_record, data):
    model(method).save(path, keep_rows=True)
    record, tensors = file.read(path)
    if in_record:
        record = mutate(record, data.draw(st.sampled_from(list(places(record)))), data.draw(st.sampled_from(ODD)))
    else:
        name = data.draw(st.sampled_from(sorted(tensors)))
        tensors[name] = data.draw(st.sampled_from(TENSOR_CHANGES))(tensors[name])
    file.write(path, record, tensors)
    use(path)


@pytest.mark.parametrize(
    ("error", "seen"),
    [(OSError(errno.ENOSPC, "No space left"), an.InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch, error, seen):
    def half(self, content):
        with self.open("wb") as stream:
            stream.write(content[: len(content) // 2])
        assert (tmp_path / "model").read_text() == "old"  # what a kill would leave
        raise error

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(seen):
        model("linear").save(tmp_path / "model")
    assert [own.read_text() for own in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_mode(tmp_path, mode):
    (tmp_path / "model").touch()
    (tmp_path / "model").chmod(mode)
    model("linear").save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_mode & 0o777 == mode
