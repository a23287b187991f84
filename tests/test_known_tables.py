"""A slice of the benchmark of default fits, on other seeds than it reports."""

import known_tables
import pandas as pd
import pytest

FIRST = 7_200


def check(seeds, sizes, within):
    found = pd.DataFrame(known_tables.judge(known_tables.draw(FIRST + seed, sizes)) for seed in seeds)
    for level in known_tables.LEVELS:
        assert found[level].mean() == pytest.approx(level, abs=within)
    assert found[0.9].min() > 0.75 and found.total.between(0.5, 2).all()
    assert found["effect miss"].abs().max() < 3.5
    return found


@pytest.mark.slow
def test_one_table_of_each_structure():
    check([1, 8, 12, 21], (300, 500), within=0.06)


@pytest.mark.slow
def test_one_table_of_each_kind():
    found = check(range(24, 24 + len(known_tables.KINDS)), (300, 1_500), within=0.025)
    steady = found[found.structure != "dates"]  # a few rows cannot say just where a random walk has ended
    assert steady.total.mean() == pytest.approx(1, abs=0.05) and found.total.median() == pytest.approx(1, abs=0.05)
    assert found["effect covered"].mean() > 0.75


def test_a_few_far_rows_do_not_run_away_with_a_lognormal_mean():
    found = known_tables.judge(known_tables.draw(71), family="lognormal")
    assert found["total"] == pytest.approx(1, abs=0.15) and 0.85 < found[0.9] < 0.97


@pytest.mark.slow
def test_overdispersed_counts_are_no_poisson_s_though_its_pilot_has_the_nearer_means():
    found = known_tables.judge(known_tables.draw(FIRST + 25, (300, 1_500)))
    assert found["family"] != "poisson" and found[0.9] > 0.86
