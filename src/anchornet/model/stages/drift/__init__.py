"""References that move in time.

A `Process` says how each series moves, and a `Track` holds the series' states. A `Timeline` has a track for the
population and one for each factor's groups, and the stage `Drift` adds it to a model's predictions.
"""
