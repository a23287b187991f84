"""The one training loop, with its checkpoints."""

import hashlib
import os
from collections.abc import Callable, Collection
from dataclasses import fields
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from anchornet import failures
from anchornet.errors import InputError
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime, replacing
from anchornet.training.methods.neural.descent import Stepper


class Watcher(Protocol):
    """Looks at the weights between steps."""

    def check(self, step: int) -> bool:
        """Called before the first step and at each checkpoint. Gives whether to go on."""

    def state(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint saves, and restores in place."""


class Checkpoint:
    """A file named after all that decides a run, so that no other run can resume from it."""

    def __init__(self, runtime: Runtime, source: Source, function: Anchored, *options: object) -> None:
        self.path = None
        if runtime.checkpoint is not None:
            problem, architecture = function.problem, function.architecture
            network = vars(architecture) | {"network": architecture.network.to_json()}
            description = (_sizes(problem), problem.family.name, network, options, source.rows, runtime.device)
            digest = hashlib.sha256(repr(description).encode())
            for tensor in source.sample.fields().values():
                digest.update(tensor.numpy().tobytes())
            self.path = Path(runtime.checkpoint) / f"{digest.hexdigest()[:24]}.safetensors"

    def read(self) -> dict[str, Tensor] | None:
        try:
            return load_file(self.path) if self.path and os.path.isfile(self.path) else None
        except (SafetensorError, OSError) as error:
            raise InputError(
                f"The checkpoint {self.path} is damaged or unreadable. Delete it to start again."
            ) from error

    def write(self, state: dict[str, Tensor]) -> None:
        if self.path is None:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as temporary:
                temporary.write_bytes(
                    save({name: own.detach().cpu().contiguous().clone() for name, own in state.items()})
                )
        except (InputError, OSError) as error:
            cause = getattr(error.__cause__ or error, "strerror", None) or "its name is taken"
            message = f"A checkpoint could not be written ({cause}). The fit went on, but may not resume after a kill."
            failures.record(failures.Setback(message), 1)


def descend(
    stepper: Stepper,
    take: Callable[[int], Rows],
    runtime: Runtime,
    *,
    checkpoints: Collection[int] = (),
    watcher: Watcher | None = None,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Take the stepper's whole schedule. After each step in `checkpoints`, ask the watcher and then save."""
    steps, done = stepper.schedule.steps, 0
    watched = watcher.state() if watcher else {}
    if checkpoint and (saved := checkpoint.read()) is not None:
        stepper.restore(saved)
        for name, value in watched.items():
            value.copy_(saved[name])
        done = int(saved["step"])
    elif watcher:
        watcher.check(0)
    for _ in range(done):
        take(1)
    with runtime.bar(steps, "training") as bar:
        bar.update(done)
        for end in sorted({steps, *(step for step in checkpoints if done < step < steps)} - {done}):
            for taken in stepper.run(done, end - done, take):
                bar.update(taken)
            done = end
            if end not in checkpoints:
                continue
            if watcher and not watcher.check(end):
                break
            if checkpoint:
                checkpoint.write({**stepper.state(), **watched, "step": torch.tensor(end)})
    failures.record("gradients in training", int(stepper.failed))


def _sizes(problem: Problem) -> dict[str, Any]:
    """All but the family and the network."""
    return {item.name: getattr(problem, item.name) for item in fields(problem)[2:]}
