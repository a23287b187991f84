"""The default method's steps, one at a time."""

import anchornet as an
from anchornet.families import resolve
from anchornet.runtime import Runtime
from anchornet.spec.spec import Spec
from anchornet.training.preparation.prepared import prepare

QUICK = an.ERM(steps=40)


def planned(formula, data, method=QUICK, family=None, **options):
    """The plan, and its members."""
    prepared = prepare(Spec(formula, family and resolve(family), method, **options), data, Runtime())
    plan = method.plan(prepared.problem, prepared.source, 0)
    return plan, method.line_up(plan)
