"""The HTTP API. It parses no model."""
