"""What a copula's network sees of a row."""

from collections.abc import Sequence

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.model import Model

FAR = 5.0  # sds. An input beyond that would decide a correlation by itself


def inputs_of(models: Sequence[Model], margins: Sequence[Predictive], first: Rows) -> Tensor:
    """The first response's inputs, and where each response is predicted to lie."""
    centres = [
        (own.marginals.weights @ own.marginals.mean[..., 0] - model.problem.origin[0]) / model.problem.unit[0]
        for model, own in zip(models, margins, strict=True)
    ]
    return torch.column_stack([first.x.double(), *centres]).clamp(-FAR, FAR)
