"""`monotone=`: predicted means that never fall, or never rise, along some columns. See docs/theory/fitting.md.

A `Grid` holds one column's knots. `Monotone` sets a row on each knot, puts its means there in order, reads off the mean
that the row is to have, and moves it there.
"""
