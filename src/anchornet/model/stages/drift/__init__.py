"""References that move in time.

A `Process` says how, and a `Track` filters the series that follow it. A `Timeline` has a track for the population and
one for each factor's groups, and the stage `Drift` adds it to a model's predictions.
"""
