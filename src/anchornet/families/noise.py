"""A shape for the noise of a normal or a flexible fit, so that its intervals cover at every level.

The standard normal noise gives way to a mixture of two or three normals. That is a smooth rising map of the PIT, under
which densities, moments and draws stay exact.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, astuple, dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads its parts only when they are used
import torch
from torch import Tensor

from anchornet.errors import InputError
from anchornet.families.base import Family
from anchornet.families.numerics import LOG_ROOT_TWO_PI, hermite, in_front, log_normal_mass
from anchornet.threads import quiet_blas

MOST_PARTS = 3
PRIOR_ROWS = 20  # of standard normal noise that are added to the rows, which shrinks the shape towards none
PRICE = 1.0  # nats for each number that a shape adds, as in Akaike's criterion
LEAST_GAIN = 0.005  # nats a row, below which no interval's coverage would move by 0.02
PROMISE = 0.5  # nats that a start must gain to be worth a search
SEARCH = {"maxfun": 50, "ftol": 1e-6}
LOG_SDS = (-2.5, 2.5)  # a guard, since a part could collapse onto tied errors
BULK = 2.0  # sds to either side
NODES = 40  # for each part, since the score of a mixture turns sharply between them
FAR = 7.0  # the normal score of a PIT that has all but rounded to 0 or 1


@dataclass(frozen=True)
class Noise:
    """In units of the family's scale. Its mean is 0."""

    shares: list[float]
    centres: list[float]
    sds: list[float]

    @property
    def has_far_part(self) -> bool:
        """Whether some part's centre lies outside the bulk of the largest."""
        main = int(np.argmax(self.shares))
        return max(abs(own - self.centres[main]) for own in self.centres) > BULK * self.sds[main]

    def standardised(self) -> "Noise":
        """With a variance of 1."""
        shares, centres, sds = map(np.array, astuple(self))
        sd = math.sqrt(shares @ (centres**2 + sds**2))
        return Noise(self.shares, (centres / sd).tolist(), (sds / sd).tolist())

    def is_sound(self) -> bool:
        """Whether numbers from a model file make a mixture."""
        lists = self.shares, self.centres, self.sds
        if not all(isinstance(own, list) and len(own) == len(self.shares) <= MOST_PARTS for own in lists):
            return False
        if not all(isinstance(number, float) and math.isfinite(number) for own in lists for number in own):
            return False
        return abs(sum(self.shares) - 1) < 1e-9 and min(self.shares + self.sds) > 0


class Errors(NamedTuple):
    """Of held-out rows, as normal scores. The two ends differ for a heap, a count or a censored row."""

    low: Tensor
    high: Tensor
    unsure: Tensor  # the variance of each row's location, over that of its noise
    weight: Tensor  # which sum to the number of independent draws

    @classmethod
    def of(
        cls, low: np.ndarray, high: np.ndarray, unsure: np.ndarray, weight: np.ndarray, unit: np.ndarray
    ) -> "Errors":
        """From the ends of each PIT."""
        ends = (torch.special.ndtri(torch.tensor(own)).clamp(-FAR, FAR) for own in (low, high))
        return cls(
            next(ends), next(ends), torch.tensor(unsure), torch.tensor(weight / weight.sum() * len(np.unique(unit)))
        )

    def of_noise(self, noise: Noise) -> float:
        shares, centres, sds = self.weight.new_tensor(astuple(noise))
        return float(self.log_likelihood(shares.log(), centres, sds))

    def log_likelihood(self, log_shares: Tensor, centres: Tensor, sds: Tensor) -> Tensor:
        """Each part's own variance comes on top of the location's."""
        whole, own = (1 + self.unsure[:, None]).sqrt(), (sds.square() + self.unsure[:, None]).sqrt()
        low, high = ((end[:, None] * whole - centres) / own for end in (self.low, self.high))
        terms = -LOG_ROOT_TWO_PI - own.log() - 0.5 * low.square()
        if (ranged := self.high > self.low + 1e-6).any():
            terms = terms.index_put((ranged,), log_normal_mass(low[ranged], high[ranged]))
        return (terms + log_shares).logsumexp(1) @ self.weight


