"""Finite networks' distances and posteriors, found without the product's bounds."""

import numpy as np
import torch
from scipy import integrate, special, stats

import anchornet as an


def shallow(activation, width, **options):
    return an.Network(**{"width": width, "depth": 1, "activation": activation, "bias_var": 1.0, **options})


def true_distance(phi, width):
    """At one input, by Edgeworth's series for the quantiles, from cumulants by adaptive quadrature."""

    def moment(power):
        def integrand(z):
            return float(phi(torch.tensor(np.sqrt(2) * z))) ** power * stats.norm.pdf(z)

        return integrate.quad(integrand, -14, 14, points=[0], epsabs=0, epsrel=1e-12)[0]

    variance, fourth, sixth = moment(2), moment(4) / moment(2) ** 2, moment(6) / moment(2) ** 3
    k4, k6 = 3 * (fourth - 1) / width, 15 * (sixth - 3 * fourth + 2) / width**2
    z, weights = special.roots_hermitenorm(30)
    gap = (
        k4 * (z**3 - 3 * z) / 24
        + k6 * (z**5 - 10 * z**3 + 15 * z) / 720
        - k4**2 * (3 * z**5 - 24 * z**3 + 29 * z) / 384
    )
    return np.sqrt(variance * np.average(gap**2, weights=weights))


def kernels(net, x, draws, seed):
    """Of the output given each of some hidden layers."""
    w, b = torch.randn(2, draws, 1, net.width, generator=torch.manual_seed(seed), dtype=torch.float64)
    outputs = net.phi.function(w * torch.tensor(x)[:, None] + b)
    return (outputs @ outputs.mT / net.width).numpy() + net.output_bias_var


def evidence_and_mean(kernel, y, noise):
    """The last point is the new one."""
    covariance = kernel[..., :-1, :-1] + noise**2 * np.eye(len(y))
    alpha = np.linalg.solve(covariance, y)
    return -(alpha @ y + np.linalg.slogdet(covariance)[1]) / 2, (kernel[..., -1, :-1] * alpha).sum(-1)


def sampled_shift(net, x, y, noise, batches):
    """By importance sampling of hidden layers. The kernel's entries, whose means are known, are control variates."""
    limit = an.nngp(net, x)
    (usual, centre), found = evidence_and_mean(limit, y, noise), []
    vectors = np.linalg.eigh(limit)[1][:, -5:]
    for seed in range(batches):
        drawn = kernels(net, x, 2_000, seed)
        logs, means = evidence_and_mean(drawn, y, noise)
        controls = (vectors.T @ (drawn - limit) @ vectors)[:, *np.triu_indices(5)]
        found.append(np.column_stack([np.exp(logs - usual) * (means - centre), np.exp(logs - usual), controls]))
    table = np.vstack(found)
    moved, weight = np.linalg.lstsq(np.column_stack([np.ones(len(table)), table[:, 2:]]), table[:, :2])[0][0]
    return moved / weight
