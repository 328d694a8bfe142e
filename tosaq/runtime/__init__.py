"""Runs a converted model, in a job and for its user afterwards."""
