"""Readers of the source formats. They parse, and never run, what they are given."""
