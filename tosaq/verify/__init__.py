"""Runs the artifacts, and judges them against the model that the user sent."""
