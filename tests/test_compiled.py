"""Numba's cache only ever saves time."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import caching

import anchornet
from anchornet.compiled import compiler

CALLED = "from anchornet.compiled import inner\n\n@inner()\ndef called():\n    return {}\n"
CALLER = """from anchornet.compiled import compiler
from anchornet.called import called

@compiler()
def caller():
    return called()
"""


def double(value):
    return 2 * value


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    def read_only(self):
        raise PermissionError("read-only file system")

    assert compiler()(double).stats.cache_path is not None
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    uncached = compiler()(double)
    assert (uncached(4), uncached.stats.cache_path) == (8, None)


def test_a_full_disk_costs_only_the_cache(monkeypatch):
    def full(self, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert compiler()(double)(1j) == 2j


@pytest.mark.slow
def test_neither_an_upgrade_nor_damage_leaves_the_old_loops_running(tmp_path):
    package = tmp_path / "anchornet"
    package.mkdir()
    for name in ("__init__.py", "compiled.py", "errors.py"):
        shutil.copy(Path(anchornet.__file__).with_name(name), package)
    (package / "caller.py").write_text(CALLER)

    def run():
        script = "from anchornet.caller import caller; print(caller(), sum(caller.stats.cache_hits.values()))"
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True).split()

    (package / "called.py").write_text(CALLED.format(1))
    assert [run(), run()] == [["1", "0"], ["1", "1"]]
    (package / "called.py").write_text(CALLED.format(2))
    assert run() == ["2", "0"]
    for suffix in ("nbc", "nbi"):
        (file,) = package.rglob(f"*.{suffix}")
        file.write_bytes(file.read_bytes()[:40])
        assert run() == ["2", "0"]
    assert run() == ["2", "1"]


def test_without_the_compiler_it_says_why():
    command, environment = [sys.executable, "-c", "import anchornet.compiled"], os.environ | {"NUMBA_DISABLE_JIT": "1"}
    with pytest.raises(subprocess.CalledProcessError) as failure:
        subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    assert "InputError" in failure.value.stderr and "NUMBA_DISABLE_JIT turns off" in failure.value.stderr
