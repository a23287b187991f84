"""scikit-learn estimators over `fit`."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from anchornet import api, families
from anchornet.data import labels
from anchornet.data.io.frames import from_memory
from anchornet.data.io.limits import MAX_COLUMNS
from anchornet.errors import InputError, unknown
from anchornet.families import Family
from anchornet.model.distribution.predictive import Predictive
from anchornet.spec.formula import quote, role_term
from anchornet.spec.spec import factor_names
from anchornet.theory.networks import Network
from anchornet.training import methods
from anchornet.training.methods import Method
from anchornet.training.preparation.formulas import groupings

SPARSE_CELLS = 250_000_000  # 2 GB in float64


class _Estimator(BaseEstimator):
    def __init__(
        self,
        *,
        family: str | Family = "auto",
        method: str | Method = "erm",
        effort: str = "normal",
        network: Network | None = None,
        group: str | Sequence[str] | Literal[False] | None = None,
        time: str | Literal[False] | None = None,
        offset: str | None = None,
        varying: Sequence[str] = (),
        monotone: Mapping[str, int] | None = None,
        constant: Sequence[str] = (),
        components: str | Sequence[str] = "auto",
        weight_type: str = "auto",
        random_state: Any = 0,
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.family, self.method, self.effort, self.network = family, method, effort, network
        self.group, self.time, self.offset, self.varying = group, time, offset, varying
        self.constant, self.components, self.weight_type = constant, components, weight_type
        self.monotone, self.random_state, self.threads, self.device = monotone, random_state, threads, device

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also the options of the method and of the network, as in `method__prior`."""
        params = super().get_params(deep=False)
        for owner in ("method", "network") if deep else ():
            if is_dataclass(options := params[owner]) and not isinstance(options, type):
                params |= {f"{owner}__{item.name}": getattr(options, item.name) for item in fields(options)}
        return params

    def set_params(self, **params: Any) -> Self:
        """Methods and networks are frozen, so a new option makes a new one."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith(("method__", "network__"))}
        super().set_params(**params)
        for owner in {key.partition("__")[0] for key in nested}:
            changes = {key.partition("__")[2]: value for key, value in nested.items() if key.startswith(owner)}
            options = methods.resolve(self.method) if owner == "method" else self.network or Network()
            known = [item.name for item in fields(options)]
            for name in changes.keys() - known:
                raise unknown(f"option of the {owner} called", name, known)
            setattr(self, owner, replace(options, **changes))
        return self

    def predict_dist(self, X: Any) -> Predictive:
        """The distribution of y for each row."""
        check_is_fitted(self, "fit_")
        return self.fit_.predict(self._frame(X, reset=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Tables keep their types. Columns without names of their own are x0, x1, ..."""
        if sparse.issparse(X):
            X = _dense(X)
        if reset:
            self._took_table = hasattr(X, "columns")
        if hasattr(X, "columns"):
            frame = from_memory(X) if hasattr(X, "to_pandas") else X
            validate_data(self, frame, reset=reset, skip_check_array=True)
        elif self._took_table:  # its rows come back as an array of objects, as from shap
            rows = validate_data(self, X, reset=False, dtype=object, ensure_all_finite=False)
            frame = pd.DataFrame(rows).infer_objects()
        else:
            checks = {"dtype": np.float64, "ensure_all_finite": "allow-nan", "ensure_min_samples": 2 if reset else 1}
            frame = pd.DataFrame(validate_data(self, X, reset=reset, **checks))
        names = getattr(self, "feature_names_in_", [f"x{position}" for position in range(frame.shape[1])])
        return frame.set_axis(list(names), axis=1)

    def _fit(self, frame: pd.DataFrame, y: Any, weights: Any, **options: Any) -> api.Fit:
        check_consistent_length(frame, y, weights)
        response, added = _unused("y", frame), {}
        if weights is not None:
            weights = column_or_1d(check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight"))
            if not weights.any():
                raise InputError("Every sample weight is zero, so there is nothing to fit.")
            options["weights"] = _unused("sample_weight", frame)
            added[options["weights"]] = weights
        # Spelt out, since "." would drop a column that looks like a row counter.
        used = [
            term
            for own in groupings(factor_names(None if self.group is False else self.group), frame.columns)
            for term in own.terms
        ]
        used += [role_term(name, frame.columns) for name in (self.time, self.offset) if name]
        roles = [name for term in used for name in term.columns]
        terms = " + ".join(quote(name) for name in frame.columns if name not in roles)
        options = self.get_params(deep=False) | options
        options["seed"] = _seed(options.pop("random_state"))
        table = pd.concat([frame.reset_index(drop=True), pd.DataFrame({response: y, **added})], axis=1)
        return api.fit(f"{response} ~ {terms or 1}", table, progress=False, **options)


class Regressor(RegressorMixin, _Estimator):
    """`fit` as a scikit-learn regressor, which uses every column of X.

    Args:
        family, method, effort, network, group, time, offset, varying, monotone, constant, components, weight_type,
            threads, device: as in `fit`.
        random_state: its seed.

    Attributes:
        fit_: the `Fit`.

    Example:
        >>> regressor = an.Regressor(method="linear").fit(data[["x", "kind"]], data["y"])
        >>> mean, sd = regressor.predict(new[["x", "kind"]], return_std=True)
        >>> lower, upper = regressor.predict_dist(new[["x", "kind"]]).interval(0.9)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame = self._frame(X, reset=True)
        y = _target(y, np.float64)
        if self.family != "auto" and (family := families.resolve(self.family)).kind == "label":
            raise InputError(f"The family {family.name!r} is for labels. Use an.Classifier.")
        self.fit_ = self._fit(frame, y, sample_weight)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of y; with `return_std`, also its standard deviation, noise included."""
        predictive = self.predict_dist(X)
        return (predictive.mean(), predictive.std()) if return_std else predictive.mean()


class Classifier(ClassifierMixin, _Estimator):
    """`fit` as a scikit-learn classifier, which uses every column of X.

    Args:
        family: as in `fit`. "ordinal" takes its order from an ordered Categorical.
        method, effort, network, group, time, offset, varying, monotone, constant, components, weight_type, threads,
            device: as in `fit`.
        random_state: its seed.

    Attributes:
        fit_: the `Fit`, whose `classes` are in that order.
        classes_: sorted, as scikit-learn's scorers assume.

    Example:
        >>> classifier = an.Classifier(method="linear").fit(data[["x", "y"]], data["kind"])
        >>> classifier.predict_proba(new[["x", "y"]]).shape
        (40, 3)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame, dtype = self._frame(X, reset=True), getattr(y, "dtype", None)
        y = _target(y, None)
        check_classification_targets(y)
        classes = np.unique(y)
        stated = dtype.categories if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else None
        ordinal = self.family != "auto" and families.resolve(self.family).kind == "ordinal"
        ordered = stated is not None
        order = stated.intersection(classes, sort=False) if stated is not None and ordinal else classes
        response = pd.Categorical(y, order, ordered=ordered)
        # Where text has no stated order, the fit is left to settle one, and so to warn of it.
        listed = None if ordinal and not ordered else order.tolist()
        self.fit_, self.classes_ = self._fit(frame, response, sample_weight, classes=listed), classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        table = self.predict_dist(X).probabilities()
        columns = labels.codes(self.classes_, list(table.columns))
        return np.where(columns < 0, 0.0, table.to_numpy()[:, columns])

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


def _dense(X: Any) -> np.ndarray:
    """The networks take every entry as an input, zero or not."""
    if X.shape[-1] >= MAX_COLUMNS or math.prod(X.shape) > SPARSE_CELLS:
        raise InputError(
            f"A sparse X needs under {MAX_COLUMNS:,} columns and {SPARSE_CELLS:,} cells, and this is {X.shape}. "
            "Pass the table that it was made from: levels and free text need no encoding."
        )
    return X.toarray()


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
