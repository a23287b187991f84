"""The API page, from the docstrings."""

import inspect
import re
from functools import cached_property

import anchornet as an

PATH = "docs/reference/api.md"
HEAD = """# API reference

This page is built from the docstrings, which `help()` shows too. Everything public is a name in `anchornet`, imported
as `an`. Members that the manual does not name are internal.

In the examples, `data` (80 rows) and `new` (40 rows) are [tables](files.md) with a response `y`, numbers `x` and `z`,
and a category `kind`. `fit` is `an.fit("y ~ .", data, method="linear")`, and `p` is `fit.predict(new)`.
`joint` is `an.fit("y + z ~ .", data, method="linear")`.
"""
SECTIONS = {
    "Fitting": "fit load read_table conformalize",
    "Results": "Fit Predictive Evaluation Residuals Monitor Quantile Survival RestrictedMean Incidence",
    "Several responses": "JointFit JointPredictive JointEvaluation",
    "Methods": "ERM Linear Spline NNGP NTK SVI HMC",
    "Treatments": "treatment_effect TreatmentEffect",
    "Comparing and auditing": "compare Comparison backtest Backtest audit Audit",
    "Certificates": "certify_risk RiskCertificate certify_width WidthCertificate Box Ball",
    "Networks and kernels": "Network Polynomial nngp ntk empirical_ntk",
    "scikit-learn": "Regressor Classifier",
    "Your own family": "Family Parameter",
    "Errors": "InputError FitWarning",
}
# Classes that users never build, and whose members are public; then members of other classes.
RESULTS = "Fit Predictive Evaluation Residuals Monitor TreatmentEffect Comparison Backtest Audit"
RESULTS += " JointFit JointPredictive JointEvaluation RiskCertificate WidthCertificate"
INTERNAL = {"of", "log_likelihood", "ranks", "rank_range", "class_scores", "conclusion", "flag", "is_numeric"}
INTERNAL |= {"log_cause", "log_probs", "pool_for", "joined"}
MEMBERS = {"Network": ["sample"]}
UNSIGNED = [*RESULTS.split(), "Family", "InputError", "FitWarning"]
PART = re.compile(r"^(Args|Attributes|Returns|Example):\n", re.M)
WIDTH = 100  # of a signature


def members(name):
    owner = getattr(an, name)
    names = MEMBERS.get(name, [])
    if name in RESULTS.split():
        kinds = inspect.isfunction, lambda own: isinstance(own, property | cached_property)
        names = [key for key, own in vars(owner).items() if key[0] != "_" and any(kind(own) for kind in kinds)]
    return {key: vars(owner)[key] for key in names if key not in INTERNAL}


def parameters(function):
    return [own for own in inspect.signature(function).parameters.values() if own.name != "self"]


def signature(name, function):
    bare = inspect.Signature([own.replace(annotation=own.empty) for own in parameters(function)])
    first, *rest = f"{name}{bare}".split(", ")
    lines = [first]
    for item in rest:
        if len(lines[-1]) + len(item) > WIDTH:
            lines[-1:] = f"{lines[-1]},", f"    {item}"
        else:
            lines[-1] += f", {item}"
    return "\n".join(["```text", *lines, "```"])


def parts(documented):
    """The opening paragraphs under "", and each later part under its heading."""
    opening, *rest = PART.split(inspect.getdoc(documented))
    return {"": opening.strip()} | {
        key: inspect.cleandoc(f"\n{own}") for key, own in zip(rest[::2], rest[1::2], strict=True)
    }


def entries(text):
    """(names, meaning) for each item of Args or Attributes."""
    pairs = (" ".join(item.split()).split(": ", 1) for item in re.split(r"\n(?=\S)", text))
    return [(names.split(", "), meaning) for names, meaning in pairs]


def markdown(documented):
    for heading, text in parts(documented).items():
        if heading in ("Args", "Attributes"):
            items = (f"- {', '.join(f'`{name}`' for name in names)}: {meaning}" for names, meaning in entries(text))
            yield "\n".join(items)
        elif heading == "Example":
            yield f"```pycon\n{text}\n```"
        else:
            yield f"**Returns.** {text}" if heading else text


def page():
    blocks = [HEAD.strip()]
    for title, names in SECTIONS.items():
        blocks.append(f"## {title}")
        for name in names.split():
            own = getattr(an, name)
            blocks += [f"### an.{name}", *([] if name in UNSIGNED else [signature(f"an.{name}", own)]), *markdown(own)]
            properties = {key: member for key, member in members(name).items() if not inspect.isfunction(member)}
            if properties:
                blocks.append(
                    "\n".join(f"- `{key}`: {' '.join(member.__doc__.split())}" for key, member in properties.items())
                )
            for key, member in members(name).items():
                if key not in properties:
                    blocks += [f"#### {name}.{key}", signature(key, member), *markdown(member)]
    return "\n\n".join(blocks) + "\n"