def learn(errors: Errors) -> tuple[Noise | None, float]:
    """The likeliest shape that pays for its numbers, if any does; and the nats that it gains a row.

    The normal is a saddle point of the likelihood, so the search must start from a shape that is better already.
    """
    rows, plain, best, reached = float(errors.weight.sum()), Noise([1.0], [0.0], [1.0]), None, 0.0
    start = max(_splits(plain), key=errors.of_noise)
    while errors.of_noise(start) > errors.of_noise(plain) + reached + PROMISE:
        found = _likeliest(errors, start)
        gain = errors.of_noise(found) - errors.of_noise(plain)
        if gain - reached < max(PRICE * (3 if best else 4), LEAST_GAIN * rows):
            break
        best, reached = found, gain
        if len(found.shares) == MOST_PARTS:
            break
        start = max(_splits(found), key=errors.of_noise)
    return best, reached / rows


def _splits(noise: Noise) -> Iterator[Noise]:
    """With one part split in two that together keep its mean and its variance."""
    for at, (share, apart, ratio) in product(range(len(noise.shares)), product((0.5, 0.1), (-1.4, 0, 1.4), (1, 2))):
        shares, centres, sds = np.array([1 - share, share]), apart * np.array([-share, 1 - share]), np.array([1, ratio])
        unit = noise.sds[at] / math.sqrt(shares @ (centres**2 + sds**2))
        two = noise.shares[at] * shares, noise.centres[at] + unit * centres, unit * sds
        yield Noise(*([*own[:at], *new.tolist(), *own[at + 1 :]] for own, new in zip(astuple(noise), two, strict=True)))


