"""What rows that a fit never saw can prove about that very fit.

`TrainingRows` tells whether others are new. `Unseen` holds such rows, with what they stand for.
`Coverage` and `Risk` are what they prove, and `reserve` sets them aside.
"""
