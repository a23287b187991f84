"""The randomised predictor, which draws fresh weights for each row, and its training on the bound."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource
from anchornet.runtime import Runtime
from anchornet.theory.risk import confidence_term
from anchornet.training.guarantees.losses import Loss
from anchornet.training.methods import SVI
from anchornet.training.methods.bayes.prior import Prior
from anchornet.training.methods.bayes.svi import MeanField


@dataclass(frozen=True)
class Randomised:
    model: Prior
    weights: MeanField

    def eta(self, rows: Rows, passes: int, random: torch.Generator) -> Iterator[tuple[Rows, Tensor]]:
        """Chunks of the rows, each with its (passes, rows, p) parameters."""
        mean, sd = self.weights.mean, self.weights.log_sd.exp()
        for chunk in rows.chunks(max(1, self.model.function.chunk_rows(1) // passes)):
            z = self.model.fresh_z(mean, sd, chunk.apply(lambda t: t.repeat(passes, *[1] * (t.ndim - 1))), random)
            yield chunk, self.model.problem.eta(z.view(passes, len(chunk), z.shape[-1]), chunk)

    def losses(self, losses: Sequence[Loss], rows: Rows, passes: int, random: torch.Generator) -> Tensor:
        """(losses, rows): the means over the passes."""
        parts = []
        for chunk, eta in self.eta(rows, passes, random):
            assert chunk.y is not None
            family = self.model.problem.family.given(chunk.trials)
            parts.append(torch.stack([loss(loss.forecast(family, eta, chunk.y), chunk.y).mean(0) for loss in losses]))
        return torch.cat(parts, 1)


def train(
    method: SVI,
    model: Prior,
    prior: MeanField,
    start: MeanField,
    loss: Loss,
    rows: Rows,
    delta: float,
    seed: int,
    runtime: Runtime,
) -> MeanField:
    """Minimise a smooth version of the bound. It holds for every posterior at once, so no choice here can break it."""
    placed, problem, confidence = prior.to(runtime.device), model.problem, confidence_term(len(rows), delta)

    def objective(posterior: MeanField, batch: Rows, random: torch.Generator) -> Tensor:
        assert batch.y is not None
        eta = problem.eta(model.fresh_z(posterior.mean, posterior.log_sd.exp(), batch, random), batch)
        risk = loss.surrogate(loss.forecast(problem.family.given(batch.trials), eta, batch.y), batch.y).mean()
        budget = (posterior.divergence(placed) + confidence) / len(rows)
        # The kl inverse is close to this while the budget is small.
        return risk + (2 * budget * (risk + 1e-4) * (1 - risk.detach()).clamp_min(0.3)).sqrt() + budget

    rates = torch.cat([prior.log_sd.exp(), torch.ones_like(prior.log_sd)], 1)
    return method.minimise(objective, model, start, MemorySource(rows), seed, runtime, rates=rates, capturable=False)
