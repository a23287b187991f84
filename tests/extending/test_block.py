"""A block of inputs, written outside the package."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import anchornet as an
from anchornet.features.blocks.block import STAND_INS, Encoded, TermBlock
from anchornet.training.preparation import blocks


@dataclass(frozen=True)
class Angle(TermBlock):
    """Degrees, as a sine and a cosine."""

    means: list[float]

    @classmethod
    def takes(cls, column):
        return column.term.name.endswith("_degrees")

    @classmethod
    def learn(cls, column):
        bare = cls(column.term.source, [0.0, 0.0])
        return replace(bare, means=np.average(bare.encode(column.frame).values, 0, column.weight).tolist())

    @property
    def names(self):
        return [f"sine of {self.source}", f"cosine of {self.source}"]

    def read(self, frame):
        return self.term.evaluate(frame).to_numpy(float)

    def encode(self, frame):
        radians, none = np.radians(self.read(frame)), np.zeros(len(frame), dtype=int)
        return Encoded(np.column_stack([np.sin(radians), np.cos(radians)]) - self.means, none > 0, none, [])

    def stand_ins(self, *, unseen):
        return np.zeros((STAND_INS, 2))

    def contrasts(self):
        return dict(zip(self.names, np.eye(2), strict=True))


RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame({"wind_degrees": RANDOM.uniform(0, 360, 300), "x": RANDOM.normal(size=300)})
DATA["y"] = 2 * np.cos(np.radians(DATA.wind_degrees)) + DATA.x + RANDOM.normal(0, 0.3, 300)
NEW = pd.DataFrame({"wind_degrees": [0.0, 90, 180, 360], "x": 0.0})


@pytest.fixture(scope="module")
def fit():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCKS", [Angle, *blocks.BLOCKS])
        return an.fit("y ~ .", DATA, method="linear")


def test_it_predicts_and_draws(fit):
    np.testing.assert_allclose(fit.predict(NEW).mean(), [2, 0, -2, 2], atol=0.12)
    np.testing.assert_allclose(fit.sample(NEW, 4_000, seed=0).mean(0), fit.predict(NEW).mean(), atol=0.03)


def test_it_has_effects_coefficients_and_explanations(fit):
    turned = fit.effects(NEW[:1], columns="wind_degrees", step={"wind_degrees": 180})
    assert turned.effect[0] == pytest.approx(-4, abs=0.2)
    assert fit.coefficients.estimate["mean", "cosine of wind_degrees"] == pytest.approx(2, abs=0.1)
    assert fit.explain(NEW).wind_degrees.tolist() == pytest.approx([2, 0, -2, 2], abs=0.35)


def test_it_is_saved(fit, tmp_path):
    fit.save(tmp_path / "model")
    with pytest.raises(an.InputError, match="custom block"):
        an.load(tmp_path / "model")
    loaded = an.load(tmp_path / "model", custom={"Angle": Angle})
    np.testing.assert_array_equal(loaded.predict(NEW).to_frame(), fit.predict(NEW).to_frame())
