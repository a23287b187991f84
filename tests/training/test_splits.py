"""Which rows the members hold out."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from latent_cases import rows

from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource
from anchornet.training.folds.stopping import Split
from anchornet.training.methods.erm import budget
from anchornet.training.methods.erm.members import CONFIGURATIONS, line_up, replicates


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(100, 3_000), st.sampled_from([0.25, 0.125, 0.03]), st.integers(0, 99))
def test_folds_are_apart_and_even_along_the_records(count, share, seed):
    batch = rows(np.zeros((count, 1)))
    held = ~Split(share, seed).holdout([0, 1, 2, 3]).trains(batch)
    assert held.sum(0).max() == 1
    assert (held.cumsum(1) - share * torch.arange(1, count + 1)).abs().max() < 4  # random folds would stray by dozens


def test_a_held_out_group_is_unseen_by_the_network_and_scored_on_half_of_its_rows():
    group = np.random.default_rng(0).integers(200, size=4_000)
    batch, holdout = rows(np.zeros((4_000, 1)), group=group), Split(0.25, seed=0, factor=0).holdout([0])
    held = ~holdout.trains(batch)[0]
    assert set(group[held]) == set(np.flatnonzero(holdout.counted([range(200)])[0])) and not set(group[held]) & set(
        group[~held]
    )
    assert holdout.scores(batch)[0][held].double().mean() == pytest.approx(0.5, abs=0.05)
    assert torch.equal(holdout.informs(batch), ~holdout.scores(batch))


def test_scored_rows_are_each_members_own():
    source, holdout = MemorySource(rows(np.zeros((101, 1)))), Split(0.25, 0).holdout([0, 1, 1])
    scored = holdout.scored_rows(source)
    for member, mask in enumerate(holdout.scores(source.sample)):
        assert scored.row[member][scored.weight[member] > 0].tolist() == mask.nonzero()[:, 0].tolist()


def test_each_replicate_has_every_configuration_and_one_fold():
    members = line_up(14, CONFIGURATIONS, folds=4)
    assert [[member.fold for member in replicate] for replicate in replicates(members)] == [
        [0] * 3,
        [1] * 3,
        [2] * 3,
        [3] * 3,
        [0] * 2,
    ]
    assert tuple(member.configuration for member in replicates(members)[1]) == CONFIGURATIONS
    assert len({member.seed for member in members}) == 14


@pytest.mark.parametrize(("rows", "scored"), [(32_000, 2_000), (320_000, 10_000), (1_000_000, 20_000)])
def test_a_large_table_is_stopped_on_more_rows(rows, scored):
    source = MemorySource(Rows(x=torch.zeros(rows, 1), row=torch.arange(rows), weight=torch.ones(rows)))
    split = budget.split(source, mock.Mock(held_out=None), 0)
    assert split.holdout([0]).scored_rows(source).weight.sum() == pytest.approx(scored, rel=0.05)
