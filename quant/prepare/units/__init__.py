"""Keeps the units of unlike channels out of the tensors, until weights or a port take them in."""
