"""The means and projections that make a fit's components obey the model's constraints."""

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.predictors.neural.predictor import Centring, projected_on
from anchornet.runtime import Runtime


def learn_centring(function: Anchored, networks: Networks, source: Source, runtime: Runtime) -> Centring:
    placed = networks.apply(lambda tensor: tensor.to(runtime.device))

    def statistics(batch: Rows) -> list[Tensor]:
        outputs, x = placed.outputs(function, batch.x), projected_on(function, batch.x)
        weighted = x.T * batch.weight
        b = torch.zeros_like(outputs.a) if outputs.b is None else outputs.b
        return [weighted @ x, weighted @ b.double(), batch.weight @ outputs.z().double()]

    totals = source.total(statistics, placed.chunk_rows(function), runtime)
    gram, cross, z = (total.cpu() for total in totals)
    return Centring(z / gram[0, 0], torch.linalg.pinv(gram, rtol=1e-10, hermitian=True) @ cross)
