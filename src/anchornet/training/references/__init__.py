"""Random effects, for every method.

Rows give each group a score, and each combination of groups an information (`statistics`). With the prior
Normal(0, s^2) those make the references' `precision`. One factor's groups are solved for one at a time, and several
factors through their `links`. The references can then be taken out of a fit (`elimination`), and s estimated from
them (`spread`). Pooled levels are too many for that, and are shrunk `one_way`.
"""
