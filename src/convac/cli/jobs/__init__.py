"""Estimators applied to files, a batch at a time: what the commands call."""
