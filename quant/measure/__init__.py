"""Runs graphs on samples: statistics, scores and sensitivity."""
