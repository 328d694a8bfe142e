"""Searches among plans, which judge each one by the real artifact that it gives."""
