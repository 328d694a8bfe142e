"""Turns the samples that users send into arrays, and divides them."""
