"""Where and how work runs: devices, progress bars, Dask tasks and atomic writes."""

import math
import os
import secrets
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from tqdm.auto import tqdm

from anchornet import failures
from anchornet.errors import InputError, check_whole
from anchornet.threads import side_by_side, using

T = TypeVar("T")
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples, modulo 1, spread more evenly than those of any other number
SCATTERINGS = 4  # of one task's data, as Dask itself gives a task four workers to die on


class Stream(IntEnum):
    """What random numbers are for. With the user's seed, each gives a stream that is independent of the others."""

    PATHS = 0
    FOLDS = 1
    START = 2
    STEP_NOISE = 3
    BATCHES = 4
    WEIGHT_DRAWS = 5
    CHAINS = 6
    REFERENCE_DRAWS = 7
    REMAINDER = 8
    LEVEL_EFFECTS = 9
    CERTIFICATE_SPLIT = 10
    CERTIFICATE_TRAINING = 11
    CERTIFICATE_DRAWS = 12
    CERTIFIED_PREDICTIONS = 13
    PROBES = 14
    PERTURBATIONS = 15
    JOINT_ERROR = 16
    GIVEN_ERROR = 17
    DRIFT = 18
    RESERVED_ROWS = 19
    AUDITED_ROWS = 20
    PRIOR_DRAWS = 21
    BLOCK_ERRORS = 22
    COPULA = 23


def generator(*keys: int, device: torch.device | str = "cpu") -> torch.Generator:
    """A stream of random numbers that depends on the keys alone."""
    return torch.Generator(device).manual_seed(derive_seed(*keys))


def derive_seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0] >> np.uint64(2))


def seed_or_fresh(seed: int | None) -> int:
    if seed is None:
        return secrets.randbits(62)
    check_whole("seed", seed, 0, 2**63 - 1)
    return int(seed)


def check_device(device: Any) -> str:
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise InputError(f"device must be 'cpu' or 'cuda', not {device!r}.")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={str(device)!r} was asked for, but PyTorch finds no such GPU here. Use 'cpu'.")
    return str(chosen)


@dataclass(eq=False)
class Scattered:
    """A value with its copy on the cluster. Dask cannot compute that again if its worker dies, so the value is kept."""

    value: Any
    future: Any = None


@dataclass(frozen=True)
class Runtime:
    """The choices that change where a fit runs, and not what it is."""

    device: str = "cpu"
    client: Any = None
    progress: bool = False
    checkpoint: str | None = None  # a folder
    _spread: dict[Any, list[Scattered]] = field(default_factory=dict, repr=False, compare=False)

    def bar(self, total: int, label: str) -> tqdm:
        """A progress bar that shows only on a terminal, and only once the work has taken a second."""
        return tqdm(total=total, desc=label, leave=False, delay=1.0, disable=None if self.progress else True)

    def map(self, task: Callable[[Any, "Runtime"], T], items: Sequence[Any], label: str) -> list[T]:
        """task(item, runtime) for each item, on the cluster if there is one, and else on the cores.

        Tasks start no tasks on a cluster. A GPU takes one at a time, since a graph is captured from a quiet device.
        """
        inner = Runtime(self.device, checkpoint=self.checkpoint)
        with self.bar(len(items), label) as bar:
            if self.client is None:
                with using(None if self.device == "cpu" else 1):
                    return side_by_side(lambda item: task(item, inner), items, bar.update)
            return self._on_cluster(Scattered(task), items, inner, label, bar)  # a task holds the table

    def spread(self, owner: Any, parts: Callable[[], Sequence[Any]]) -> list[Scattered]:
        """Items for `map` that stay on the cluster, so that later passes over the same `owner` send no rows."""
        if owner not in self._spread:
            self._spread[owner] = [Scattered(part) for part in parts()]
        return self._spread[owner]

    def _on_cluster(self, task: Scattered, items: Sequence[Any], inner: "Runtime", label: str, bar: tqdm) -> list[Any]:
        done: list[Any] = []
        for _ in range(SCATTERINGS):
            left = items[len(done) :]
            shared = [task, *(item for item in left if isinstance(item, Scattered))]
            self._scatter([own for own in shared if own.future is None])
            sent = (item.future if isinstance(item, Scattered) else item for item in left)
            futures = [self.client.submit(_call, task.future, item, inner, key=_key(label)) for item in sent]
            with suppress(CancelledError):  # as a task is, when the last copy of its data is lost
                for future in futures:
                    done.append(failures.received(*future.result()))
                    bar.update()
                return done
            for own in shared:
                own.future = None
        raise InputError(f"The cluster lost this work's data {SCATTERINGS} times. See why its workers die.")

    def _scatter(self, shared: list[Scattered]) -> None:
        if not shared:
            return
        self.client.submit(int, pure=False).result()  # waits for a worker, and wakes a cluster that scales from none
        futures = self.client.scatter([own.value for own in shared], broadcast=True, hash=False)
        for own, future in zip(shared, futures, strict=True):
            own.future = future


def _call(task: Callable[[Any, Runtime], T], item: Any, runtime: Runtime) -> tuple[T, Counter[str]]:
    with using(1), failures.counting() as tally:  # Dask gives each task a thread
        return task(item, runtime), tally


def _key(label: str) -> str:
    return f"{label}-{uuid.uuid4().hex}"


def add_rows(total: torch.Tensor, dim: int, index: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """`total.index_add_(dim, index, values)`, in an order that is the same in every run.

    On CUDA `index_add_` adds in the order in which threads arrive, whereas `index_put_` sorts first.
    """
    if not total.is_cuda:
        return total.index_add_(dim, index, values)
    total.movedim(dim, 0).index_put_((index,), values.movedim(dim, 0), accumulate=True)
    return total


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path that becomes `path` once it is complete, so that a failure leaves the old file intact."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device, not a file.")
    temporary = target.with_name(f".{uuid.uuid4().hex[:12]}-{target.name}")
    try:
        if target.exists():  # private from the start, in case the old file is
            temporary.touch(0o600)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if temporary.is_file():
            temporary.unlink()


def scrambled(ids: np.ndarray) -> np.ndarray:
    """A pseudo-random 64-bit number for each id (SplitMix64)."""
    z = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def lottery(ids: np.ndarray, seed: int) -> np.ndarray:
    """A uniform number for each id that does not depend on how rows are split into chunks."""
    return (scrambled(ids.astype(np.uint64) + np.uint64(seed % 2**62 + 1)) >> np.uint64(11)) / 2.0**53
