"""The averages, ranges and clusters that stand for rows."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from simulations import observations, process

from anchornet.data import disclosure
from anchornet.features.support import Support
from anchornet.model.stages.drift.process import Terms
from anchornet.model.stages.drift.track import Track
from anchornet.training.drift.condensing import condensed

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)
columns = st.lists(st.integers(0, 3) | st.floats(-1e6, 1e6), min_size=2, max_size=60).map(
    lambda own: np.array(own, float)
)


@quick
@given(columns)
def test_each_average_is_of_five_rows_and_keeps_the_order_and_the_mean(values):
    found = disclosure.microaggregated(values, np.ones(len(values)))
    assert np.unique(found, return_counts=True)[1].min() >= min(5, len(values))
    assert (np.diff(found[values.argsort(kind="stable")]) >= -1e-9).all()
    assert found.mean() == pytest.approx(values.mean(), abs=1e-6)


def test_common_values_stay_as_they_are():
    values = np.repeat([0.1, 0.7, 3.0], [12, 7, 5])
    np.testing.assert_array_equal(disclosure.microaggregated(values, np.linspace(1, 2, 24)), values)


@quick
@given(columns)
def test_a_range_holds_its_values_and_is_hardly_wider(values):
    low, high = disclosure.outer_range(values)
    assert low <= values.min() and values.max() <= high
    assert high - low <= 1.021 * np.ptp(values) or np.ptp(values) == 0


def test_clusters_have_twenty_rows_and_leave_a_gap_open():
    random = np.random.default_rng(0)
    points = np.r_[random.normal(-5, 1, (60, 2)), random.normal(5, 1, (240, 2))]
    parts = disclosure.clusters(points, 64)
    assert min(map(len, parts)) >= 20 and sorted(np.concatenate(parts)) == list(range(300))
    support = Support.learn(torch.tensor(points - points.mean(0)), [0, 1])
    new = np.r_[[[0, 0]], random.normal(5, 1, (500, 2))] - points.mean(0)
    outside = support.outside(torch.tensor(new))
    assert outside[0] and outside[1:].double().mean() < 0.02


@quick
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 300), st.integers(1, 7)),
        min_size=1,
        max_size=80,
        unique_by=lambda own: own[:2],
    )
)
def test_a_condensed_track_has_blocks_of_five_rows_and_forecasts_as_the_whole_one_does(cells):
    series, time, rows = np.array(sorted(cells)).T
    own = process(spread=[1.0, 1.0], wander=[0.0, 0.5])
    seen = observations(time / 300, np.sin(time / 6), series, rows * 1.0)
    whole = Track(own, seen, terms=Terms(torch.tensor([0.0, 40.0]).double(), torch.zeros(2).double()))
    short = condensed(whole, rows)
    assert len(short.observations) <= len(set(series)) + (rows.sum() - 1) // 5
    for at in (1.05, 1.2):
        asked = torch.arange(4), torch.full((4,), at).double(), torch.ones(4).double()
        np.testing.assert_allclose(short.at(*asked), whole.at(*asked), atol=1e-9)
