from numba.core import caching

from anchornet.compiled import compiler


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    def read_only(self):
        raise PermissionError("read-only file system")

    def double(value):
        return 2 * value

    assert compiler()(double).stats.cache_path is not None
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    uncached = compiler()(double)
    assert (uncached(4), uncached.stats.cache_path) == (8, None)
