"""Finds the model and the samples in a folder as its user keeps it."""
