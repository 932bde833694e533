"""Measure a fitted model while values are hidden. The report, plots and commands all use this."""
