"""What a method is asked to fit, and the likelihood on the scale that methods work in."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from anchornet import failures
from anchornet.families import Family
from anchornet.families.real import Normal
from anchornet.families.windows import windowed
from anchornet.features.rows import Rows
from anchornet.theory.networks import Network

UNSTORED = {"stored": False}  # the metadata of a field that no model file holds


@dataclass(frozen=True)
class Problem:
    """Methods work on z, of shape (..., rows, q): the family's p parameters as (theta - origin) / unit, then one
    slope for each varying column. A change of 1 in z is large, whatever the user's units.
    """

    family: Family = field(metadata=UNSTORED)  # a file has it, and the network, in the spec
    network: Network | None = field(metadata=UNSTORED)  # as the user gave it
    origin: list[float]
    unit: list[float]
    inputs: int
    numeric: list[int]  # the inputs that are numbers or dates, not indicators
    groups: int  # seen in training, in all the factors together; 0 without groups
    group_level: list[int]  # the inputs that are constant within the groups of some factor
    slope_means: list[float]  # of the columns of Rows.t
    constant: list[int]  # parameters with one value for all rows and groups
    components: list[str]  # multiplicative and modulated occur only with groups
    shrink: bool  # components="auto": drop what the data do not support
    sampled: bool = False  # whether the weights are sampling weights, which do not say how much a row tells
    levels: list[int] = field(default_factory=list)  # how many each column of Rows.levels has
    starts: list[int] = field(default_factory=list)  # the number of the first group in each factor after the first
    fed: list[list[int]] = field(default_factory=list)  # the inputs of each entry of z, where each has its own formula
    smooth: list[list[int]] = field(default_factory=list)  # those of each that are in s(), where any is
    block_starts: list[int] = field(default_factory=list, metadata=UNSTORED)  # the first input of each of the encoder's

    @property
    def p(self) -> int:
        return len(self.origin)

    @property
    def q(self) -> int:
        return len(self.origin) + len(self.slope_means)

    @property
    def factors(self) -> list[range]:
        """The numbers of each factor's groups."""
        return [range(*ends) for ends in pairwise([0, *self.starts, self.groups])] if self.groups else []

    @property
    def unmixed(self) -> "Problem":
        """With one normal in place of several, for a plain fit beside the real one."""
        if not self.family.swaps_roles:
            return replace(self, family=self.family.plain)
        origin, unit = [self.origin[0], math.log(self.unit[0])], [self.unit[0], 1.0]
        constant = [0] if 0 in self.constant else []
        return replace(self, family=Normal(), origin=origin, unit=unit, constant=constant, fed=[], smooth=[])

    @cached_property
    def varies(self) -> Tensor:
        """Which of the q entries may differ between rows and groups."""
        return torch.tensor([index not in self.constant for index in range(self.q)])

    @cached_property
    def spreads(self) -> Tensor:
        """Which of the q entries set the width of the distribution."""
        return torch.tensor(
            [item.role in ("scale", "spread") for item in self.family.parameters] + [False] * len(self.slope_means)
        )

    @cached_property
    def _affine(self) -> dict[torch.device, Tensor]:
        return {}

    def scaling(self, device: torch.device) -> Tensor:
        """Origin and unit on a device, copied there once so that a captured step makes no transfer."""
        if device not in self._affine:
            self._affine[device] = torch.tensor([self.origin, self.unit], dtype=torch.float64, device=device)
        return self._affine[device]

    def release(self) -> None:
        """Drop those copies, which would hold a GPU's memory and stop a pickled fit from opening without one."""
        self._affine.clear()

    def eta(self, z: Tensor, batch: Rows) -> Tensor:
        """The family's link-scale parameters in the user's units and float64, with slopes and offset applied."""
        origin, unit = self.scaling(z.device)
        if batch.drift is not None:
            z = z + torch.nn.functional.pad(batch.drift, (0, self.q - batch.drift.shape[-1]))
        eta = torch.addcmul(origin, z[..., : self.p].double() if self.slope_means else z.double(), unit)
        if batch.t is not None:
            first = eta[..., 0] + self.unit[0] * (z[..., self.p :] * batch.t).sum(-1)
            eta = torch.cat([first[..., None], eta[..., 1:]], -1)
        return eta if batch.offset is None else self.family.with_offset(eta, batch.offset)

    def jacobian(self, batch: Rows) -> Tensor:
        """d eta / d z, broadcastable to (rows, p, q)."""
        plain = torch.diag(self.scaling(batch.x.device)[1])[None]
        if batch.t is None:
            return plain
        return torch.cat([plain.expand(len(batch), -1, -1), plain[..., :1] * batch.t[:, None]], -1)

    def log_likelihood(self, z: Tensor, batch: Rows) -> Tensor:
        """Of each row, without its weight: (..., rows)."""
        return self.log_likelihood_at(self.eta(z, batch), batch)

    def log_likelihood_at(self, eta: Tensor, batch: Rows) -> Tensor:
        assert batch.y is not None
        family = self.family.given(batch.trials)
        plain = family.log_likelihood(batch.y, eta, batch.censored)
        if batch.cause is not None:
            plain = plain + family.log_cause(batch.y, batch.cause, eta)
        return windowed(
            plain, lambda y, upper: family.log_tail(y, eta, upper), batch.y, batch.censored, batch.upper, batch.entry
        )

    def score(self, z: Tensor, batch: Rows) -> Tensor:
        """The gradient of each row's log likelihood in z, without its weight: (..., rows, q), float64."""
        with torch.enable_grad():
            z = z.detach().double().requires_grad_()
            (score,) = torch.autograd.grad(self.log_likelihood(z, batch).sum(), z)
        return failures.finite(score, "scores")

    def information(self, z: Tensor, batch: Rows, score: Tensor) -> Tensor:
        """Each row's information about z, without its weight: (..., rows, q, q).

        Fisher's; under censoring, whose mechanism is unknown, the outer product of the score estimates it.
        """
        if batch.censored is not None:
            return score[..., :, None] * score[..., None, :]
        information = self.family.given(batch.trials).information(self.eta(z.detach(), batch))
        information = failures.finite(information, "entries of the Fisher information")
        if batch.t is None:
            unit = self.scaling(z.device)[1]
            return information * (unit[:, None] * unit)
        jacobian = self.jacobian(batch)
        return jacobian.mT @ information @ jacobian


def factor_of(factors: list[range]) -> Tensor:
    """The factor that each group belongs to."""
    return torch.arange(len(factors)).repeat_interleave(torch.tensor([len(own) for own in factors], dtype=torch.long))
