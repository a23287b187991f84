"""Stochastic descent on a batch of independent members, captured as one graph on a GPU, and its checkpoints."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.errors import InputError
from anchornet.methods.model import Model
from anchornet.runtime import Runtime, generator, replacing

OPTIMIZERS = ("adam", "sgd")
MOMENTUM, SMOOTHING = 0.9, 0.99

Loss = Callable[[Tensor, Batch, torch.Generator], Tensor]


class Descent:
    """Adam or momentum with a cosine schedule, decoupled weight decay and a running average of the weights.

    `loss(weights, batch, random)` sums over members. `rates` and `decay` broadcast against the weights. Nothing in a
    step reads a value back to the host, unless the loss does: then `capture` must be false.
    """

    def __init__(
        self, start: Tensor, loss: Loss, steps: int, rates: Tensor, seed: int, *,
        decay: Tensor | None = None, optimizer: str = "adam", clip: float = math.inf, capture: bool = True,
    ) -> None:  # fmt: skip
        self.loss, self.rates, self.decay, self.adam, self.clip = loss, rates, decay, optimizer == "adam", clip
        self.weights, self.average = start.clone().requires_grad_(), start.clone()
        self.first, self.second = torch.zeros_like(start), torch.zeros_like(start)
        self.random = generator(seed, device=start.device if start.is_cuda else "cpu")
        count = torch.arange(1.0, steps + 1)
        size = (count / min(30, 1 + steps // 20)).clamp_max(1) * (0.51 + 0.49 * torch.cos(math.pi * count / steps))
        unbiased = (1 - SMOOTHING**count).sqrt() / (1 - MOMENTUM**count) if self.adam else 1.0
        self.schedule = torch.stack([-size * unbiased, -size, (12 / (count + 11)).clamp(min(1, 12 / steps), 1)], 1).to(
            start
        )
        self.gradient: Callable[[Batch], Tensor] = self.differentiate  # a caller may know a closed form
        self.now = self.schedule[0].clone()
        self.capture = capture and start.is_cuda
        self.captured: tuple[torch.cuda.CUDAGraph, Batch] | None = None

    def step(self, index: int, batch: Batch) -> None:
        self.now.copy_(self.schedule[index])
        if not self.capture:
            return self.advance(batch.to(self.weights.device) if self.weights.is_cuda else batch)
        with torch.cuda.device(self.weights.device):  # streams and graphs belong to the current device
            if self.captured is None:
                self.captured = self._capture(batch.to(self.weights.device).apply(torch.clone))
            graph, slots = self.captured
            for name, slot in slots.fields().items():
                slot.copy_(getattr(batch, name))
            return graph.replay()

    def advance(self, batch: Batch) -> None:
        gradient = self.gradient(batch)
        with torch.no_grad():
            self.update(gradient)

    def differentiate(self, batch: Batch) -> Tensor:
        with torch.enable_grad():
            return torch.autograd.grad(self.loss(self.weights, batch, self.random), self.weights)[0]

    def update(self, gradient: Tensor) -> None:
        size, shrink, blend = self.now
        gradient.nan_to_num_(0.0, 0.0, 0.0)
        if math.isfinite(self.clip):
            gradient.div_(gradient.norm(dim=1, keepdim=True).div_(self.clip).clamp_min_(1))
        self.first.lerp_(gradient, 1 - MOMENTUM)
        direction = self.first * self.rates
        if self.adam:
            # The floor keeps squares clear of denormal numbers, which are a hundred times slower.
            self.second.lerp_(gradient.square_().add_(1e-18), 1 - SMOOTHING)
            direction.mul_(self.second.rsqrt())
        self.weights.addcmul_(direction, size)
        if self.decay is not None:
            self.weights.addcmul_(self.weights * self.decay, shrink)
        self.average.lerp_(self.weights, blend)

    def _capture(self, slots: Batch) -> tuple[torch.cuda.CUDAGraph, Batch]:
        before = {name: value.clone() for name, value in self.state().items()}
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):  # lazy set-up must happen before the capture
                self.advance(slots)
        torch.cuda.current_stream().wait_stream(side)
        self.restore(before)
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self.random)
        with torch.cuda.graph(graph, stream=side):
            self.advance(slots)
        return graph, slots

    def state(self) -> dict[str, Tensor]:
        tensors = {name: getattr(self, name).detach() for name in ("weights", "average", "first", "second")}
        return {**tensors, "random": self.random.get_state()}

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, value in self.state().items():
            value.copy_(state[name])
        self.random.set_state(state["random"])


class Checkpoint:
    """A file named after all that decides a run, so that no other run can resume from it."""

    def __init__(self, runtime: Runtime, source: Source, model: Model, *options: object) -> None:
        self.path = None
        if runtime.checkpoint is not None:
            description = (model.problem.to_json(), model.problem.family.name, model.network.to_json(), model.to_json())
            digest = hashlib.sha256(repr((description, options, source.rows, runtime.device)).encode())
            for tensor in source.sample.fields().values():
                digest.update(tensor.numpy().tobytes())
            self.path = Path(runtime.checkpoint) / f"{digest.hexdigest()[:24]}.safetensors"

    def read(self) -> dict[str, Tensor] | None:
        try:
            return load_file(self.path) if self.path and self.path.exists() else None
        except SafetensorError as error:
            raise InputError(f"The checkpoint {self.path} is damaged. Delete it to start again.") from error

    def write(self, state: dict[str, Tensor]) -> None:
        if self.path:
            with replacing(self.path) as temporary:
                temporary.parent.mkdir(parents=True, exist_ok=True)
                save_file({name: value.detach().cpu().contiguous().clone() for name, value in state.items()}, temporary)
