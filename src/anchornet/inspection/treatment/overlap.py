"""Whether every arm has rows like those of the population, and whether weighting makes the arms alike."""

import numpy as np
import pandas as pd

from anchornet.errors import InputError, warn
from anchornet.inspection.treatment.sample import FEWEST_DRAWS
from anchornet.inspection.treatment.scores import TARGETS, Scores

# A row has no counterparts in an arm if its chance of that is under UNLIKELY of an even one, the arm is RARER
# times as thin there as the population, and it has fewer than COUNTERPARTS rows where it is as thin or thinner.
UNLIKELY, RARER, COUNTERPARTS = 0.2, 10.0, 3
REFUSED, DOUBTED = 0.1, 0.03  # shares of the population without counterparts
COLLAPSED = 0.2  # of an arm's rows, that its weights leave effective
UNBALANCED, CLEAR = 0.25, 3.0  # a difference of means in sds (Rubin 2001), and in standard errors


def unmatched(scores: Scores) -> np.ndarray:
    """(entries, arms): whether each has no counterparts in each."""
    sample, tilt = scores.sample, scores.tilt
    shares = sample.weight @ sample.received / (sample.weight @ tilt)
    thinness = tilt[:, None] / scores.nuisances.propensity * shares
    for arm, own in enumerate(thinness.T):
        order = np.flatnonzero(sample.arm == arm)[np.argsort(-own[sample.arm == arm])]
        last = order[sample.draws[order].cumsum().searchsorted(COUNTERPARTS)]
        own /= max(RARER, own[last])
    return (thinness > 1 + 1e-9) & (scores.nuisances.propensity < UNLIKELY / len(sample.arms))


def share_of(scores: Scores, lacking: np.ndarray, among: np.ndarray | float = 1.0) -> float:
    """Of the population, that is `lacking` counterparts in any of some arms."""
    weight = scores.sample.weight * scores.counted * among
    return float(weight @ lacking.any(1) / weight.sum())


def table(scores: Scores) -> pd.DataFrame:
    sample, lacking, lines = scores.sample, unmatched(scores), []
    for arm in range(len(sample.arms)):
        weight = sample.weight * scores.balancing * (own := sample.arm == arm)
        effective = weight.sum() ** 2 / (weight**2 / sample.draws).sum()
        lines.append((round(sample.draws[own].sum()), effective, share_of(scores, lacking[:, [arm]])))
    return pd.DataFrame(lines, pd.Index(sample.arms, dtype=object, name="arm"), ["rows", "effective_rows", "unmatched"])


def check(scores: Scores, treatment: str) -> None:
    lacking, arms = unmatched(scores), table(scores)
    thin = arms[arms["effective_rows"] < np.minimum(FEWEST_DRAWS, COLLAPSED * arms["rows"])]
    if (share := share_of(scores, lacking)) <= REFUSED and len(thin):
        return warn(
            f"Once weighted, {treatment} = {thin.index[0]} is worth only {thin['effective_rows'].iloc[0]:.0f} rows, "
            "so the effect is very unsure. Ask for target='overlap', or look for a column with far-out values."
        )
    if share <= DOUBTED:
        return None
    arm = scores.sample.arms[int(arms["unmatched"].argmax())]
    whose = f"{share:.0%} of {TARGETS[scores.target]}"
    found = f"{whose} have next to no counterparts in some arm, mostly in {treatment} = {arm}"
    if share <= REFUSED:
        return warn(
            f"{found}. For those, the effect rests on the response's model alone. target='overlap' needs no such guess."
        )
    others = (Scores(scores.sample, scores.nuisances, name) for name in TARGETS)
    offered = [f"target={own.target!r}" for own in others if share_of(own, unmatched(own)) <= REFUSED]
    remedy = f"Ask for {' or '.join(offered)}." if offered else "Is a column decided by the treatment?"
    if scores.target == "treated":
        remedy += f" If {scores.sample.arms[0]!r} is not the untreated arm, name that with base=."
    raise InputError(
        f"The arms do not overlap: {found}, so the table cannot say what the treatment would do to them. {remedy}"
    )


def balance(scores: Scores, x: np.ndarray, names: list[str]) -> pd.DataFrame:
    """Each input's largest difference of means from the base arm's, over its sd within the arms."""
    sample = scores.sample

    def moments(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shares = sample.received.T * weight / (weight @ sample.received)[:, None]
        squares = (x - (shares @ x)[sample.arm]) ** 2
        return shares @ x, shares @ squares, shares**2 / sample.draws @ squares

    (plain, variances, _), (weighted, _, errors) = moments(sample.weight), moments(sample.weight * scores.balancing)
    sd, each = np.sqrt(variances.mean(0)).clip(1e-12), np.arange(len(names))
    before, after = ((own[1:] - own[0]) / sd for own in (plain, weighted))
    worst = np.abs(after).argmax(0)
    columns = {
        "before": before[np.abs(before).argmax(0), each],
        "after": after[worst, each],
        "after_sd": np.sqrt(errors[1 + worst, each] + errors[0]) / sd,
    }
    return pd.DataFrame(columns, pd.Index(names, name="input")).sort_values("before", key=np.abs, ascending=False)


def check_balance(found: pd.DataFrame) -> None:
    left = found["after"].abs()[found["after"].abs() > np.maximum(UNBALANCED, CLEAR * found["after_sd"])]
    if len(left):
        warn(
            f"After weighting, the arms still differ by {left.max():.2f} sds in {left.idxmax()!r}. The effect leans on "
            "the response's model to allow for that. Compare it with target='overlap'."
        )
