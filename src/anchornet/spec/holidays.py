"""Public holidays by country, from the `holidays` package."""

from functools import lru_cache

import numpy as np

from anchornet.errors import InputError

NONE = "(no holiday)"  # which sorts before any name, and so is the level that the others are set against
YEARS = range(1900, 2101)


def names(days: np.ndarray, place: tuple[str, ...]) -> np.ndarray:
    """For days since 1970, with None for a gap. `place` is a country's code, and may go on with a subdivision's."""
    known = np.isfinite(days)
    dates, position = np.unique(np.floor(days[known]).astype("datetime64[D]"), return_inverse=True)
    found = np.full(len(days), None, dtype=object)
    years = dates.astype("datetime64[Y]").astype(int) + 1970
    each = [
        of_year(place, year).get(day, NONE)
        for day, year in zip(dates.astype(int).tolist(), years.tolist(), strict=True)
    ]
    found[known] = np.array(each, dtype=object)[position]
    return found


@lru_cache(1_024)
def of_year(place: tuple[str, ...], year: int) -> dict[int, str]:
    """A day on which a holiday is observed has that holiday's name, and a day of several has the first one's."""
    import holidays

    try:
        country, subdivision = place[0], place[1] if len(place) > 1 else None
        years = [year] if year in YEARS else []
        calendar = holidays.country_holidays(country, subdivision, years, expand=False, language="en_US")
    except (NotImplementedError, TypeError, AttributeError):
        raise InputError(
            f"There is no calendar of holidays for {', '.join(map(repr, place))}. Give a country's ISO code, and any "
            'subdivision\'s, as in holidays(date, "US", "CA").'
        ) from None
    return {int(np.datetime64(day).astype(int)): calendar.get_list(day)[0].partition(" (")[0] for day in calendar}
