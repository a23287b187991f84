"""scikit-learn estimators over `fit`."""

import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from anchornet import families, fitting
from anchornet.data.formula import quote
from anchornet.data.io.files import as_frame
from anchornet.errors import InputError
from anchornet.families import Family
from anchornet.fitting.preparation import role_term
from anchornet.methods import Method
from anchornet.networks import Network
from anchornet.predictive import Predictive


class _Estimator(BaseEstimator):
    def __init__(
        self,
        *,
        family: str | Family = "auto",
        method: str | Method = "erm",
        network: Network | None = None,
        group: str | None = None,
        offset: str | None = None,
        varying: Sequence[str] = (),
        constant: Sequence[str] = (),
        components: str | Sequence[str] = "auto",
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.family, self.method, self.network = family, method, network
        self.group, self.offset, self.varying = group, offset, varying
        self.constant, self.components = constant, components
        self.random_state, self.device = random_state, device

    def predict_dist(self, X: Any) -> Predictive:
        """The distribution of y for each row."""
        check_is_fitted(self, "fit_")
        return self.fit_.predict(self._frame(X, reset=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Tables keep their types. Columns without names of their own are x0, x1, ..."""
        if hasattr(X, "columns"):
            frame = as_frame(X) if hasattr(X, "to_pandas") else X
            validate_data(self, frame, reset=reset, skip_check_array=True)
        else:
            checks = {"dtype": np.float64, "ensure_all_finite": "allow-nan", "ensure_min_samples": 1 + reset}
            frame = pd.DataFrame(validate_data(self, X, reset=reset, **checks))
        names = getattr(self, "feature_names_in_", [f"x{position}" for position in range(frame.shape[1])])
        return frame.set_axis(list(names), axis=1)

    def _fit(self, frame: pd.DataFrame, y: Any, weights: Any, **options: Any) -> fitting.Fit:
        check_consistent_length(frame, y, weights)
        response, added = _unused("y", frame), {}
        if weights is not None:
            weights = column_or_1d(check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight"))
            if not weights.any():
                raise InputError("Every sample weight is zero, so there is nothing to fit.")
            options["weights"] = _unused("sample_weight", frame)
            added[options["weights"]] = weights
        # Spelt out, since "." would drop a column that looks like a row counter.
        roles = [name for role in (self.group, self.offset) if role for name in role_term(role, frame).columns]
        terms = " + ".join(quote(name) for name in frame.columns if name not in roles)
        options = self.get_params(deep=False) | options
        options["seed"] = _seed(options.pop("random_state"))
        table = pd.concat([frame.reset_index(drop=True), pd.DataFrame({response: y, **added})], axis=1)
        return fitting.fit(f"{response} ~ {terms or 1}", table, progress=False, **options)


class Regressor(RegressorMixin, _Estimator):
    """`an.fit` as a regressor, whose `fit_` is the `Fit`. The family "auto" is the normal."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame = self._frame(X, reset=True)
        y = _target(y, np.float64)
        family = families.resolve("normal" if self.family == "auto" else self.family)
        if family.kind == "label":
            raise InputError(f"The family {family.name!r} is for labels. Use an.Classifier.")
        self.fit_ = self._fit(frame, y, sample_weight, family=family)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of y; with `return_std`, also its standard deviation, noise included."""
        predictive = self.predict_dist(X)
        return (predictive.mean(), predictive.std()) if return_std else predictive.mean()


class Classifier(ClassifierMixin, _Estimator):
    """`an.fit` as a classifier, whose `fit_` is the `Fit`. The family "ordinal" takes the order of `classes_`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame = self._frame(X, reset=True)
        y = _target(y, None)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        labels = pd.Categorical.from_codes(codes, classes)
        self.fit_, self.classes_ = self._fit(frame, labels, sample_weight, classes=classes.tolist()), classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.predict_dist(X).probabilities().to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


def _target(y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)


def _unused(name: str, frame: pd.DataFrame) -> str:
    return _unused(name + "_", frame) if name in frame.columns else name


def _seed(state: Any) -> Any:
    """None gives a fresh seed, and leaves NumPy's global state alone."""
    if isinstance(state, numbers.Integral):
        return state
    return (np.random.RandomState() if state is None else check_random_state(state)).randint(2**31 - 1)
