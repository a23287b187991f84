"""The cores. Work is cut into the same parts however many there are, so results never depend on their number."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache, wraps
from itertools import islice
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import torch

from anchornet import failures
from anchornet.errors import check_whole

P = ParamSpec("P")
T = TypeVar("T")
MAX_THREADS = 1_024

_lock = threading.Lock()
_users: list[int] = []
_quiet: list[bool] = []  # one for each user of `quiet_blas`, whose limit holds for the whole process
_limits: list[Any] = []
_torch_threads = 1  # as the caller had them
_forked = False


def _after_fork() -> None:
    """A child has none of its parent's other threads. OpenMP would wait for them for ever, as would a held lock."""
    global _forked, _lock
    _forked, _lock = True, threading.Lock()
    _users[:] = [user for user in _users if user == threading.get_ident()]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@dataclass
class _Stop:
    """Set once some work, or the larger work that it is part of, has failed or been interrupted."""

    outer: "_Stop | None"
    errors: list[BaseException] = field(default_factory=list)

    @property
    def is_set(self) -> bool:
        return bool(self.errors) or (self.outer is not None and self.outer.is_set)


class _Share(NamedTuple):
    """What the running task may use."""

    threads: int
    stop: _Stop | None


class _AbandonedError(Exception):
    pass


_share: ContextVar[_Share | None] = ContextVar("share", default=None)


@contextmanager
def single_thread() -> Iterator[None]:
    """Run torch itself on one thread.

    Its threads wait for each other in every small operation, so a busy core would slow a fit tenfold. The count is
    restored afterwards, also when fits overlap.
    """
    global _torch_threads
    me = threading.get_ident()
    with _lock:
        current = torch.get_num_threads()
        if not _users:
            _torch_threads = current
        _users.append(me)
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            _users.remove(me)
            if me not in _users:
                torch.set_num_threads(_torch_threads)


@contextmanager
def quiet_blas() -> Iterator[None]:
    """For SciPy's optimisers, between whose small steps its own threads would spin on the other cores."""
    with _lock:
        if not _quiet:
            _limits.append(_blas().limit(limits=1, user_api="blas"))
        _quiet.append(True)
    try:
        yield
    finally:
        with _lock:
            _quiet.pop()
            if not _quiet:
                _limits.pop().restore_original_limits()


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def torch_threads() -> Iterator[None]:
    """Let torch itself use the available threads, for operations that are large enough to gain from them."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if _forked else min(available(), before))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def using(threads: int | None) -> Iterator[None]:
    """For the argument `threads=`. None leaves the count as it is."""
    if threads is None:
        yield
        return
    check_whole("threads", threads, 1, MAX_THREADS)
    token = _share.set(_Share(int(threads), outer.stop if (outer := _share.get()) else None))
    try:
        yield
    finally:
        _share.reset(token)


def takes_threads(function: Callable[P, T]) -> Callable[P, T]:
    """A decorator for a function with the keyword `threads`, which then holds for all that it does."""

    @wraps(function)
    def limited(*arguments: P.args, **keywords: P.kwargs) -> T:
        with using(cast(int | None, keywords.get("threads"))):
            return function(*arguments, **keywords)

    return limited


def available() -> int:
    """Unless it is given, no more than the process has cores, nor than torch has threads.

    So it heeds a container's limit, and the OMP_NUM_THREADS that joblib and Dask set in their workers.
    """
    if (share := _share.get()) is not None:
        return share.threads
    with _lock:
        return min(_cores(), _torch_threads if _users else torch.get_num_threads())


@cache
def _cores() -> int:
    from joblib import cpu_count

    return cpu_count()


def side_by_side(function: Callable[[Any], T], items: Iterable[Any], done: Callable[[], Any] | None = None) -> list[T]:
    """function(item) for each item, on the available threads. It gains where the work is in torch, NumPy or numba.

    The caller works too, and each thread takes the next item when it is free. So a busy core only does less.
    """
    items, outer = list(items), _share.get()
    if len(items) == 1 and outer is None and done is None:
        return [function(items[0])]
    threads = available() if len(items) > 1 else 1
    workers, grad = min(threads, len(items)), torch.is_grad_enabled()
    queue, results, stop = iter(enumerate(items)), {}, _Stop(outer.stop if outer else None)

    def work() -> None:
        for at, item in queue:
            if stop.is_set:
                raise _AbandonedError
            results[at] = function(item)
            if done:
                done()

    def shared_work() -> Counter[str]:
        _share.set(_Share(threads // workers, stop))
        with single_thread(), torch.set_grad_enabled(grad), failures.counting() as tally:
            try:
                work()
            except BaseException as error:
                stop.errors.append(error)
        return tally

    if workers < 2:
        work()
    else:
        helpers = []
        with suppress(RuntimeError):  # once the main thread has ended, no pool takes work, and the caller does it all
            for _ in range(workers - 1):
                helpers.append(_pool(os.getpid()).submit(copy_context().run, shared_work))
        tallies = [copy_context().run(shared_work)]
        try:
            tallies += [helper.result() for helper in helpers if not helper.cancel()]
        except BaseException as error:  # Ctrl-C
            stop.errors.append(error)
        if stop.errors:
            raise stop.errors[0]
        failures.received(None, sum(tallies, Counter()))
    return [results[at] for at in range(len(items))]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Its threads start when they are first needed, and stay: a new one would begin on the caller's own core."""
    return ThreadPoolExecutor(MAX_THREADS, "anchornet")


def in_turn(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """The same results, a few at a time, where all of them together would take too much memory."""
    items = iter(items)
    while some := list(islice(items, available())):
        yield from side_by_side(function, some)


@contextmanager
def own_settings() -> Iterator[None]:
    """One thread, and tensors that can enter a gradient later even if the caller is in inference mode."""
    with single_thread(), torch.inference_mode(False), torch.no_grad():
        yield