@quiet_blas()
@torch.inference_mode(False)
@torch.enable_grad()
def _likeliest(errors: Errors, start: Noise) -> Noise:
    nodes, masses = map(torch.from_numpy, hermite(8))
    prior, parts = Errors(nodes, nodes, 0 * nodes, PRIOR_ROWS * masses), len(start.shares)

    def unpacked(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, centres, log_sds = values.view(3, parts)
        return logits.log_softmax(0), centres - logits.softmax(0) @ centres, log_sds.exp()

    def objective(array: np.ndarray) -> tuple[float, np.ndarray]:
        values = torch.tensor(array, requires_grad=True)
        shape = unpacked(values)
        loss = -(errors.log_likelihood(*shape) + prior.log_likelihood(*shape)) / errors.weight.sum()
        return loss.item(), torch.autograd.grad(loss, values)[0].numpy()

    point = np.concatenate([np.log(start.shares), start.centres, np.log(start.sds)])
    bounds = [(-8.0, 8.0)] * (2 * parts) + [LOG_SDS] * parts
    found = scipy.optimize.minimize(objective, point, jac=True, bounds=bounds, options=SEARCH)
    log_shares, centres, sds = unpacked(torch.tensor(found.x))
    return Noise(log_shares.exp().tolist(), centres.tolist(), sds.tolist())


def with_noise(settings: dict[str, Any], noise: Noise | None) -> dict[str, Any]:
    return settings if noise is None else settings | {"noise": asdict(noise)}


def reshaped(plain: Family, setting: Any) -> Family:
    """The family under the "noise" of its settings, if they have one."""
    if setting is None:
        return plain
    if not isinstance(setting, dict) or set(setting) != {"shares", "centres", "sds"} or not Noise(**setting).is_sound():
        raise InputError(f"The noise of {plain.name!r} is no mixture of normals.")
    return Reshaped(plain, Noise(**setting))


class Reshaped(Family):
    """A mixture of its `plain` family, whose parts are shifted and widened in units of that family's scale."""

    def __init__(self, plain: Family, noise: Noise) -> None:
        self._plain, self.noise = plain, noise
        vars(self).update(name=plain.name, parameters=plain.parameters, warped=plain.warped)

    @property
    def plain(self) -> Family:
        return self._plain

    def parts(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        centres, sds = (in_front(own, eta[..., 0]) for own in (self.noise.centres, self.noise.sds))
        each = eta[..., 0] + centres * eta[..., 1].exp(), eta[..., 1] + sds.log()
        return eta.new_tensor(self.noise.shares), torch.stack(each, -1)

    @property
    def latent(self) -> Family:
        return self if self.plain.latent is self.plain else Reshaped(self.plain.latent, self.noise)

    @property
    def heaps(self) -> list[float]:
        return self.plain.heaps

    @property
    def reach(self) -> tuple[float, float]:
        return self.plain.reach

    def from_latent(self, u: Tensor) -> Tensor:
        return self.plain.from_latent(u)

    def rules_out(self, y: np.ndarray) -> np.ndarray:
        return self.plain.rules_out(y)

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.plain.start(y, weights, offset)

    def natural(self, eta: Tensor) -> dict[str, Tensor]:
        return {"mean": self.mean(eta), "scale": self.variance(eta).sqrt()}

    def centre(self, eta: Tensor) -> Tensor:
        return self.plain.centre(eta)

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        return self._log_mixed(lambda part: self.plain.log_prob(y, part), eta)

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        return self._log_mixed(lambda part: self.plain.log_tail(y, part, upper), eta)

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return self._mixed(lambda part: self.plain.cdf(y, part), eta)

    def cdf_below(self, y: Tensor, eta: Tensor) -> Tensor:
        return self._mixed(lambda part: self.plain.cdf_below(y, part), eta)

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        return self._mixed(lambda part: self.plain.survival(y, part), eta)

    def mean(self, eta: Tensor) -> Tensor:
        return self._mixed(self.plain.mean, eta)

    def rough_mean(self, eta: Tensor) -> Tensor:
        return self._mixed(self.plain.rough_mean, eta)

    def variance(self, eta: Tensor) -> Tensor:
        mean = self.mean(eta)
        return self._mixed(lambda part: self.plain.variance(part) + (self.plain.mean(part) - mean).square(), eta)

    def information(self, eta: Tensor) -> Tensor:
        """Without heaps it is that of any location and scale."""
        if self.heaps:
            return super().information(eta)
        per_unit = torch.stack([(-eta[..., 1]).exp(), torch.ones_like(eta[..., 1])], -1)
        return self._standard_information.to(eta) * per_unit[..., None] * per_unit[..., None, :]

    @cached_property
    def _standard_information(self) -> Tensor:
        return Family.information(self.latent, torch.zeros(1, 2, dtype=torch.float64))[0]

    def outcomes(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        shares, parts = self.parts(eta)
        nodes, masses = (in_front(own, parts[..., 0]) for own in hermite(NODES))
        y = self.from_latent(parts[..., 0] + parts[..., 1].exp() * nodes)
        return y.flatten(0, 1), (masses * in_front(shares, eta[..., 0])).expand_as(y).flatten(0, 1)

    def quantile(self, q: Tensor, eta: Tensor) -> Tensor:
        levels, places = q.unique(return_inverse=True)
        standard = Family.quantile(self.latent, levels, eta.new_zeros(1, 2))[places]
        return self.from_latent(eta[..., 0] + eta[..., 1].exp() * standard)

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        shares, parts = self.parts(eta)
        chosen = torch.as_tensor(generator.choice(len(shares), eta.shape[:-1], p=shares.numpy()))
        return self.plain.sample(parts.take_along_dim(chosen[None, ..., None], 0)[0], generator)

    def _mixed(self, function: Callable[[Tensor], Tensor], eta: Tensor) -> Tensor:
        shares, parts = self.parts(eta)
        return torch.stack([function(part) for part in parts], -1) @ shares

    def _log_mixed(self, function: Callable[[Tensor], Tensor], eta: Tensor) -> Tensor:
        shares, parts = self.parts(eta)
        return (torch.stack([function(part) for part in parts], -1) + shares.log()).logsumexp(-1)
