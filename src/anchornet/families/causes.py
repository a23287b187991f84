"""Lifetimes as a mixture: first the cause of the event, which may be that it never happens, and then its time."""

import copy
import math
from typing import Any, ClassVar, Self

import numpy as np
import scipy  # which loads its parts only when they are used
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from anchornet.errors import InputError
from anchornet.families import plateau
from anchornet.families.base import Parameter, Responses
from anchornet.families.positive import Positive, log_ended, tame_exp

MAX_CAUSES = 10
KNOTS = (0.1, 0.35, 0.65, 0.9)  # quantiles of a cause's times, at which its clock may change speed
BLEND = 0.15  # of the sd of the log times, over which it does
TURN, ODDS = 0.35, 2.0  # prior sds: of the log of each such change, and of a cause's log odds
ROWS = 4_000  # that the clocks are learnt from
FURTHEST = 6.0  # that the search may move anything, on its log scale
REST = 1 - np.euler_gamma


class Causes(Positive):
    """Given its cause, a time is a Weibull's on that cause's own clock, which bends log time to suit all the rows.

    The parameters are each cause's location, the log odds of each later outcome against the first, and each shape.
    """

    by_axes = True
    mean_follows_spread = True
    always_cures: ClassVar[bool]
    causes: list
    knots: Tensor  # (causes, knots), in log time
    speeds: Tensor  # (causes, 1 + knots): before the first, and after each
    blend: float
    origin: list[float]

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        ends = [f"_{cause}" for cause in self.causes] if len(self.causes) > 1 else [""]
        odds = [Parameter(f"odds{end}", "log", role="share") for end in ends[1:]]
        if self.cures:
            odds.append(Parameter("odds_of_cure", "log", role="share"))
        locations = (Parameter(f"location{end}", "log", role="location") for end in ends)
        return (*locations, *odds, *(Parameter(f"shape{end}", "log", role="spread") for end in ends))

    @property
    def leading(self) -> int:
        return 2 * len(self.causes) - 1 + self.cures

    def settings_from(self, responses: Responses) -> dict[str, Any]:
        causes, cures = responses.causes or ["event"], self.always_cures or plateau.levels_off(responses)
        y, sides = responses.y, responses.sides
        cause = np.zeros(len(y), dtype=np.int64) if responses.cause is None else responses.cause
        logs = [np.log(y[own] if (own := (sides != 1) & (cause == at)).any() else y) for at in range(len(causes))]
        knots = [np.quantile(own, KNOTS).round(1).tolist() for own in logs]  # rounded, so that none is a row's time
        blend = max(round(BLEND * float(np.concatenate(logs).std()), 2), 0.01)
        settings = {
            "causes": causes,
            "cures": cures,
            "horizon": plateau.horizon(responses),
            "knots": knots,
            "blend": blend,
        }
        origin = [own.mean() for own in logs] + [0.0] * (len(causes) - 1 + cures)
        origin += [-math.log(max(own.std(), 0.1)) for own in logs]
        flat = self.configured(settings | {"speeds": np.ones((len(causes), 1 + len(KNOTS))).tolist(), "origin": origin})
        speeds, shift = flat.likeliest(responses, torch.tensor(origin).expand(1, len(y), -1), len(origin))
        return settings | {"speeds": speeds, "origin": (origin + shift.numpy()).round(4).tolist()}

    def likeliest(self, responses: Responses, eta: Tensor, moved: int, *, clocks: bool = True) -> tuple[list, Tensor]:
        """The speeds, and a shift of so many first parameters, for rows that are even mixtures over eta's first axis.

        A clock's speeds keep a geometric mean of 1, since their size is the shape's to say.
        """
        some, count, family = slice(None, None, math.ceil(len(responses.y) / ROWS)), len(self.causes), copy.copy(self)
        nothing, sides, eta = np.zeros(len(responses.y)), torch.tensor(responses.sides[some]), eta[:, some]
        given = responses.y, responses.weight, responses.cause, responses.entry
        y, weight, cause, entry = (torch.tensor((nothing if own is None else own)[some].clip(0)) for own in given)
        y, own = y / (1 + (sides < 0)), cause[:, None] == torch.arange(count)  # a left-censored time, halfway

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            with torch.inference_mode(False), torch.enable_grad():
                point = torch.tensor(values, requires_grad=True)
                at, logs = eta + pad(point[:moved], (0, eta.shape[-1] - moved)), point[moved:].view(count, -1)
                family.speeds = (logs - logs.mean(1, keepdim=True)).exp()
                ended = family.log_densities(y, at).where(own, 0.0).sum(-1)
                fit = torch.where(sides == 1, family.log_tail(y, at, True), ended).logsumexp(0)
                if responses.entry is not None:
                    fit = fit - family.log_tail(entry, at, True).logsumexp(0)
                prior = (logs.diff() / TURN).square().sum() + (point[count : self.leading] / ODDS).square().sum()
                loss = (prior / 2 - weight @ fit / weight.mean()) / len(y)
                return float(loss.detach()), torch.autograd.grad(loss, point)[0].numpy()

        start = np.r_[np.zeros(moved), self.speeds.log().flatten().numpy()]
        reach = np.where(clocks | (np.arange(len(start)) < moved), FURTHEST, 0.0)
        found = scipy.optimize.minimize(
            objective, start, jac=True, bounds=np.c_[start - reach, start + reach], tol=1e-6
        ).x
        logs = found[moved:].reshape(count, -1)
        return np.exp(logs - logs.mean(1, keepdims=True)).round(4).tolist(), torch.from_numpy(found[:moved])

    def configured(self, settings: dict[str, Any]) -> Self:
        self._expect(settings, "causes", "cures", "horizon", "knots", "blend", "speeds", "origin")
        family = copy.copy(self)
        family.causes, family.cures, family.origin = (
            list(settings["causes"]),
            bool(settings["cures"]),
            settings["origin"],
        )
        family.knots, family.speeds = (torch.tensor(settings[key], dtype=torch.float64) for key in ("knots", "speeds"))
        family.horizon, family.blend, count = float(settings["horizon"]), float(settings["blend"]), len(family.causes)
        shaped = family.knots.shape == (count, len(KNOTS)) and family.speeds.shape == (count, 1 + len(KNOTS))
        positive = shaped and family.speeds.min() > 0 and family.blend > 0 and family.horizon > 0
        if not positive or not 1 <= count <= MAX_CAUSES or not (family.knots.sum() + family.speeds.sum()).isfinite():
            raise InputError(f"The settings of the family {self.name!r} make no sense.")
        return family

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        origin, unit, count = np.array(self.origin), np.ones(len(self.origin)), len(self.causes)
        unit[:count] = np.exp(-origin[-count:])
        return origin, unit

    def log_shares(self, eta: Tensor) -> Tensor:
        """Of each cause, and then of any cure."""
        return pad(eta[..., len(self.causes) : self.leading], (1, 0)).log_softmax(-1)

    def never(self, eta: Tensor) -> Tensor | None:
        return self.log_shares(eta)[..., -1].exp() if self.cures else None

    def log_densities(self, y: Tensor, eta: Tensor) -> Tensor:
        """(..., causes): of an event of each cause at y."""
        (z, speed), count = self._log_hazards(y, eta), len(self.causes)
        own = z - tame_exp(z) + eta[..., -count:] + speed.log() - y.log()[..., None]
        return self.log_shares(eta)[..., :count] + own

    def incidences(self, y: Tensor, eta: Tensor) -> Tensor:
        """(..., causes): the chance of an event of each cause by y."""
        ended = -(-self._log_hazards(y, eta)[0].exp()).expm1() * (y > 0)[..., None]
        return self.log_shares(eta)[..., : len(self.causes)].exp() * ended

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        return self.log_densities(y, eta).logsumexp(-1)

    def log_cause(self, y: Tensor, cause: Tensor, eta: Tensor) -> Tensor:
        each = self.log_densities(y, eta).log_softmax(-1)
        return each.where(cause[..., None] == torch.arange(len(self.causes), device=y.device), 0.0).sum(-1)

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        z, shares = self._log_hazards(y, eta)[0], self.log_shares(eta)
        if upper:
            return (shares + pad(-tame_exp(z), (0, int(self.cures)))).logsumexp(-1)
        return (shares[..., : len(self.causes)] + log_ended(z)).logsumexp(-1)

    def information(self, eta: Tensor) -> Tensor:
        """That of a row whose cause and time are both seen."""
        count, shares = len(self.causes), self.log_shares(eta).exp()
        own, shape, odds = shares[..., :count], eta[..., -count:].exp(), shares[..., 1:]
        found = torch.diag_embed(torch.cat([own * shape**2, odds, own * (REST**2 + math.pi**2 / 6)], -1))
        found[..., count:-count, count:-count] -= odds[..., None] * odds[..., None, :]
        found[..., :count, -count:] = found[..., -count:, :count] = torch.diag_embed(-REST * own * shape)
        return found

    def centre(self, eta: Tensor) -> Tensor:
        count = len(self.causes)
        return (self.log_shares(eta)[..., :count].softmax(-1) * eta[..., :count]).sum(-1).exp()

    def mean(self, eta: Tensor) -> Tensor:
        return torch.full_like(eta[..., 0], torch.nan)

    variance = mean

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return self.incidences(y, eta).sum(-1)

    def quantile(self, q: Tensor, eta: Tensor) -> Tensor:
        if (never := self.never(eta)) is None:
            return super().quantile(q, eta)
        reached = q < (1 - never) * (1 - 1e-9)
        return super().quantile(q.where(reached, (1 - never) / 2), eta).where(reached, math.inf)

    def _log_hazards(self, y: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
        """The log of the hazard that each cause has run up, and the speed of its clock."""
        log_y, count = y.clamp(1e-300, 1e300).log()[..., None], len(self.causes)
        knots, speeds = self.knots.to(y.device), self.speeds.to(y.device)
        past, middle = (log_y[..., None] - knots) / self.blend, knots.mean(1, keepdim=True)
        turned = self.blend * (softplus(past, threshold=40) - softplus((middle - knots) / self.blend))
        clock = middle.T + speeds[:, 0] * (log_y - middle.T) + (speeds.diff() * turned).sum(-1)
        speed = speeds[:, 0] + (speeds.diff() * past.sigmoid()).sum(-1)
        return eta[..., -count:].exp() * (clock - eta[..., :count]), speed


class CompetingRisks(Causes):
    name, always_cures = "competing_risks", False

    def __init__(self) -> None:
        self.causes, self.cures = [1, 2], False


class Cure(Causes):
    name, always_cures = "cure", True

    def __init__(self) -> None:
        self.causes, self.cures = ["event"], True
