"""The references of some groups after more of their rows, by a Gaussian approximation with all else held fixed."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.contract import Field, Fields
from anchornet.methods.references import by_group, conditional_root, times

NEWTON_STEPS = 25  # the second half are halved, which ends a see-saw
LONGEST_STEP = 1.0  # in prior sds
SETTLED = 1e-7


class Update:
    """u, the standard normal that a field's `loading` multiplies, becomes Normal(mean, root root')."""

    def __init__(self, posterior: Fields, rows: Batch) -> None:
        assert rows.group is not None
        self.groups, position = rows.group.unique(return_inverse=True)
        problem = posterior.problem
        self.posterior = posterior.loosened(self.groups[self.groups < problem.groups])
        field, q = self.posterior.field(rows), problem.q
        loading = field.loading
        assert loading is not None
        self.mean = field.mean.new_zeros(len(field.mean), len(self.groups), q)
        self.root = field.mean.new_zeros(*self.mean.shape, q)

        def root(z: Tensor, rows: Batch, score: Tensor) -> Tensor:
            information = loading.mT @ problem.information(z, rows, score) @ loading * rows.weight[:, None, None]
            return conditional_root(by_group(information, position, len(self.groups), dim=1), z.new_ones(q))

        for step in range(NEWTON_STEPS):
            z = field.mean + times(loading, self.mean[:, position])
            offsets = (math.sqrt(q) * loading @ self.root[:, position]).movedim(-1, 0)
            score = problem.score(torch.cat([z + offsets, z - offsets]), rows).mean(0)
            pulls = times(loading.mT, score) * rows.weight[:, None]
            gradient = by_group(pulls, position, len(self.groups), dim=1) - self.mean
            # The estimate for censored rows is huge far from the mode, and would stall the search.
            self.root = root(z, replace(rows, censored=None), score)
            move = times(self.root @ self.root.mT, gradient)
            self.mean = self.mean + move.clamp(-LONGEST_STEP, LONGEST_STEP) * (1.0 if step < NEWTON_STEPS // 2 else 0.5)
            if step and move.abs().max() < SETTLED:
                break
        if rows.censored is not None:
            self.root = root(z, rows, score)

    def field(self, batch: Batch) -> Field:
        field = self.posterior.field(batch)
        assert batch.group is not None and field.loading is not None
        at = torch.searchsorted(self.groups, batch.group.contiguous()).clamp_max(len(self.groups) - 1)
        known = (self.groups[at] == batch.group)[:, None]
        mean = torch.where(known, field.mean + times(field.loading, self.mean[:, at]), field.mean)
        loading = torch.where(known[..., None], field.loading @ self.root[:, at], field.loading)
        return field._replace(mean=mean, loading=loading)
