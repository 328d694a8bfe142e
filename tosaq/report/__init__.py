"""Judges the finished model on samples that took no part in it, and writes report.json."""
