"""Learning the drift, beside any method's fit.

`fitting` takes the trend out before the method sees the rows. Afterwards `tracks` filters the fit's `residuals`. Each
series gets its process from its `likelihood` under the population's `prior`, and `rolling` origins set the widths.
"""
