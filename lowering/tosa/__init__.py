"""The TOSA back end: its dialect, conversions, clean-up, SCF, writers and executor."""
