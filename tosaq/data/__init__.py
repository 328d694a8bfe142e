"""Turns what users send, in the forms that they have it, into a model path and samples."""
