"""Quantizes TensorFlow and TFLite models to verified integer TOSA 1.0."""
