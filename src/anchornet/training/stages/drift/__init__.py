"""Learning the drift, beside any method's fit.

`fitting` takes the trend out before the method sees the rows. Afterwards `tracks` filters the fit's `residuals`, under
the process that has the highest `likelihood`, and `calibration` sets the widths of forecasts.
"""
