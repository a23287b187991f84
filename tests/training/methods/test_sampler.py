import numpy as np
import pytest
import torch
from scipy import stats

from anchornet.runtime import Runtime, generator
from anchornet.training.methods.bayes.sampler import State, leapfrog, sample


def banana(u):
    return -0.5 * (u[:, 0] ** 2 + (u[:, 1] - 0.5 * u[:, 0] ** 2) ** 2)


def run(log_density, size, indices, warmup, draws, max_steps=32):
    start = torch.stack([torch.randn(size, generator=generator(0, index), dtype=torch.float64) for index in indices])
    return sample(log_density, start, [generator(1, i) for i in indices], warmup, draws, max_steps, 0.8, Runtime())


def trajectory():
    position, momentum = torch.randn(2, 5, 2, generator=generator(0), dtype=torch.float64)
    return State.at(banana, position), momentum


def test_leapfrog_is_reversible_with_a_count_for_each_chain():
    (start, momentum), count = trajectory(), torch.tensor([1, 3, 7, 12, 20])
    step = torch.tensor([[0.1, 0.05]], dtype=torch.float64)
    end, final = leapfrog(banana, start, momentum, step, count)
    back, first = leapfrog(banana, end, -final, step, count)
    assert (end.position - start.position).norm(dim=1).min() > 0.01
    torch.testing.assert_close((back.position, -first), (start.position, momentum), rtol=0, atol=1e-12)


def test_the_energy_error_is_of_second_order():
    start, momentum = trajectory()

    def error(count):
        step = torch.full((5, 2), 1 / count, dtype=torch.float64)
        end, final = leapfrog(banana, start, momentum, step, torch.full((5,), count))
        return start.value - end.value + (final**2 - momentum**2).sum(1) / 2

    assert (error(50) / error(100)).tolist() == pytest.approx([4] * 5, rel=0.02)


def test_it_learns_scales_that_differ_a_thousandfold():
    sd = torch.tensor([0.01, 0.3, 10.0], dtype=torch.float64)
    chains = run(lambda u: -0.5 * (u / sd).square().sum(1), 3, range(16), 150, 150)
    draws = (chains.draws / sd).flatten(0, 1).numpy()
    assert max(stats.kstest(column, "norm").statistic for column in draws.T) < 0.04
    assert 0.7 < chains.acceptance.mean() < 0.95
    assert not chains.divergent.any()


def test_it_samples_a_curved_density():
    x, y = run(banana, 2, range(32), 80, 150).draws.flatten(0, 1).T.numpy()
    assert max(stats.kstest(values, "norm").statistic for values in (x, y - 0.5 * x**2)) < 0.04


def test_a_chain_does_not_depend_on_its_neighbours():
    among, alone = run(banana, 2, [0, 1, 2], 30, 10), run(banana, 2, [1], 30, 10)
    np.testing.assert_allclose(among.draws[1], alone.draws[0], atol=1e-6)


def test_an_undefined_density_is_a_rejected_divergence():
    chains = run(lambda u: (9 - u[:, 0] ** 2).log(), 1, range(4), 30, 60)
    assert chains.divergent.any()
    assert (chains.draws.abs() < 3).all()
