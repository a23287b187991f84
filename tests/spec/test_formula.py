from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from fit_cases import fit, table
from hypothesis import given, settings
from hypothesis import strategies as st

import anchornet as an
from anchornet.features.blocks import levels
from anchornet.spec import formula

FRAME = pd.DataFrame({"y": [1.0, 2.0], "a": [0.5, 3.0], "b": [2.0, 1.5], "w": ["u", "v"]})
TOKENS = [*"yabw.+-*/^:|~()`,'\" 01\n", "**", "log(", "I(", "C(", "np.", "1e999", "lambda", "__import__", "`a`"]
seeded = settings(derandomize=True, max_examples=300, deadline=None)


@seeded
@given(st.text() | st.lists(st.sampled_from(TOKENS), max_size=12).map(lambda parts: "y ~ " + "".join(parts)))
def test_any_text_gives_terms_or_an_input_error(text):
    with suppress(an.InputError):
        parsed = formula.parse(text)
        for term in (parsed.response, *parsed.added, *parsed.removed):
            assert formula.parse_term(term.source) == term
            assert len(term.evaluate(FRAME)) == 2


@seeded
@given(st.text())
def test_any_name_can_be_quoted(name):
    assert formula.parse(f"y ~ {formula.quote(name)}").added[0].name == name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(a - b - 1)", lambda a, b: a - b - 1),
        ("I(a / b * 2 + 1)", lambda a, b: a / b * 2 + 1),
        ("I(-a ^ 2)", lambda a, b: -(a**2)),
        ("I(a ** b ** -2)", lambda a, b: a ** (b**-2)),
        ("np.log(sqrt(a) * (b + .5e1))", lambda a, b: np.log(np.sqrt(a) * (b + 5))),
    ],
)
def test_arithmetic_is_pythons(text, expected):
    np.testing.assert_allclose(formula.parse_term(text).evaluate(FRAME), expected(FRAME["a"], FRAME["b"]))


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("y ~ x / z", "For arithmetic"),
        ("y ~ x + (1 | kind)", "group="),
        ("y ~ x - 1", "intercept"),
        ("y ~ x + offset(z)", "offset="),
        ("y ~ my column", "backticks"),
        ("y ~ log(x)", r"undefined or infinite in row 2"),
        ("y ~ y + x", "also on the right"),
        ("y ~ __import__('os')", "no function '__import__'"),
        ("y", "looks like"),
        ("y ~ I" + "(" * 5_000 + "x" + ")" * 5_000, "nested more than 30"),
        ("y ~ I(" + "-" * 5_000 + "x)", "nested more than 30"),
        ("y ~ x" + " + x" * 50_000, "limit is 200,000"),
    ],
    ids=range(12),
)
def test_a_bad_formula_gets_a_hint(text, hint):
    with pytest.raises(an.InputError, match=hint):
        fit(formula=text)


def test_the_dot_omits_removed_columns_and_those_with_a_role():
    assert fit(table().assign(w=1.0), "y ~ . - z", weights="w", group="kind").formula == "y ~ x"


def test_limits_on_columns_levels_and_inputs(monkeypatch):
    with pytest.raises(an.InputError, match="5,001 columns"):
        fit(np.zeros((3, 5_001)), "x0 ~ .")
    monkeypatch.setattr("anchornet.training.preparation.blocks.MAX_INPUTS", 4)
    with pytest.raises(an.InputError, match="more than 4 inputs"):
        fit()
    monkeypatch.setattr(levels, "MAX_LEVELS", 2)
    with pytest.raises(an.InputError, match="'kind' has 3 levels"):
        fit()
    with pytest.raises(an.InputError, match="101 different labels"):
        fit(table(101), "C(y) ~ x")
