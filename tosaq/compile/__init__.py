"""The one way from a source model and a candidate to a converted model."""
