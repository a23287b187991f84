"""Boosted trees as a careful user runs them: one thread, and up to 1,000 trees stopped on 15% of the training rows.

Each model takes training and test rows, and gives quantiles at LEVELS, or a column of probabilities for each label.
"""

import catboost
import lightgbm
import numpy as np
import pandas as pd
from scipy import stats

LEVELS = np.arange(1, 20) / 20
TREES, RATE, PATIENCE = 1_000, 0.06, 50


class Rows:
    """Numbers stay as they are, and all else becomes a category."""

    def __init__(self, train, test):
        x = pd.concat([train, test]).drop(columns="y")
        text = x.select_dtypes(exclude=["number", "bool"]).columns
        x[text] = x[text].fillna("missing").astype(str).astype("category")
        x.columns = [f"column{index}" for index in range(x.shape[1])]  # LightGBM refuses some characters
        model = int(0.85 * len(train))
        self.x, self.stop_x, self.test_x = x[:model], x[model : len(train)], x[len(train) :]
        self.y, self.stop_y = train.y[:model], train.y[model:]
        self.test_y = test.y


def _lightgbm(kind, rows, **options):
    model = kind(n_estimators=TREES, learning_rate=RATE, n_jobs=1, verbose=-1, **options)
    stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
    return model.fit(rows.x, rows.y, eval_set=[(rows.stop_x, rows.stop_y)], callbacks=[stopping])


def _catboost(kind, rows, scale=np.asarray, **options):
    model = kind(
        iterations=TREES,
        learning_rate=RATE,
        early_stopping_rounds=PATIENCE,
        border_count=64,
        max_ctr_complexity=1,
        cat_features=list(rows.x.select_dtypes("category")),
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
        **options,
    )
    return model.fit(rows.x, scale(rows.y), eval_set=(rows.stop_x, scale(rows.stop_y)))


def lightgbm_quantiles(rows):
    models = (_lightgbm(lightgbm.LGBMRegressor, rows, objective="quantile", alpha=level) for level in LEVELS)
    return np.sort(np.column_stack([model.predict(rows.test_x) for model in models]))


def conformal_quantiles(rows, count):
    """90% intervals by MAPIE's conformalised quantile regression, calibrated on the first `count` test rows."""
    from mapie.regression import ConformalizedQuantileRegressor

    models = [_lightgbm(lightgbm.LGBMRegressor, rows, objective="quantile", alpha=level) for level in (0.05, 0.95, 0.5)]
    model = ConformalizedQuantileRegressor(models, confidence_level=0.9, prefit=True)
    model.conformalize(rows.test_x[:count], rows.test_y[:count])
    return model.predict_interval(rows.test_x[count:], symmetric_correction=True)[1][..., 0].T


def catboost_quantiles(rows):
    loss = "MultiQuantile:alpha=" + ",".join(map(str, LEVELS))
    return np.sort(_catboost(catboost.CatBoostRegressor, rows, loss_function=loss).predict(rows.test_x))


def catboost_normal(rows):
    """On the log of a positive, skewed response."""
    logged = rows.y.min() > 0 and rows.y.skew() > 1
    scale = np.log if logged else np.asarray
    model = _catboost(catboost.CatBoostRegressor, rows, scale, loss_function="RMSEWithUncertainty")
    mean, variance = model.predict(rows.test_x).T
    quantiles = stats.norm.ppf(LEVELS, mean[:, None], np.sqrt(variance)[:, None])
    return np.exp(quantiles) if logged else quantiles


def lightgbm_labels(rows):
    model = _lightgbm(lightgbm.LGBMClassifier, rows)
    return pd.DataFrame(model.predict_proba(rows.test_x), columns=model.classes_)


def catboost_labels(rows):
    model = _catboost(catboost.CatBoostClassifier, rows)
    return pd.DataFrame(model.predict_proba(rows.test_x), columns=model.classes_)


FOR_NUMBERS = {"LightGBM": lightgbm_quantiles, "CatBoost": catboost_quantiles, "CatBoost normal": catboost_normal}
FOR_LABELS = {"LightGBM": lightgbm_labels, "CatBoost": catboost_labels}
